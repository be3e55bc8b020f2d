"""Define the search index of a discovery run, and its file format. This module imports no torch."""

import base64
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from gbd_bench.core.arrays import BoolArray, FloatArray
from gbd_bench.core.errors import GbdError

RARITY_SCALE = 1000
_FORMAT_VERSION = 1
# The safetensors key of each field of `SearchIndex`. The keys are stored data and must never change.
_TENSOR_KEYS = {"codes": "codes", "rarity": "rarity", "unchecked_mask": "unchecked", "whitening": "axes"}


@dataclass(frozen=True)
class SearchIndex:
    """Quantised features and rarity scores. They are integers, so the review page ranks exactly as `search` does.

    Attributes:
        codes: [n, d] the direction of each image, from `encode_components`.
        rarity: [n] how likely the image is a rare finding, in standard deviations times `RARITY_SCALE`.
        unchecked_mask: [n] whether the image has been neither labelled nor rejected individually.
        whitening: [c, d] maps the first c principal components to the space of the codes.
    """

    codes: NDArray[np.int8]
    rarity: NDArray[np.int32]
    unchecked_mask: BoolArray
    whitening: NDArray[np.float32]

    @cached_property
    def code_norms(self) -> FloatArray:
        return compute_code_norms(self.codes)

    def to_page_data(self) -> dict[str, Any]:
        """Return the JSON that `ranking.js` reads."""
        return {"codes": base64.b64encode(self.codes.tobytes()).decode(), "rarity": self.rarity.tolist()}


@dataclass(frozen=True)
class StoredIndex:
    """A search index, with the path and the SHA-256 digest of the image in each row."""

    index: SearchIndex
    paths: list[str]
    digests: list[str]

    @cached_property
    def row_by_path(self) -> dict[str, int]:
        return {path: row for row, path in enumerate(self.paths)}

    @cached_property
    def row_by_digest(self) -> dict[str, int]:
        return {digest: row for row, digest in enumerate(self.digests)}

    def to_bytes(self) -> bytes:
        arrays = {key: np.ascontiguousarray(getattr(self.index, field)) for field, key in _TENSOR_KEYS.items()}
        arrays |= {"paths": _pack_strings(self.paths), "digests": _pack_strings(self.digests)}
        return save(arrays, {"format": str(_FORMAT_VERSION)})

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with safe_open(path, "np") as file:
                if (version := int((file.metadata() or {})["format"])) > _FORMAT_VERSION:
                    raise GbdError(f"{path} has the newer format {version}. Upgrade gbd-bench.")
                index = SearchIndex(**{field: file.get_tensor(key) for field, key in _TENSOR_KEYS.items()})
                paths, digests = (_unpack_strings(file.get_tensor(key)) for key in ("paths", "digests"))
        except (SafetensorError, KeyError, ValueError) as error:
            raise GbdError(f"{path} is not a readable index ({error}). Run `discover` again.") from error
        return cls(index, paths, digests)


def encode_components(components: NDArray[np.float32], whitening: NDArray[np.float32]) -> NDArray[np.int8]:
    """Return the codes [n, d] of principal `components`. Only direction matters, so each row is scaled to fill int8."""
    points = components[:, : len(whitening)] @ whitening
    return np.rint(points * (127 / np.abs(points).max(1, keepdims=True).clip(1e-12))).astype(np.int8)


def compute_code_norms(codes: NDArray[np.int8]) -> FloatArray:
    return np.sqrt(np.einsum("ij,ij->i", codes, codes, dtype=np.float64).clip(1))


def _pack_strings(strings: list[str]) -> NDArray[np.uint8]:
    return np.frombuffer("\0".join(strings).encode(errors="surrogateescape"), np.uint8)


def _unpack_strings(packed: NDArray[np.uint8]) -> list[str]:
    return packed.tobytes().decode(errors="surrogateescape").split("\0")
