"""Load a user's precomputed features, and match their rows to images."""

import hashlib
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.references import InMemoryReference
from gbd_bench.datasets.manifest import Manifest
from gbd_bench.datasets.path_lookup import resolve_image_ids
from gbd_bench.io.tables.features import FeatureMatrix, convert_to_feature_matrix, read_features
from gbd_bench.labels.path_matching import match_paths

_IN_MEMORY_PREFIX = "array:"


@dataclass(frozen=True)
class FeatureTable:
    """Precomputed features, with the SHA-256 `digest` of their file or array, and their `title` in messages."""

    features: FeatureMatrix
    digest: str
    title: str

    @property
    def width(self) -> int:
        return self.features.values.shape[1]

    def require_compatible(self, origin: str | None, width: int) -> None:
        """Raise unless these features can come from the encoder of a model with this `origin` and `width`."""
        if origin and self.features.origin and origin != self.features.origin:
            raise GbdError(
                f"{self.title} is not the kind of features that made this model. Make both tables with the "
                "same options of `embed`, and both from a directory or both from a dataset."
            )
        if self.width != width:
            raise GbdError(
                f"{self.title} has {self.width:,} features for each image, but the model was made from "
                f"{width:,}. Use the same encoder."
            )

    def select_by_id(self, manifest: Manifest, ids: Sequence[str]) -> NDArray[np.float32]:
        """Return the [n,F] features of `ids`. Rows without keys follow the whole dataset's order, or that of `ids`."""
        names, key, all_ids = self.features.names, self.features.key, manifest.images["id"].tolist()
        row_images: Sequence[str | None] = names
        if key is None:
            row_images = all_ids if len(self.features.values) == len(all_ids) else ids
            self._require_row_count(len(row_images), "id")
        elif key == "path" or set(names).isdisjoint(all_ids):
            row_images = resolve_image_ids(manifest, names)
        paths = zip(ids, manifest.select_rows(ids)["key"].tolist(), strict=True)
        return self._select_rows(row_images, {id_: f"{id_} = {path}" if key == "id" else path for id_, path in paths})

    def select_by_path(self, images: pd.DataFrame) -> NDArray[np.float32]:
        """Return the [n,F] features of `images`, with columns `path` and `file`. Rows without keys sort by path."""
        files = dict(zip(images["path"], images["file"], strict=True))
        row_images: Sequence[str | None]
        if self.features.key is None:
            self._require_row_count(len(files), "path")
            row_images = sorted(files)
        else:
            row_images = [match[0] if len(match) == 1 else None for match in match_paths(self.features.names, files)]
        return self._select_rows(row_images, {path: path for path in files})

    def _require_row_count(self, image_count: int, key: str) -> None:
        if len(self.features.values) != image_count:
            raise GbdError(
                f"The array has {len(self.features.values):,} rows of features for {image_count:,} images. "
                f"Give one for each, sorted by {key}, or a DataFrame with the columns `{key}` and `features`."
            )

    def _select_rows(self, row_images: Sequence[str | None], titles: Mapping[str, str]) -> NDArray[np.float32]:
        """Return a row for each image in `titles`, which names it in errors. `row_images` is each row's image."""
        counts = Counter(row_images)
        rows = {image: row for row, image in enumerate(row_images)}
        is_finite = np.asarray(np.isfinite(self.features.values).all(1))
        problems = {
            "no row": [image for image in titles if not counts[image]],
            "more than one row": [image for image in titles if counts[image] > 1],
            "values that are not finite": [
                image for image in titles if counts[image] == 1 and not is_finite[rows[image]]
            ],
        }
        details = ", and ".join(
            f"{problem} for {len(images):,} of the images ({format_items(sorted(titles[image] for image in images))})"
            for problem, images in problems.items()
            if images
        )
        if details:
            unmatched = [name for name, image in zip(self.features.names, row_images, strict=False) if image is None]
            has_hint = unmatched and problems["no row"]
            hint = f" These rows name no one image: {format_items(unmatched, 3)}." if has_hint else ""
            raise GbdError(f"{self.title} has {details}.{hint} Give each image one finite row.")
        return self.features.values[[rows[image] for image in titles]]


def get_features_name(features: object) -> str:
    """Return a file's absolute path, or for an array or a DataFrame a reference to a copy of it."""
    if isinstance(features, str | os.PathLike):
        name = os.fspath(features)
        return name if name.startswith(_IN_MEMORY_PREFIX) else str(Path(name).expanduser().absolute())
    table = load_feature_table(features)
    return InMemoryReference(f"{_IN_MEMORY_PREFIX}{table.digest}", table)


def load_feature_table(features: object) -> FeatureTable:
    """Load the table in a file, an array or a DataFrame."""
    if isinstance(features, str | os.PathLike):
        return load_features(get_features_name(features))
    matrix = convert_to_feature_matrix(features)
    digest = hashlib.sha256(repr((matrix.key, matrix.names, matrix.values.shape)).encode())
    digest.update(matrix.values.data)
    return FeatureTable(matrix, digest.hexdigest(), "The table of features")


def load_features(name: str) -> FeatureTable:
    """Load the table with this `name` from `get_features_name`. The most recent file is cached until it changes."""
    if name.startswith(_IN_MEMORY_PREFIX):
        return _get_in_memory_table(name=name)
    path = Path(name)
    if not path.is_file():
        raise GbdError(f"There is no file {path} to read features from.")
    status = path.stat()
    return _read_table(path, (status.st_mtime_ns, status.st_ctime_ns, status.st_size))


@lru_cache(maxsize=1)
def _get_in_memory_table(*, name: str) -> FeatureTable:
    """Return the table that the reference `name` carries.

    A run stores only the text of `name`. That text hits the cache, so `assign` and `report` can restore the latest
    run on an array. `name` is keyword-only because `lru_cache` keys a lone positional `str` unlike its subclasses.
    """
    if not isinstance(name, InMemoryReference):
        raise GbdError("The features were an array in another Python call. Save them to a file.")
    return name.target


@lru_cache(maxsize=1)
def _read_table(path: Path, file_signature: object) -> FeatureTable:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return FeatureTable(read_features(path), digest, str(path))
