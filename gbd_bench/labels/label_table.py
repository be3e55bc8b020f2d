"""Define `LabelTable`, the label, patient, site and status of each image, and `SourceTable`, one of its inputs."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Self

import pandas as pd

from gbd_bench.core.errors import format_items
from gbd_bench.core.logging import logger
from gbd_bench.labels.sources.directories import infer_directory_labels
from gbd_bench.labels.status import Status

PSEUDONYM_PATTERN = re.compile(r"hidden-\w+")  # Replaces, in a review export, a value that the page may not show.


@dataclass(frozen=True, eq=False)
class SourceTable:
    """One input table, matched to the images.

    Attributes:
        rows: `label`, `status` (a `Status`), `patient` and the other columns, indexed by (source, line, path).
        is_export: Whether it was exported from a review page.
        has_labels: Whether it has a label column, even an empty one.
    """

    name: str
    rows: pd.DataFrame
    is_export: bool
    has_labels: bool


@dataclass(frozen=True, eq=False)
class LabelTable:
    """One row for each image, indexed by its path. `merge_tables` creates it, and no method modifies it.

    Attributes:
        labels: "" for an image that is unreviewed or rejected.
        extra_columns: `patient`, `site` and the tables' other columns, as text. A slide replaces a missing patient.
        conflicts: For each image on which the tables disagree, their values with file and line.
        sources: The tables that were merged.
    """

    labels: pd.Series[str] = field(default_factory=lambda: pd.Series(dtype=object))
    statuses: pd.Series[int] = field(default_factory=lambda: pd.Series(dtype=int))
    extra_columns: pd.DataFrame = field(default_factory=pd.DataFrame)
    conflicts: dict[str, str] = field(default_factory=dict)
    sources: tuple[SourceTable, ...] = ()

    @property
    def paths(self) -> list[str]:
        return self.labels.index.tolist()

    @property
    def patients(self) -> pd.Series[str]:
        return self.extra_columns.get("patient", pd.Series("", self.labels.index, dtype=object))

    @property
    def class_names(self) -> list[str]:
        return sorted(set(self.labels.tolist()) - {""})

    def reindex(self, paths: Iterable[str]) -> Self:
        """Return the rows of `paths`, in that order. A path without a row is blank and unreviewed."""
        index = pd.Index(list(paths), dtype=object)
        labels = self.labels.reindex(index, fill_value="")
        statuses = self.statuses.reindex(index, fill_value=Status.UNREVIEWED.value)
        columns = self.extra_columns.reindex(index, fill_value="")
        return replace(self, labels=labels, statuses=statuses, extra_columns=columns)

    def fill_missing(self, values: pd.DataFrame) -> Self:
        """Fill the extra cells that are blank or pseudonyms from `values`, adding its rows and columns as needed."""
        table = self.reindex(sorted({*self.paths, *values.index}))
        names = list(dict.fromkeys([*values, *self.extra_columns]))
        columns = table.extra_columns.reindex(columns=names, fill_value="").astype(object)
        for name, cells in values.reindex(columns.index, fill_value="").items():
            is_missing = (columns[name] == "") | columns[name].str.fullmatch(PSEUDONYM_PATTERN.pattern)
            if name == "patient" and "slide" in columns:  # The slide is only a fallback for the patient.
                is_missing |= columns[name] == columns["slide"]
            columns[name] = columns[name].mask(is_missing & (cells != ""), cells)
        return replace(table, extra_columns=columns)

    def select_ground_truth(self, paths: Collection[str]) -> Self:
        """Return the rows of `paths` for a dataset: without rejected images, and without unconfirmed labels."""
        if self.sources and (unlisted := [path for path in paths if path not in self.labels.index]):
            logger.warning(f"{len(unlisted):,} images have no table row and so no label: {format_items(unlisted, 3)}.")
        if patients := set(self.patients.tolist()) - {""}:
            logger.info(f"Each of the {len(patients):,} patients will stay in one subset of a split.")
        if grouped_count := (self.statuses == Status.GROUPED).sum():
            logger.warning(
                f"{grouped_count:,} images have no label, as their status is `grouped`: a model assigned them to "
                "their cohort, and nobody checked. Confirm them in the review page to use their labels."
            )
        if rejected_paths := set(self.statuses.index[self.statuses == Status.REJECTED]):
            logger.warning(f"Left out {len(rejected_paths):,} images that are marked as rejected.")
        table = self.reindex(path for path in paths if path not in rejected_paths)
        is_grouped = table.statuses == Status.GROUPED
        statuses = table.statuses.mask(is_grouped, Status.UNREVIEWED.value)
        return replace(table, labels=table.labels.mask(is_grouped, ""), statuses=statuses)

    def group_by_slide(self, slide_directories: Collection[str]) -> Self:
        """Give each tile without a patient the patient of its slide's other tiles, or else the slide's directory."""
        rows = list(zip((path.rpartition("/")[0] for path in self.paths), self.patients.tolist(), strict=True))
        fallbacks = {directory: directory for directory in slide_directories}
        fallbacks |= {directory: patient for directory, patient in rows if directory in fallbacks and patient}
        logger.info(f"The tiles of each of the {len(fallbacks):,} slides will stay in one subset of a split.")
        patients = [patient or fallbacks.get(directory, "") for directory, patient in rows]
        return replace(self, extra_columns=self.extra_columns.assign(patient=patients))

    def label_by_directory(self, prefix: str, slide_directories: Collection[str], classes: Collection[str]) -> Self:
        """Label the images by their directories below `prefix`. `classes` are the names that --classes declares.

        This applies only if no table has labels, as with a table of patients, and no table lists tiles.
        """
        if "slide" in self.extra_columns or any(source.has_labels for source in self.sources):
            return self
        paths = [_remove_slide_directory(path, slide_directories)[len(prefix) :] for path in self.paths]
        labels = pd.Series(infer_directory_labels(paths, classes), self.labels.index, dtype=object)
        return replace(self, labels=labels, statuses=self.statuses.mask(labels != "", Status.LABELLED.value))


def _remove_slide_directory(path: str, slide_directories: Collection[str]) -> str:
    """Remove the parent directory from `path` if it is a slide's, so that it is not read as a class."""
    directory, _, name = path.rpartition("/")
    return directory[: directory.rfind("/") + 1] + name if directory in slide_directories else path
