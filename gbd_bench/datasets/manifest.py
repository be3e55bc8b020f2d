"""Define `Manifest`: one row for each image of a prepared dataset, with its class and content hash."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from gbd_bench.core.atomic import write_atomically
from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.formats import NewerFormatError, parse_stored_json
from gbd_bench.core.locks import acquire_lock
from gbd_bench.core.paths import get_data_directory
from gbd_bench.datasets.directory import MANIFEST_FILE, get_dataset_directory, list_prepared_datasets
from gbd_bench.images.metadata import hash_files
from gbd_bench.images.reader import ImageReader
from gbd_bench.images.rendering import RenderingConfig
from gbd_bench.io.filesystem import get_file_signature
from gbd_bench.io.images.reader import LEGACY_RENDERING
from gbd_bench.labels.taxonomy import ClassInfo

_HEADER_KEY = b"gbd_bench"


class ManifestHeader(BaseModel):
    """The metadata of a manifest file. `root` is relative to the data directory if it is inside it."""

    format: Literal[1] = 1
    dataset: str
    root: str
    classes: list[ClassInfo]
    departures: list[str] = []
    display: RenderingConfig | None = None


def compute_image_id(dataset: str, key: str) -> str:
    """Return the id of the image with `key`, which must be in NFC."""
    return f"{dataset}-{hashlib.sha256(f'{dataset}/{key}'.encode()).hexdigest()[:16]}"


def compute_content_digest(pairs: Iterable[tuple[str, str]]) -> str:
    """Return one SHA-256 hex digest of (id, content hash) `pairs`, independent of their order."""
    return hashlib.sha256("".join(f"{id_},{sha256}\n" for id_, sha256 in sorted(pairs)).encode()).hexdigest()


@dataclass(frozen=True, eq=False)
class Manifest:
    """A prepared dataset.

    Attributes:
        root: The directory to which the `path` column is relative.
        classes: The classes that have images, sorted by name.
        images: Sorted by id: id, key, path, class, taxonomy, normal, patient, stamp, width, height, bytes, sha256,
            pixels and rendering. A missing class or patient is "".
        departures: How a benchmark dataset differs from its pins. With any, its splits are not frozen.
        display: The channels and intensity scales that determine the renderings.
    """

    dataset: str
    root: Path
    classes: list[ClassInfo]
    images: pd.DataFrame
    departures: list[str] = field(default_factory=list)
    display: RenderingConfig | None = None

    def select_rows(self, ids: Sequence[str]) -> pd.DataFrame:
        """Return the rows of the images `ids`, in that order."""
        indices = pd.Index(self.images["id"]).get_indexer(pd.Index(ids))
        if missing := [id_ for id_, index in zip(ids, indices, strict=True) if index < 0]:
            examples = format_items(missing, 3)
            raise GbdError(
                f"The prepared {self.dataset} lacks {len(missing):,} of the split's images ({examples}). "
                f"Prepare the data that the split was made from, or run `gbd-bench split {self.dataset}` again."
            )
        return self.images.iloc[indices]

    def get_files(self, ids: Sequence[str]) -> list[str]:
        """Return the absolute paths of the images `ids`."""
        prefix = str(self.root).rstrip(os.sep) + os.sep
        return [prefix + path for path in self.select_rows(ids)["path"].tolist()]

    def create_reader(self, ids: Sequence[str]) -> ImageReader:
        rows = self.select_rows(ids)
        return ImageReader(self.get_files(ids), rows["sha256"].tolist(), rows["rendering"].tolist())

    def estimate_copy_bytes(self, ids: Sequence[str], as_png: bool = False) -> int:
        """Estimate the total bytes of anonymised copies of the images `ids`."""
        rows = self.select_rows(ids)
        return int((2 * rows["width"] * rows["height"] if as_png else rows["bytes"]).sum())

    def digest_content(self, ids: Sequence[str]) -> str:
        return compute_content_digest(zip(ids, self.select_rows(ids)["sha256"].tolist(), strict=True))

    def verify(self, ids: Sequence[str]) -> None:
        """Raise if any of the images `ids` has changed since `prepare`. Only files with a new signature are hashed."""
        rows = self.select_rows(ids)
        files = zip(self.get_files(ids), rows["stamp"].tolist(), rows["sha256"].tolist(), strict=True)
        expected = {file: sha256 for file, signature, sha256 in files if get_file_signature(file) != signature}
        actual = zip(expected, hash_files(list(expected)), strict=True)
        if changed := [file for file, sha256 in actual if sha256 != expected[file]]:
            raise GbdError(
                f"{len(changed):,} images of {self.dataset} have changed or gone since they were prepared: "
                f"{format_items(changed, 3)}. Restore them, or run `gbd-bench prepare {self.dataset}` again."
            )

    def build_summary(self) -> dict[str, object]:
        """Return the counts that `prepare` reports."""
        counts = self.images["class"].value_counts()
        return {
            "dataset": self.dataset,
            "manifest": str(get_dataset_directory(self.dataset) / MANIFEST_FILE),
            "images": len(self.images),
            "without_label": int(counts.get("", 0)),
            "classes": {info.name: int(counts[info.name]) for info in self.classes},
            "departures": self.departures,
        }

    def save(self) -> None:
        data_directory = get_data_directory()
        root = str(self.root.relative_to(data_directory) if self.root.is_relative_to(data_directory) else self.root)
        header = ManifestHeader(
            dataset=self.dataset, root=root, classes=self.classes, departures=self.departures, display=self.display
        )
        table = pa.Table.from_pandas(self.images, preserve_index=False)
        table = table.replace_schema_metadata({_HEADER_KEY: header.model_dump_json()})
        with write_atomically(get_dataset_directory(self.dataset) / MANIFEST_FILE) as temporary_path:
            pq.write_table(table, temporary_path, write_page_checksum=True)


@contextmanager
def lock_dataset(name: str) -> Iterator[Path]:
    """Lock a dataset's directory against other writers, and yield it. The lock is reentrant."""
    directory = get_dataset_directory(name)
    with acquire_lock(directory / ".lock", f"Waiting for another process that is preparing {name}.", wait=True):
        try:
            load_header(name)
        except NewerFormatError:
            raise  # A later release's manifest must not be replaced, unlike a missing or corrupt one.
        except GbdError:
            pass
        yield directory


def load_header(name: str) -> ManifestHeader:
    """Load a prepared dataset's classes and departures, without reading its rows."""
    with _open_manifest(name) as (header, _):
        return header


def load_manifest(name: str) -> Manifest:
    """Load the manifest of the prepared dataset `name`."""
    with _open_manifest(name) as (header, file):
        images = file.read().to_pandas().astype({"normal": "boolean"})
    if "rendering" not in images:
        images["rendering"] = LEGACY_RENDERING
    root = get_data_directory() / header.root
    return Manifest(header.dataset, root, header.classes, images, header.departures, header.display)


@contextmanager
def _open_manifest(name: str) -> Iterator[tuple[ManifestHeader, pq.ParquetFile]]:
    path = get_dataset_directory(name) / MANIFEST_FILE
    if not path.is_file():
        prepared_names = format_items(list_prepared_datasets(), 10) or "none"
        raise GbdError(
            f"The dataset {name!r} is not prepared in {get_data_directory()} (prepared: {prepared_names}). "
            f"Run `gbd-bench prepare {name}`, with `--from PATH` for your own images."
        )
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            yield parse_stored_json(ManifestHeader, (file.schema_arrow.metadata or {})[_HEADER_KEY], path), file
    except OSError, ValueError, KeyError, pa.ArrowException:
        raise GbdError(f"{path} is damaged. Run `gbd-bench prepare {name}` again to rewrite it.") from None
