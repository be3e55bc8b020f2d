"""Define `Collection`, the images of a user's directory together with their labels."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gbd_bench.core.arrays import IntArray
from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.logging import logger
from gbd_bench.core.task import UNLABELLED, Task
from gbd_bench.discovery.history.import_reviews import ReviewHistory, import_reviews
from gbd_bench.discovery.history.state import FORMER_LABEL_COLUMN
from gbd_bench.images.image_set import ImageSet, get_scan_cache_path
from gbd_bench.images.metadata import MetadataReader, hash_files, read_metadata_in_parallel
from gbd_bench.images.reader import ImageReader
from gbd_bench.images.rendering import RenderingConfig
from gbd_bench.images.tiling.table import read_tile_tables
from gbd_bench.labels.label_table import LabelTable
from gbd_bench.labels.merge import merge_tables
from gbd_bench.labels.options import DEFAULT_TABLE_OPTIONS, LabelSource, TableOptions, list_label_sources
from gbd_bench.labels.path_matching import create_aliases
from gbd_bench.labels.sources.classes import resolve_classes
from gbd_bench.labels.sources.imagefolder import read_metadata_tables
from gbd_bench.labels.sources.tables import read_tables
from gbd_bench.labels.status import Status

_MAX_IMAGE_COUNT = 200_000
_LARGE_IMAGE_PIXELS = (8 * 224) ** 2  # Eight times the default input size in each dimension.
_DEFAULT_RENDERING_CONFIG = RenderingConfig()


@dataclass(frozen=True, eq=False)
class Collection:
    """An `ImageSet` joined with its `LabelTable`, with one row for each readable image.

    The rows are sorted by content hash, so their order reveals nothing of file names or classes.
    """

    image_set: ImageSet
    label_table: LabelTable
    history: ReviewHistory

    def __len__(self) -> int:
        return len(self.images)

    @property
    def skipped(self) -> dict[str, str]:
        return self.image_set.skipped

    @property
    def rendering_config(self) -> RenderingConfig | None:
        return self.image_set.rendering_config

    @property
    def conflicts(self) -> dict[str, str]:
        return self.label_table.conflicts

    @cached_property
    def images(self) -> pd.DataFrame:
        """The columns path, file, width, height, sha256, pixels, rendering, alias, status, label and former_label."""
        images = self.image_set.to_frame().drop(columns=["stamp", "bytes"])
        images["alias"] = create_aliases(images["sha256"])
        return self._join_labels(images.sort_values("alias", ignore_index=True))

    @cached_property
    def absent_files(self) -> pd.DataFrame:
        """The unreadable or missing files that the tables list: path, alias, status, label and former_label."""
        paths = sorted(set(self.label_table.paths) - set(self.images["path"]))
        aliases = self._create_absent_aliases(paths) if paths else []
        return self._join_labels(pd.DataFrame({"path": paths}, dtype=object).assign(alias=aliases))

    @property
    def all_files(self) -> pd.DataFrame:
        """The rows of `images` and then of `absent_files`, with their common columns."""
        return pd.concat([self.images[self.absent_files.columns], self.absent_files], ignore_index=True)

    @cached_property
    def extra_columns(self) -> pd.DataFrame:
        """The tables' other columns, in the rows of `images`."""
        return self._get_extra_columns(self.images["path"])

    @property
    def absent_extra_columns(self) -> pd.DataFrame:
        return self._get_extra_columns(self.absent_files["path"])

    @cached_property
    def grouping_columns(self) -> pd.DataFrame:
        """The `extra_columns` in which a value repeats, such as patient or site."""
        columns = self.extra_columns
        return columns[[name for name, cells in columns.items() if not cells[cells != ""].is_unique]]

    @property
    def class_names(self) -> list[str]:
        return sorted(set(self.images["label"]) - {""})

    @property
    def labels(self) -> IntArray:
        """[n] indices into `class_names`, or -1 where unlabelled.

        One image that a reviewer moved into an unnamed cohort is too few to preserve that cohort. So, for clustering
        only, the cohort's previous prototypes also count as labelled.
        """
        states = self.history.states
        cohorts = {path: cohort for state in states for cohort, paths in state.prototypes.items() for path in paths}
        names = self.images["label"].mask(self.has_status(Status.UNREVIEWED), self.images["path"].map(cohorts))
        return pd.Index(self.class_names, dtype=object).get_indexer(names).astype(np.int64)

    @property
    def salt(self) -> str:
        """A digest that requires the image files. It protects other digests from a dictionary attack on names."""
        return hashlib.sha256("".join(self.images["sha256"]).encode()).hexdigest()

    def has_status(self, *statuses: Status) -> NDArray[np.bool_]:
        return self.images["status"].isin(statuses).to_numpy()

    def create_reader(self, rows: Sequence[int] | IntArray | None = None) -> ImageReader:
        images = self.images if rows is None else self.images.iloc[rows]
        return ImageReader(images["file"].tolist(), images["sha256"].tolist(), images["rendering"].tolist())

    def build_task(self, rows: IntArray, labels: IntArray | None = None, class_count: int | None = None) -> Task:
        """Return `rows` as the input of a method. Without `labels`, all are unlabelled."""
        labels = np.full(len(rows), UNLABELLED) if labels is None else labels
        reader = self.create_reader(rows)
        return Task(reader, reader.cache_keys, labels, int(labels.max()) + 1, class_count)

    def _join_labels(self, files: pd.DataFrame) -> pd.DataFrame:
        """Add status, label and former_label, which is the label that a rejected image had before."""
        table = self.label_table.reindex(files["path"])
        statuses = table.statuses.to_numpy()
        former_labels = np.where(statuses == Status.REJECTED, table.extra_columns.get(FORMER_LABEL_COLUMN, ""), "")
        labels = table.labels.reset_index(drop=True)
        return files.assign(status=statuses, label=labels, former_label=former_labels.astype(object))

    def _get_extra_columns(self, paths: pd.Series[str]) -> pd.DataFrame:
        omitted = [FORMER_LABEL_COLUMN] if self.label_table.patients.any() else [FORMER_LABEL_COLUMN, "patient"]
        columns = self.label_table.reindex(paths).extra_columns
        return columns.drop(columns=omitted, errors="ignore").reset_index(drop=True)

    def _create_absent_aliases(self, paths: list[str]) -> list[str]:
        """Return each path's previous alias, or else that of its content, or else a salted hash of the path."""
        names = list(self.image_set.unreadable)
        file_hashes = hash_files([self.image_set.files[name] for name in names])
        hashes = {name: sha256 for name, sha256 in zip(names, file_hashes, strict=True) if sha256}
        preferred = dict(zip(hashes, create_aliases(hashes.values()), strict=True))
        preferred |= {path: alias for state in self.history.states for path, alias in state.get_column("alias").items()}
        used_aliases = set(self.images["alias"])
        salt = self.salt
        aliases = []
        for path in paths:
            alias = preferred.get(path)
            if alias is None or alias in used_aliases:
                [alias] = create_aliases([hashlib.sha256((salt + path).encode()).hexdigest()])
            aliases.append(alias)
            used_aliases.add(alias)
        return aliases


def read_collection(
    directory: Path,
    labels: LabelSource | None = None,
    rendering_config: RenderingConfig | None = _DEFAULT_RENDERING_CONFIG,
    options: TableOptions = DEFAULT_TABLE_OPTIONS,
    output_directory: Path | None = None,
    read_metadata: MetadataReader = read_metadata_in_parallel,
    on_labels_read: Callable[[dict[str, str], LabelTable], None] | None = None,
) -> Collection:
    """Scan `directory`, read the labels, and only then decode the images, so that a table's errors are raised early.

    Args:
        labels: Tables to merge with any that `tile` wrote. [] falls back on imagefolder metadata; None reads nothing.
        rendering_config: The channels, and any intensity scales to reuse, such as those of a model.
        output_directory: Where to look first for the discovery run that an export comes from.
        on_labels_read: Called with the files by name and their labels, before `check` decodes any image.
    """
    image_set = ImageSet.scan(directory)
    files = image_set.files
    if len(files) > _MAX_IMAGE_COUNT:
        raise GbdError(
            f"{directory} holds {len(files):,} images, over the limit of {_MAX_IMAGE_COUNT:,}. "
            "Discover cohorts in a part of it, then assign the other parts."
        )
    tile_tables = {} if labels is None else read_tile_tables(directory, files, list_label_sources(labels))
    if tables := read_tables(labels, options, tile_tables):
        label_table, history = import_reviews(tables, files, options, directory, output_directory or Path())
    else:
        label_table = merge_tables([] if labels is None else read_metadata_tables(files, options), options)
        history = ReviewHistory()
    if on_labels_read:
        on_labels_read(files, label_table)

    image_set = image_set.inspect(get_scan_cache_path(directory), rendering_config, read_metadata)
    image_set.report_unreadable(directory)
    collection = Collection(image_set.fit_scales("A new discovery run fits a new scale."), label_table, history)
    _log_warnings(collection)
    return collection


def _log_warnings(collection: Collection) -> None:
    resolve_classes(collection.class_names, None)  # Warns of `Red` beside `red`, and of `unknown`.
    images, absent = collection.images, collection.absent_files
    if paths := absent["path"][absent["label"] != ""].tolist():
        details = format_items(paths)
        logger.warning(f"{len(paths):,} labelled files are unreadable or missing, and keep their labels: {details}.")
    if len(large := images[images["width"] * images["height"] >= _LARGE_IMAGE_PIXELS]):
        details = format_items(sorted(f"{row.path} ({row.width} x {row.height})" for row in large.itertuples()), 3)
        logger.warning(
            f"{len(large):,} images are far larger than the encoder's input, and each is downscaled to one "
            f"thumbnail: {details}. If small details matter, tile them with `gbd-bench tile`."
        )
