"""Merge label tables, using the stored state of the discovery runs that exported them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from gbd_bench.core.errors import format_items
from gbd_bench.core.logging import logger
from gbd_bench.discovery.history.state import RUN_ID_COLUMN, DiscoveryState, LabelRecord
from gbd_bench.discovery.run import RUN_ID_PATTERN, DiscoveryRun
from gbd_bench.io.tables.cells import normalise_path
from gbd_bench.labels.label_table import LabelTable, SourceTable
from gbd_bench.labels.merge import merge_tables
from gbd_bench.labels.options import TableOptions
from gbd_bench.labels.path_matching import compute_aliases, match_paths
from gbd_bench.labels.sources.tables import Tables, parse_tables
from gbd_bench.labels.status import Status

_ALIAS_PATTERN = r"image-[0-9a-f]{16}(?:-\d+)?"
_EXPORT_COLUMNS = ["path", "label", "status"]

type _Superseded = dict[LabelRecord, str]  # Each decision that a review has changed, and its replacement as text.


@dataclass(frozen=True)
class ReviewHistory:
    """The discovery runs that the tables were exported from.

    Attributes:
        states: Their stored states, updated to the files' current paths.
        last_cohort_number: The highest cohort number of those runs, whether or not their states were found.
        superseded: The decisions that a review has changed, to be stored in the next state.
    """

    states: list[DiscoveryState] = field(default_factory=list)
    last_cohort_number: int = 0
    superseded: list[LabelRecord] = field(default_factory=list)


def import_reviews(
    tables: Tables, files: Mapping[str, str], options: TableOptions, directory: Path, output_directory: Path
) -> tuple[LabelTable, ReviewHistory]:
    """Merge `tables`, and restore the columns and the missing files' rows that only the stored states have."""
    tables = dict(tables)
    run_ids = {name: next(iter(tables[name].get(RUN_ID_COLUMN, [])), "") for name in tables if _is_export(tables[name])}
    run = DiscoveryRun(output_directory)
    states: dict[str, DiscoveryState] = {}
    for name, run_id in run_ids.items():
        is_legacy = RUN_ID_COLUMN not in tables[name] and tables[name]["path"].str.fullmatch(_ALIAS_PATTERN).all()
        if is_legacy:
            tables[name] = _convert_legacy_pseudonyms(tables[name])
        state = run.find_state(run_id, Path(name).parent) if run_id else run.read_state()
        if state and (current_paths := _locate_files(state, tables[name]["path"], files)):
            states[name], tables[name] = _update_paths(state, tables[name], current_paths)
        elif run_id or is_legacy:
            logger.warning(
                f"The discovery run that {name} comes from was not found. Columns that no other table gives are "
                "missing, or hold pseudonyms. Pass that run's directory as --out, or add your own table."
            )

    stored_paths = (path for state in states.values() for path in state.files["path"])
    missing_files = {path: str(directory / path) for path in stored_paths if path not in files}
    sources = parse_tables(tables, dict(files) | missing_files, options)
    # A table without a run id may be the user's original one, which is not a review of that run.
    superseded = _find_superseded(sources, {name: state for name, state in states.items() if run_ids[name]})
    sources, replacements = _clear_superseded(sources, superseded)
    table = merge_tables(sources, options)
    columns = table.extra_columns.drop(columns=RUN_ID_COLUMN, errors="ignore")
    table = replace(table, extra_columns=columns, conflicts=dict(sorted((replacements | table.conflicts).items())))
    for state in states.values():
        stored_columns = pd.DataFrame(state.columns, state.files["path"], dtype=object)
        table = table.fill_missing(stored_columns[~stored_columns.index.duplicated()])
    numbers = [int(match[1]) for run_id in run_ids.values() if (match := RUN_ID_PATTERN.fullmatch(run_id))]
    return table, ReviewHistory(list(states.values()), max(numbers, default=0), sorted(superseded))


def _is_export(cells: pd.DataFrame) -> bool:
    return set(_EXPORT_COLUMNS) <= set(cells) and bool(cells["status"].isin(Status.get_names().values()).any())


def _convert_legacy_pseudonyms(export: pd.DataFrame) -> pd.DataFrame:
    """Rewrite the pseudonyms of release 0.1, such as `patient 6`, so that they are not mistaken for real values."""
    export = export.copy()
    for name in export.columns.drop(_EXPORT_COLUMNS):
        numbers = export[name].str.removeprefix(f"{name} ")
        export[name] = export[name].mask((numbers != export[name]) & numbers.str.isdecimal(), "hidden-" + numbers)
    return export


def _locate_files(state: DiscoveryState, exported_paths: pd.Series[str], files: Mapping[str, str]) -> dict[str, str]:
    """Return the current path of each path in `state`. Empty if none is in `files`: `state` has another directory."""
    paths = state.files["path"]
    located = {path: path for path in paths if path in files}
    if exported_paths.isin(state.files["alias"]).any():  # An alias identifies the content, wherever it has moved.
        aliases = compute_aliases(files)
        pairs = list(zip(paths, state.files["alias"], strict=True))
        unmoved = {path for path, alias in pairs if aliases.get(path, "").split("-")[:2] == alias.split("-")[:2]}
        unmatched = {alias: path for path, alias in aliases.items() if path not in unmoved}
        moved = {path: unmatched[alias] for path, alias in pairs if path not in unmoved and alias in unmatched}
        destinations = set(moved.values())
        located = {path: path for path in located if path not in destinations} | moved
    else:
        missing = [path for path in paths if path not in files]
        matches = zip(missing, match_paths(missing, files), strict=True)
        located |= {path: match[0] for path, match in matches if len(match) == 1 and match[0] not in located}
    if not located:
        return {}
    # A missing file keeps its path, unless another file has moved there.
    return {path: located.get(path, f"{path} (replaced)" if path in files else path) for path in paths}


def _update_paths(
    state: DiscoveryState, export: pd.DataFrame, paths: dict[str, str]
) -> tuple[DiscoveryState, pd.DataFrame]:
    """Return `state` and `export` with their paths, and the export's aliases, replaced by the current `paths`."""
    lookup = paths | dict(zip(state.files["alias"], paths.values(), strict=True))
    export = export.assign(path=[lookup.get(text) or lookup.get(normalise_path(text), text) for text in export["path"]])
    prototypes = {cohort: [paths[path] for path in members] for cohort, members in state.prototypes.items()}
    files = state.files | {"path": list(paths.values())}
    return state.model_copy(update={"files": files, "prototypes": prototypes}), export


def _find_superseded(tables: list[SourceTable], states: dict[str, DiscoveryState]) -> _Superseded:
    """Compare each export in `tables` with the decisions that its run started from, which are in `states`."""
    changes: set[LabelRecord] = set()
    superseded: _Superseded = {}
    for table in tables:
        if state := states.get(table.name):
            records = zip(state.files["path"], state.files["label"], state.files["status"], strict=True)
            initial = {record[0]: record for record in records}
            reviewed = {record[0]: record for record in _list_records(table)}
            changes |= {record for path, record in reviewed.items() if record != initial.get(path)}
            for record in [*state.superseded, *initial.values()]:
                path, _, status = record
                if status != Status.UNREVIEWED.text and reviewed.get(path, record) != record:
                    superseded[record] = _describe_record(reviewed[path], table)
    # A review may have restored an older label deliberately.
    return {record: replacement for record, replacement in superseded.items() if record not in changes}


def _clear_superseded(tables: list[SourceTable], superseded: _Superseded) -> tuple[list[SourceTable], dict[str, str]]:
    """Return `tables` with their `superseded` rows unreviewed, and a description of each such conflict by path."""
    cleared, conflicts = [], {}
    for table in tables:
        records = _list_records(table)
        rows = table.rows.copy()
        rows.loc[[record in superseded for record in records], ["label", "status"]] = ["", Status.UNREVIEWED.value]
        cleared.append(replace(table, rows=rows))
        for record in filter(superseded.__contains__, records):
            conflicts[record[0]] = f"{superseded[record]} replaces {_describe_record(record, table)}"
    if conflicts:
        logger.warning(
            f"The tables are in conflict about {len(conflicts):,} images that a review has changed, and the "
            f"change takes precedence: {format_items((f'{path}: {text}' for path, text in conflicts.items()), 3)}."
        )
    return cleared, conflicts


def _list_records(table: SourceTable) -> list[LabelRecord]:
    statuses = table.rows["status"].map(Status.get_names())
    return list(zip(table.rows.index.get_level_values("path"), table.rows["label"], statuses, strict=True))


def _describe_record(record: LabelRecord, table: SourceTable) -> str:
    _, label, status = record
    return f"{Status[status.upper()].format_decision(label)} ({table.name})"
