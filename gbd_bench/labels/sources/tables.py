"""Read `--labels` tables, and match their rows to images."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.logging import logger
from gbd_bench.images.masks import find_masks
from gbd_bench.io.tables.cells import clean_cell, normalise_path
from gbd_bench.io.tables.reader import MissingColumnError, clean_table, read_table
from gbd_bench.labels import columns
from gbd_bench.labels.columns import PATH_COLUMNS, find_columns, list_column_names
from gbd_bench.labels.directory_columns import filter_by_directory_columns
from gbd_bench.labels.identifiers import validate_identifiers
from gbd_bench.labels.label_table import SourceTable
from gbd_bench.labels.options import LabelSource, TableOptions, list_label_sources
from gbd_bench.labels.path_matching import compute_aliases, get_root, match_paths
from gbd_bench.labels.status import Status

type Images = Mapping[str, str]  # The file of each image name.
type Tables = Mapping[str, pd.DataFrame]  # Each table under the name that messages use for it.

_HAS_DIRECTORY = re.compile(r"(?!\w+://).*[/\\]")
_SPREADSHEET_ERRORS = ("#N/A", "#NV", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!")


def read_tables(labels: LabelSource | None, options: TableOptions, tile_tables: Tables | None = None) -> Tables:
    """Return the cells of `tile_tables` and then of `labels`. A table that is listed twice is read once."""
    tables: dict[str, str | Path | pd.DataFrame] = dict(tile_tables or {})
    sources = list_label_sources(labels)
    unique = {id(source) if isinstance(source, pd.DataFrame) else str(source): source for source in sources}
    for number, table in enumerate(unique.values(), len(tables) + 1):
        tables[f"DataFrame {number}" if isinstance(table, pd.DataFrame) else str(table)] = table
    return {name: read_cells(table, name, options) for name, table in tables.items()}


def read_cells(table: str | Path | pd.DataFrame, source: str, options: TableOptions) -> pd.DataFrame:
    """Return the cells of `table` as text, verbatim. Messages refer to it as `source`."""
    required = [(*list_column_names(PATH_COLUMNS), options.path_column or "path")]
    optional = list_column_names(columns.LABEL_COLUMNS, options.label_column)
    try:
        if isinstance(table, pd.DataFrame):
            cells = clean_table(table, source, required, optional, all_columns=True, verbatim=True)
        else:
            cells = read_table(Path(table).expanduser(), required, optional, all_columns=True, verbatim=True)
    except MissingColumnError as error:
        raise GbdError(
            f"{source} has no column {options.path_column or 'path'!r}, nor one with another common name. "
            f"{error.header_description} Choose the one that names the images with --path-column."
        ) from None
    if cells.empty:
        raise GbdError(f"{source} has no rows below its header.")
    return cells


def parse_tables(tables: Tables, images: Images, options: TableOptions, root: Path | None = None) -> list[SourceTable]:
    """Apply `parse_table` to each table. A column in `options` need only be in one, since an export may lack it."""
    parsed = []
    for source, cells in tables.items():
        inapplicable: dict[str, Any] = {
            option: None
            for option in ("path_column", "label_column", "patient_column")
            if (name := getattr(options, option))
            and not find_columns(cells, [name])
            and any(find_columns(other, [name]) for other in tables.values())
        }
        parsed.append(parse_table(cells, source, images, replace(options, **inapplicable), root, embedded=False))
    return parsed


def parse_table(
    cells: pd.DataFrame, source: str, images: Images, options: TableOptions, root: Path | None, embedded: bool
) -> SourceTable:
    """Assign roles to the columns of `cells`, and match each row to one image. `root` is passed to `match_paths`.

    An `embedded` table is part of the images' directory or Parquet file, and need not have labels.
    """
    path_column, matches = _select_path_column(cells, source, images, options, root)
    texts, rows = cells[path_column], cells.drop(columns=path_column)
    mapping = columns.resolve_column_mapping(rows, source, options, need_labels=not embedded)
    rows = mapping.rename_columns(rows, source)
    logger.info(f"{source}: images from {path_column!r}, {mapping}.")
    for role in ("label", "patient"):
        validate_identifiers(rows[role], role, source)
    has_labels = bool(mapping.label or mapping.one_hot)
    rows, is_export = _resolve_statuses(rows, source, has_labels)

    reasons: dict[int, str] = {}
    if not (is_export or embedded):
        labels = set(rows["label"].tolist())
        matches, reasons = filter_by_directory_columns(cells, path_column, labels, matches, get_root(images, root))
    is_unmatched = np.array([not match for match in matches])
    if is_unmatched.any():
        # Masks are not images, and an export lists files that the reviewer may since have deleted.
        is_optional = texts.map(normalise_path).isin(find_masks(list(map(normalise_path, texts))))
        is_optional |= is_export & rows["status"].isin([Status.REJECTED, Status.UNREVIEWED])
        invalid = texts if is_unmatched.all() else texts[is_unmatched & ~is_optional]
        validate_identifiers(invalid, "image", source)
        if is_unmatched.all() or (len(invalid) and not options.skip_missing):
            details = (f"{text!r} (line {line}{reasons.get(line, '')})" for line, text in invalid.items())
            hint = " or --path-column" if is_unmatched.all() else ", or skip them with --skip-missing"
            raise GbdError(
                f"{len(invalid):,} of {len(texts):,} rows of {source} name no image: {format_items(details)}. The "
                f"images have paths like {next(iter(images))!r}, in {get_root(images, root)}. Correct the rows{hint}."
            )
        skipped = texts[is_unmatched]
        logger.warning(f"Skipped {len(skipped):,} rows of {source} that name no image: {format_items(skipped, 3)}.")
    paths = _resolve_ambiguities(matches, texts, rows, source)
    rows = rows[~is_unmatched]
    index = pd.MultiIndex.from_arrays([[source] * len(rows), rows.index, paths], names=["source", "line", "path"])
    return SourceTable(source, rows.set_axis(index), is_export, has_labels)


def _select_path_column(
    cells: pd.DataFrame, source: str, images: Images, options: TableOptions, root: Path | None
) -> tuple[str, list[list[str]]]:
    """Return the candidate path column that matches the most images, and the matches of each of its rows."""
    candidates = find_columns(cells, list_column_names(PATH_COLUMNS, options.path_column))
    # Bare file names could also match another directory's images, so a column with directories takes precedence.
    with_directories = [name for name in candidates if any(map(_HAS_DIRECTORY.match, cells[name].tolist()))]
    preferred = find_columns(candidates, ["path"]) or with_directories or candidates
    matches = {name: _match_paths_or_aliases(cells[name].tolist(), images, root) for name in preferred}
    match_counts = {name: sum(len(match) == 1 for match in matches[name]) for name in preferred}
    serial_columns = find_columns(cells, PATH_COLUMNS[-1])  # Row numbers can match numbered files by chance.
    if any(count for name, count in match_counts.items() if name not in serial_columns):
        match_counts |= dict.fromkeys(serial_columns, 0)
    best = cells.drop(columns=[name for name in candidates if match_counts.get(name, -1) < max(match_counts.values())])
    if column := columns.select_column(best, source, "path", PATH_COLUMNS, options.path_column, matches.get):
        return column, matches[column]
    raise GbdError(f"{source} needs a column that names the images. Choose one with --path-column.")


def _match_paths_or_aliases(texts: list[str], images: Images, root: Path | None) -> list[list[str]]:
    matches = match_paths([text if text in images else clean_cell(text) for text in texts], images, root)
    if any(not match and text.startswith("image-") for text, match in zip(texts, matches, strict=True)):
        aliases = compute_aliases({name: file for name, file in images.items() if Path(file).is_file()})
        names = {alias: name for name, alias in aliases.items()}
        return [[names[text]] if text in names else match for text, match in zip(texts, matches, strict=True)]
    return matches


def _resolve_ambiguities(matches: list[list[str]], texts: pd.Series[str], rows: pd.DataFrame, source: str) -> list[str]:
    """Return one image for each row that has any: of several, the one under the row's label, patient or site."""
    values = rows.filter(["label", "patient", "site"]).to_numpy()
    paths, ambiguities = [], []
    for row, names in enumerate(matches):
        if len(names) > 1:
            directories = {value.casefold() for value in values[row]}
            names = [name for name in names if directories.intersection(name.casefold().split("/")[:-1])] or names
        if len(names) > 1:
            ambiguities.append(f"{texts.iloc[row]!r} (line {texts.index[row]}: {format_items(names[:3])})")
        paths += names
    if details := format_items(ambiguities, 3):
        raise GbdError(f"Rows of {source} could mean several images: {details}. Add their directories.")
    return paths


def _resolve_statuses(rows: pd.DataFrame, source: str, has_labels: bool) -> tuple[pd.DataFrame, bool]:
    """Return `rows` with a `Status` each, and whether they are a review export. Other statuses become `lab_status`."""
    names = list(Status.get_names().values())
    texts = rows.get("status", pd.Series("", rows.index)).str.lower().replace("labeled", Status.LABELLED.text)
    used_names = set(texts) - {""}
    if Status.GROUPED.text in used_names and len(invalid := texts[~texts.isin(["", *names])]):
        raise GbdError(
            f"{source}, line {invalid.index[0]}, has the status {invalid.iloc[0]!r}. "
            f"In an exported table, write one of: {', '.join(names)}."
        )
    labels, is_rejected = rows["label"], texts == Status.REJECTED.text
    # An export always has a label column, which is `lab_label` under `--label-column none`.
    is_export = bool(used_names) and used_names.issubset(names) and (has_labels or "lab_label" in rows)
    # `rejected` alone may be a clinical outcome, as of a graft. An export never has it together with a label.
    if used_names == {Status.REJECTED.text} and labels[is_rejected].any():
        is_export = False
    if is_export:
        conditions = [is_rejected, labels == "", texts == Status.GROUPED.text]
        statuses = np.select(conditions, [Status.REJECTED, Status.UNREVIEWED, Status.GROUPED], Status.LABELLED)
        return rows.assign(label=labels.mask(is_rejected, ""), status=statuses), True
    if used_names:
        rows = rows.assign(lab_status=rows["status"])
    if is_rejected.any():
        logger.warning(f"The `status` column of {source} is not from a review page, so it rejects no image.")
    if (is_error := labels.isin(_SPREADSHEET_ERRORS)).any():
        logger.warning(f"{is_error.sum():,} rows of {source} have an error such as #N/A for a label, and so no label.")
    labels = labels.mask(is_error, "")
    return rows.assign(label=labels, status=np.where(labels == "", Status.UNREVIEWED, Status.LABELLED)), False
