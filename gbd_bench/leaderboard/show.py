"""Define `format_tables`, the Python interface of `gbd-bench leaderboard show`."""

import io
import json
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from rich.console import Console

from gbd_bench.core.errors import GbdError, make_unknown_name_error
from gbd_bench.core.logging import logger
from gbd_bench.io.tables.writer import format_csv
from gbd_bench.leaderboard.board import find_board_directory, load_reference_entries
from gbd_bench.leaderboard.entry import Entry
from gbd_bench.leaderboard.latex import format_latex
from gbd_bench.leaderboard.layouts import build_text_tables
from gbd_bench.leaderboard.markdown import format_markdown
from gbd_bench.leaderboard.rankings import build_tables, load_entries
from gbd_bench.leaderboard.records import build_records, convert_records
from gbd_bench.leaderboard.selection import Layout, TableOptions, resolve_rows
from gbd_bench.leaderboard.terminal import build_terminal_tables

Format = Literal["terminal", "markdown", "latex", "csv", "json"]
_UNLIMITED_WIDTH = 100_000


def format_tables(
    runs: str | Path | Sequence[str | Path] = (),
    *,
    folder: str | Path | None = None,
    format: Format = "terminal",
    layout: Layout = "ranked",
    rows: str | Sequence[str] = (),
    metrics: str | Sequence[str] = (),
    caption: str | None = None,
    baseline: str | None = None,
    reference: bool = False,
    console: Console | None = None,
) -> str:
    """Return the tables of directories of runs, or of a leaderboard, as text.

    Args:
        runs: Directories of runs. If there are none, the tables are those of the leaderboard in `folder`.
        folder: By default `./leaderboard` if it exists, or else the reference board.
        layout: `ranked`; `paper` for each host, its layer and their difference; `ablation` for one column per varied
            setting; or `classes` for the recall of each class.
        rows: The rows, in order. Each is a row's label, an entry's name, or a display name for all of its variants.
        metrics: Keys of `METRICS` or `COST`. By default, tables have the headline and any test metrics, and records
            have every key.
        caption: The title of the tables.
        baseline: The row against which each other row is tested, with Holm's correction.
        reference: Whether to add the reference board's entries on the splits that the runs cover.
        console: The console whose width and styles the `terminal` format uses. By default it is unwrapped plain text.
    """
    if format not in get_args(Format):
        raise make_unknown_name_error("format", format, get_args(Format))
    is_records = format in ("csv", "json")
    if is_records and caption is not None:
        raise GbdError(f"Records in {format.upper()} have no caption. Omit --caption.")
    options = TableOptions(layout, list(dict.fromkeys(_wrap_in_list(metrics))), caption)
    entries, suites_directory = load_entries(_wrap_in_list(runs) or [find_board_directory(folder)])
    reference_entries = _select_reference_entries(entries) if reference else []
    tables = build_tables(entries, suites_directory, reference_entries=reference_entries, with_studies=True)
    selected_entries, baseline_entry = resolve_rows(tables, _wrap_in_list(rows), baseline)
    options = replace(options, entries=selected_entries, baseline=baseline_entry)
    tables = options.select_rows(tables)

    if is_records:
        # The families of tests are those of the text formats, but a frozen split's record names its suite.
        p_values = ChainMap(*map(options.test_rows, tables))
        suite_tables = build_tables(entries, suites_directory, reference_entries=reference_entries)
        records = build_records(options.select_rows(suite_tables), options, p_values)
        if format == "csv":
            return format_csv(convert_records(records))
        return json.dumps(records, indent=2, allow_nan=False) + "\n"
    if format == "terminal":
        console = console or Console(file=io.StringIO(), width=_UNLIMITED_WIDTH, color_system=None, force_jupyter=False)
        with console.capture() as capture:
            console.print(build_terminal_tables(tables, options))
        return capture.get()
    text_tables = build_text_tables(tables, options, per_column=False)
    return format_latex(text_tables) if format == "latex" else format_markdown(text_tables)


def _wrap_in_list(value: str | Path | Sequence[str | Path]) -> list[str]:
    return [str(value)] if isinstance(value, str | Path) else list(map(str, value))


def _select_reference_entries(entries: Sequence[Entry]) -> list[Entry]:
    """Return the reference entries that share a split with `entries` and are not among them."""
    identities = {identity for entry in entries for identity in entry.run_indices_by_split}
    candidates = [entry for entry in load_reference_entries() if identities & entry.run_indices_by_split.keys()]
    if not candidates:
        logger.warning("The reference board has no entry on these splits. `gbd-bench list suites` shows its splits.")
    runs_by_name = {entry.name: entry.runs for entry in entries}
    return [
        replace(entry, name=f"reference-{entry.name}") if entry.name in runs_by_name else entry
        for entry in candidates
        if runs_by_name.get(entry.name) != entry.runs
    ]
