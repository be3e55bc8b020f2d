"""Define `ImageSet`, the one pipeline from a user's files to hashed images and their renderings."""

import hashlib
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import pandas as pd

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.logging import logger
from gbd_bench.core.paths import get_data_directory
from gbd_bench.images.metadata import COLUMNS, ImageMetadata, MetadataReader, load_metadata, read_image_metadata
from gbd_bench.images.reader import ImageReader
from gbd_bench.images.rendering import RenderingConfig, fit_rendering_config, get_renderings
from gbd_bench.images.scan import find_images


@dataclass(frozen=True)
class ImageSet:
    """Image files by name. The stages `scan`, `inspect` and `fit_scales` run in that order, and each returns a new set.

    Attributes:
        files: The absolute path of each image, readable or not.
        unsupported: The reason for each name whose format is not supported. These are not in `files`.
        unreadable: The reason for each name in `files` that `inspect` could not decode.
        metadata: The result of `inspect` for each readable file, by absolute path.
        rendering_config: None renders the images as release 0.1 did.
    """

    files: dict[str, str]
    unsupported: dict[str, str] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    metadata: dict[str, ImageMetadata] = field(default_factory=dict)
    rendering_config: RenderingConfig | None = None

    @classmethod
    def scan(cls, source: Path, extraction_directory: Path | None = None) -> Self:
        """List the images under `source` without decoding them. Archives need an `extraction_directory`."""
        return cls(*find_images(source, extraction_directory))

    @property
    def skipped(self) -> dict[str, str]:
        """The reason for each unreadable or unsupported file: the rows of `skipped.csv`."""
        return self.unreadable | self.unsupported

    def inspect(self, cache_path: Path, config: RenderingConfig | None, reader: MetadataReader) -> Self:
        """Decode and hash the files with `reader`, except those that are unchanged since `cache_path` recorded them."""
        metadata, errors = load_metadata(self.files.values(), cache_path, config.channels if config else None, reader)
        unreadable = {name: errors[file] for name, file in self.files.items() if file in errors}
        return replace(self, unreadable=unreadable, metadata=metadata, rendering_config=config)

    def report_unreadable(self, source: Path) -> None:
        """Log the unreadable files of `source`. Raise if no file is readable."""
        details = format_items(f"{name!r} ({reason})" for name, reason in self.unreadable.items())
        if not self.metadata:
            raise GbdError(f"No image in {source} can be read: {details}.")
        if self.unreadable:
            logger.warning(f"Skipped {len(self.unreadable):,} of {len(self.files):,} files: {details}.")

    def drop_unused_scales(self, previous_hashes: Container[str]) -> Self:
        """Drop each scale whose group has no image in `previous_hashes`, as when a name is reused for other data."""
        config = self.rendering_config or RenderingConfig()
        groups = {metadata.scale_group for metadata in self.metadata.values() if metadata.sha256 in previous_hashes}
        scales = {group: scale for group, scale in config.scales.items() if group in groups}
        return replace(self, rendering_config=RenderingConfig(channels=config.channels, scales=scales))

    def fit_scales(self, hint: str = "") -> Self:
        """Fit the intensity scales that `rendering_config` lacks. `hint` says how to replace an unsuitable one."""
        config = self.rendering_config
        return replace(self, rendering_config=fit_rendering_config(self.metadata, config, hint)) if config else self

    def to_frame(self, names: Sequence[str] | None = None) -> pd.DataFrame:
        """Return the columns path, file, stamp, width, height, bytes, sha256, pixels and rendering for `names`.

        `path` holds the name. The default is every readable image.
        """
        names = [name for name in self.files if name not in self.unreadable] if names is None else names
        files = [self.files[name] for name in names]
        rows = [self.metadata[file] for file in files]
        columns = dict(zip(COLUMNS, map(list, zip(*rows, strict=True)), strict=True))
        return pd.DataFrame({"path": names, "file": files}, dtype=object).assign(
            **{name: columns[name] for name in ("stamp", "width", "height", "bytes", "sha256", "pixels")},
            rendering=get_renderings(rows, self.rendering_config),
        )


def get_scan_cache_path(directory: Path) -> Path:
    """Return the `cache_path` for a `directory` that is not a prepared dataset."""
    return get_data_directory() / "scans" / f"{hashlib.sha256(bytes(directory.resolve())).hexdigest()[:16]}.parquet"


def create_reader(files: Sequence[str | Path], config: RenderingConfig | None) -> ImageReader:
    """Return a reader that renders a few `files` with a model's `config`. Raise if any is unreadable."""
    paths, metadata = list(map(str, files)), {}
    for path in paths:
        result = read_image_metadata(path, config.channels if config else None)
        if isinstance(result, str):
            raise GbdError(f"Cannot read {path}: {result}.")
        metadata[path] = result
    rows = [metadata[path] for path in paths]
    renderings = get_renderings(rows, fit_rendering_config(metadata, config) if config else None)
    return ImageReader(paths, [row.sha256 for row in rows], renderings)
