"""Format the rows of a ranking table as text, with their ranks, best values and marks."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, groupby
from typing import NamedTuple

from gbd_bench.core.errors import format_items
from gbd_bench.leaderboard.cells import Cell
from gbd_bench.leaderboard.entry import Entry
from gbd_bench.leaderboard.names import append_values
from gbd_bench.leaderboard.rankings import RankingTable, Row
from gbd_bench.leaderboard.significance import SIGNIFICANCE_LEVEL, Hypothesis, PValue
from gbd_bench.leaderboard.submission import find_differing_settings
from gbd_bench.scoring.metrics import HEADLINE

CONSTANT_LABEL = "Constant predictor"
SINGLE_SEED_MARK, COLLAPSE_MARK, WARNING_MARK, GRID_MARK, SIGNIFICANCE_MARK = "†", "‡", "§", "¶", "*"
_GRID_NOTE = (
    f"{GRID_MARK} One of several grid points that were all scored on hidden labels, so the best of them is optimistic "
    "beside the unmarked rows."
)
_SCALED_UNITS = {"parameters": ("", "k", "M", "G"), "peak_memory_bytes": ("B", "kB", "MB", "GB")}


class ColumnGroup(NamedTuple):
    """Adjacent columns of text that show one column of a ranking table. `headers` maps each metric to its title."""

    title: str
    column_index: int
    headers: Mapping[str, str]


class TextRow(NamedTuple):
    """A formatted row.

    Attributes:
        cells: Indexed by column group, then by metric. It is empty for a track's title.
        best_indices: Where the flattened `cells` have the track's best value.
        settings: In an ablation, the value of each varied setting.
        starts_section: Whether a rule separates this row from the previous one.
        notes: The explanations of this row's `WARNING_MARK` and `GRID_MARK`.
    """

    label: str
    cells: list[list[str]]
    rank: str = ""
    best_indices: frozenset[int] = frozenset()
    settings: Sequence[str] = ()
    starts_section: bool = False
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class RowFormatter:
    """Formats the `groups` of the rows of `table`, with the ranks of the column `column_index`.

    Attributes:
        row_order: The order of the entries, if the user chose it.
        p_values: The tests against `baseline`.
    """

    table: RankingTable
    groups: Sequence[ColumnGroup]
    column_index: int
    row_order: Sequence[Entry] = ()
    baseline: Entry | None = None
    p_values: Mapping[Hypothesis, PValue] = field(default_factory=dict)

    def list_rows(self, authors: bool) -> list[Row]:
        """Return the rows of one partition except `known_only`: in `row_order`, or else by track and rank."""
        rows = chain(*self.table.group_by_track(self.column_index).values())
        partition_rows = [row for row in rows if row.track.authors == authors]
        if self.row_order:
            partition_rows.sort(key=lambda row: self.row_order.index(row.entry))
        return partition_rows

    def format_rows(self, paper_layout: bool = False) -> Iterator[TextRow]:
        """Yield each track's title and rows, and the reference rows after each partition.

        `paper_layout` puts a method with a layer under its host, followed by their difference.
        """
        for authors in sorted({row.track.authors for row in self.table.rows}):
            rows = self.list_rows(authors)
            hosts = {row: host for row in rows if paper_layout and (host := _find_host(row, rows))}
            for track, track_rows in groupby((row for row in rows if row not in hosts), lambda row: row.track):
                yield TextRow(track.title, [], starts_section=True)
                for row in track_rows:
                    yield self.format_row(row, row.label)
                    if paper_layout and row.entry.description.layer:
                        cells = [["–"] * len(group.headers) for group in self.groups]
                        yield TextRow(f"Δ (missing: a matching run of {_get_host_name(row)})", cells)
                    for variant in (other for other in rows if hosts.get(other) is row):
                        yield from self._format_variant(row, variant)
            yield self.format_constant_row(authors)
            for row in self.table.get_known_only_rows(authors):
                yield self.format_row(row, row.label + self.format_track_suffix(row))

    def format_row(self, row: Row, label: str) -> TextRow:
        cells = [[self._format_cell(row, group, metric) for metric in group.headers] for group in self.groups]
        fields = [(group.column_index, metric) for group in self.groups for metric in group.headers]
        best_indices = frozenset(
            index
            for index, (column_index, metric) in enumerate(fields)
            if self.table.get_rank(row, column_index, metric) == 1
            if any(other.cells[column_index] for other in self.table.get_competitors(row))
        )
        if row.entry is self.baseline:
            label += " (baseline)"
        if row.has_single_seed:
            label += f" {SINGLE_SEED_MARK}"
        visible_cells = [cell for group in self.groups if (cell := row.cells[group.column_index])]
        notes = [f"{WARNING_MARK} {row.label}: {warning}" for cell in visible_cells for warning in cell.warnings]
        if row.is_grid_point and not all(other.is_grid_point for other in self.table.rows):
            label += f" {GRID_MARK}"
            notes.append(_GRID_NOTE)
        return TextRow(label, cells, str(self.table.get_rank(row, self.column_index) or ""), best_indices, notes=notes)

    def format_constant_row(self, authors: bool) -> TextRow:
        rows = [row for row in self.table.rows if row.track.authors == authors]
        cells = []
        for group in self.groups:
            scores = next((cell.constant_scores for row in rows if (cell := row.cells[group.column_index])), None)
            cells.append([format_mean(metric, scores.get(metric)) if scores else "" for metric in group.headers])
        return TextRow(CONSTANT_LABEL, cells, starts_section=True)

    def format_track_suffix(self, row: Row) -> str:
        """Return the track of a `known_only` row, which has no title above it, if the table has several tracks."""
        tracks = {other.track for other in self.table.rows if not other.track.no_images}
        return f", {row.track.title}" if len(tracks) > 1 else ""

    def _format_cell(self, row: Row, group: ColumnGroup, metric: str) -> str:
        if not (cell := row.cells[group.column_index]):
            return ""
        text = format_mean(metric, cell.mean[metric], cell.std.get(metric))
        p_value = self.p_values.get(Hypothesis(row.entry, cell.split_identity, metric))
        if p_value and p_value.adjusted < SIGNIFICANCE_LEVEL:
            text += SIGNIFICANCE_MARK
        return text if cell.mean[metric] is None else text + _format_marks(cell)

    def _format_variant(self, host: Row, variant: Row) -> Iterator[TextRow]:
        """Yield the row of a method with a layer, and its difference from `host`."""
        values = {name: value for name, value in variant.varied.items() if host.varied.get(name) != value}
        yield self.format_row(variant, append_values(f"+ {variant.entry.description.layer_label}", values))
        remarks = []
        if names := find_differing_settings(host.entry.runs, variant.entry.runs):
            remarks.append(f"also differs in {', '.join(names)}")
        pairs = [(host.cells[group.column_index], variant.cells[group.column_index]) for group in self.groups]
        if titles := [group.title for group, (a, b) in zip(self.groups, pairs, strict=True) if b and not a]:
            remarks.append(f"missing: {_get_host_name(variant)} in {format_items(titles)}")
        cells = [
            [_format_difference(*pair, metric) for metric in group.headers]
            for group, pair in zip(self.groups, pairs, strict=True)
        ]
        yield TextRow(f"Δ ({'; '.join(remarks)})" if remarks else "Δ", cells)


def format_rows(table: RankingTable, paper_layout: bool = False, column_index: int | None = None) -> Iterator[TextRow]:
    """Yield the rows with one group of headline metrics per column. `column_index` leaves the other groups empty."""
    groups = [ColumnGroup(column.title, index, HEADLINE) for index, column in enumerate(table.columns)]
    if column_index is None:
        return RowFormatter(table, groups, table.default_column_index).format_rows(paper_layout)
    return RowFormatter(table.restrict_to_column(column_index), groups, column_index).format_rows(paper_layout)


def list_row_notes(rows: Sequence[TextRow]) -> list[str]:
    """Return the distinct notes of `rows`, grouped by mark."""
    return sorted({note for row in rows for note in row.notes})


def format_mean(metric: str, mean: float | None, std: float | None = None) -> str:
    """Format `mean ± std` with one decimal. A parameter count and a memory size are scaled to a unit prefix."""
    if mean is None:
        return "–"
    scale, decimals, unit = _select_unit(metric, mean)
    has_std = std is not None and (std > 0 or metric not in _SCALED_UNITS)
    return f"{mean / scale:.{decimals}f}" + (f" ± {(std or 0) / scale:.{decimals}f}" if has_std else "") + unit


def _select_unit(metric: str, value: float) -> tuple[int, int, str]:
    """Return the divisor, the number of decimals and the suffix for a `value` of `metric`."""
    if (units := _SCALED_UNITS.get(metric)) is None:
        return 1, 1, ""
    exponent = min(int(math.log10(max(abs(value), 1))) // 3, len(units) - 1)
    return 1000**exponent, min(exponent, 1), f" {units[exponent]}".rstrip()


def _format_difference(host: Cell | None, variant: Cell | None, metric: str) -> str:
    if not host or not variant or (a := host.mean[metric]) is None or (b := variant.mean[metric]) is None:
        return ""
    # Only a floating-point error loses its sign: a difference of -0.04 is "-0.0".
    difference = 0.0 if math.isclose(a, b) else b - a
    scale, decimals, unit = _select_unit(metric, difference)
    return f"{difference / scale:+.{decimals}f}{unit}" + _format_marks(host, variant)


def _format_marks(*cells: Cell) -> str:
    """Return the marks of a value that is computed from `cells`."""
    collapse_mark = COLLAPSE_MARK if any(cell.collapsed for cell in cells) else ""
    return collapse_mark + (WARNING_MARK if any(cell.warnings for cell in cells) else "")


def _get_host_name(row: Row) -> str:
    """Return the display name of the method of `row` without its layer."""
    return row.entry.description.model_copy(update={"layer": None}).label


def _find_host(row: Row, rows: list[Row]) -> Row | None:
    """Return the unique row of the same method without the layer. Of several, select the one with equal settings."""
    if not row.entry.description.layer:
        return None
    hosts = [
        other
        for other in rows
        if (other.entry.description.label, other.track) == (_get_host_name(row), row.track)
        if other.is_from_reference_board == row.is_from_reference_board
        if any(a and b for a, b in zip(other.cells, row.cells, strict=True))
    ]
    if len(hosts) > 1:
        hosts = [
            host
            for host in hosts
            if not find_differing_settings(host.entry.runs, row.entry.runs)
            if all(value in (None, row.varied.get(name, value)) for name, value in host.varied.items())
        ]
    return hosts[0] if len(hosts) == 1 else None
