"""Merge source tables into one `LabelTable`, and resolve or report their conflicts."""

from collections.abc import Sequence
from itertools import islice

import pandas as pd

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.logging import logger
from gbd_bench.io.tables.cells import clean_cell
from gbd_bench.labels.identifiers import normalise_labels, normalise_patients
from gbd_bench.labels.label_table import PSEUDONYM_PATTERN, LabelTable, SourceTable
from gbd_bench.labels.options import TableOptions
from gbd_bench.labels.status import Status

_PRIORITIES = {Status.UNREVIEWED: 0, Status.GROUPED: 1, Status.LABELLED: 2, Status.REJECTED: 2}
_MAX_LISTED_CONFLICTS = 50


def merge_tables(tables: Sequence[SourceTable], options: TableOptions) -> LabelTable:
    """Merge `tables`. A confirmed decision overrides a grouped one, and a tie leaves the image unreviewed."""
    if not tables:
        if options.path_column or options.label_column or options.patient_column:
            raise GbdError("A column is specified, but there is no table to read it from. Add --labels.")
        return LabelTable()
    rows = pd.concat(table.rows for table in tables).fillna("").astype(object)
    exported_labels = {label for table in tables if table.is_export for label in table.rows["label"].tolist()}
    rows["label"] = rows["label"].map(normalise_labels(rows["label"], exported_labels))
    rows["patient"] = rows["patient"].map(normalise_patients(rows["patient"]))
    if "slide" in rows:  # A slide used as the patient, perhaps by a previous run, must not override a real patient.
        rows["patient"] = rows["patient"].mask(rows["patient"] == rows["slide"].map(clean_cell), "")
    decisions = rows[["label", "status", "patient"]].reset_index()
    _require_consistency(decisions[decisions["path"].duplicated(keep=False)])

    decisions = decisions.sort_values("status", key=lambda statuses: -statuses.map(_PRIORITIES), kind="stable")
    conflicts, tied_paths = _find_conflicts(decisions)
    columns = _merge_columns(rows.drop(columns=["label", "status"]).droplevel(["source", "line"]), options)
    merged = decisions.drop_duplicates("path").set_index("path").reindex(columns.index)
    merged.loc[tied_paths, ["label", "status"]] = ["", Status.UNREVIEWED]
    return LabelTable(merged["label"].astype(object), merged["status"].astype(int), columns, conflicts, tuple(tables))


def _require_consistency(rows: pd.DataFrame) -> None:
    """Raise if one table has different rows for an image, or if two tables give an image different patients."""
    distinct = rows.drop_duplicates(["source", "path", "label", "status", "patient"])
    if len(clashes := distinct[distinct.duplicated(["source", "path"], keep=False)]):
        source = clashes["source"].min()
        groups = clashes[clashes["source"] == source].head(200).groupby("path")
        details = format_items(f"{path} (lines {format_items(group['line'])})" for path, group in groups)
        raise GbdError(f"{source} has rows that disagree about an image: {details}. Keep one row for each.")
    has_patient = (rows["patient"] != "") & ~rows["patient"].str.fullmatch(PSEUDONYM_PATTERN.pattern)
    distinct = rows[has_patient].drop_duplicates(["path", "patient"])
    if len(clashes := distinct[distinct["path"].duplicated(keep=False)]):
        path, group = next(iter(clashes.groupby("path")))
        details = " and ".join(f"{row.patient!r} ({row.source}, line {row.line})" for row in group.itertuples())
        raise GbdError(f"The tables give {path} the patients {details}. Correct one.")


def _find_conflicts(decisions: pd.DataFrame) -> tuple[dict[str, str], list[str]]:
    """Log and return the conflicts, and the paths whose conflict is a tie. `decisions` is sorted by priority."""
    rows = decisions[decisions["status"] != Status.UNREVIEWED].drop_duplicates(["path", "label"])
    candidates: dict[str, list[tuple[int, str]]] = {}
    for source, line, path, label, status, _ in rows[rows["path"].duplicated(keep=False)].itertuples(index=False):
        description = f"{Status(status).format_decision(label)} ({source}, line {line})"
        candidates.setdefault(path, []).append((_PRIORITIES[status], description))
    conflicts = {path: " against ".join(text for _, text in candidates[path]) for path in sorted(candidates)}
    tied_paths = [path for path, (first, second, *_) in candidates.items() if first[0] == second[0]]
    if conflicts:
        details = "".join(f"\n  {path}: {text}" for path, text in islice(conflicts.items(), _MAX_LISTED_CONFLICTS))
        ellipsis = "\n  ..." if len(conflicts) > _MAX_LISTED_CONFLICTS else ""
        logger.warning(
            f"The tables are in conflict about {len(conflicts):,} images. {len(tied_paths):,} of them are left "
            f"without a label, and the others keep the confirmed decision:{details}{ellipsis}"
        )
    return conflicts, tied_paths


def _merge_columns(cells: pd.DataFrame, options: TableOptions) -> pd.DataFrame:
    """Reduce `cells` to one row for each path. Each column takes its first real value, or else its first pseudonym."""
    if cells.index.has_duplicates:
        real_cells = cells.mask(cells.map(lambda cell: not cell or bool(PSEUDONYM_PATTERN.fullmatch(cell))))
        fallbacks = cells.mask(cells == "").groupby("path", sort=False).first()
        cells = real_cells.groupby("path", sort=False).first().fillna(fallbacks).fillna("").astype(object)
    if "slide" in cells and not options.patient_column:
        patients = cells["patient"].mask(cells["patient"] == "")
        slide_patients = patients.groupby(cells["slide"].mask(cells["slide"] == "")).transform("first")
        cells = cells.assign(patient=patients.fillna(slide_patients).fillna(cells["slide"]))
    return cells.astype(object)
