"""Plot a sweep: its methods side by side, and its metrics against an axis. Each figure contains its legend."""

import math
import textwrap
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator, NullLocator
from matplotlib.transforms import offset_copy

from gbd_bench.leaderboard.cells import Cell, get_metric_titles
from gbd_bench.leaderboard.formatting import CONSTANT_LABEL
from gbd_bench.leaderboard.intervals import Estimate
from gbd_bench.leaderboard.names import format_value
from gbd_bench.leaderboard.rankings import RankingTable, Row
from gbd_bench.reports.figures import KNOWN_COLOUR, NOVEL_COLOUR, create_panel_grid
from gbd_bench.reports.sweep_axes import Line
from gbd_bench.scoring.metrics import CLASS_COUNT_METRICS, METRICS

_REFERENCE_COLOUR, _COLLAPSE_COLOUR = "grey", "#d62728"
# Red and grey are reserved for collapsed runs and for the references.
_LINE_COLOURS = [colormaps["tab10"](index) for index in (0, 1, 2, 4, 5, 6, 8, 9)]
_LINE_MARKERS = "os^Dv<>"  # Their count is coprime to that of the colours.
_MAX_COLUMNS = 5
_LABEL_WIDTH = 44  # In characters. A longer row label is wrapped.
_MIN_LOG_RANGE = 50  # The ratio of an axis's extreme values from which its scale is logarithmic.

type Legend = dict[str, Line2D]


class _CellPlotter:
    """Draws the means and intervals of one figure's `cells`, and explains their marks.

    One seed gives an interval over images only, which is narrower than one that also covers seeds. It is therefore
    drawn only if no cell has several seeds.
    """

    def __init__(self, cells: Iterable[Cell], is_horizontal: bool) -> None:
        self.cells, self.is_horizontal = list(cells), is_horizontal
        self.has_several_seeds = any(cell.seed_count > 1 for cell in self.cells)
        self.has_seed_only_interval = False

    def draw_cell(self, axes: Axes, cell: Cell, metric: str, position: float, **style: Any) -> None:
        """Draw the mean of `metric` at `position` on the other axis. `style` has at least `color` and `marker`."""
        if (mean := cell.mean[metric]) is None:
            return
        x, y = (mean, position) if self.is_horizontal else (position, mean)
        if margin := self._get_margin(cell, metric):
            ends = [max(mean - margin, 0), min(mean + margin, 100 if _is_percentage(metric) else math.inf)]
            coordinates = (ends, [y, y]) if self.is_horizontal else ([x, x], ends)
            axes.plot(*coordinates, **style)[0].set(marker="", linewidth=1.2)
        axes.plot(x, y, markersize=5, markerfacecolor="none" if cell.seed_count == 1 else style["color"], **style)
        if cell.collapsed:
            axes.plot(x, y, **style)[0].set(marker="x", color=_COLLAPSE_COLOUR, markersize=9, zorder=3)

    def add_legend(self, figure: Figure, series: Legend) -> None:
        """Put the legend of `series` and of the marks that were drawn below the panels."""
        marks: Legend = {}
        bar = Line2D([], [], color=_REFERENCE_COLOUR, marker="_" if self.is_horizontal else "|", ms=12, mew=1.2, ls="")
        if self.has_several_seeds:
            exception = "\n(seeds only for AUROC, AUPR, FPR95, counts and costs)" if self.has_seed_only_interval else ""
            marks[f"95% interval over seeds and images{exception}"] = bar
        if any(cell.seed_count == 1 for cell in self.cells):
            interval = "no interval, as its variance is unknown"
            label = f"One seed (†): {interval if self.has_several_seeds else '95% interval over images only'}"
            marks[label] = Line2D([], [], color=_REFERENCE_COLOUR, marker="o", mfc="none", ls="")
        if any(cell.collapsed for cell in self.cells):
            marks["Collapsed: do not rely on it"] = Line2D([], [], color=_COLLAPSE_COLOUR, marker="x", ms=9, ls="")
        legend = series | marks
        column_inches = 0.8 + 0.065 * max(len(line) for label in legend for line in label.splitlines())
        figure.legend(
            legend.values(),
            legend.keys(),
            ncols=max(1, int(figure.get_figwidth() / column_inches)),
            loc="upper left",
            bbox_to_anchor=(0, 0),
            borderaxespad=0,
            frameon=False,
            fontsize=9,
        )

    def _get_margin(self, cell: Cell, metric: str) -> float | None:
        if cell.seed_count == 1 and self.has_several_seeds:
            return None
        if metric in cell.margin or not (std := cell.std[metric]):
            return cell.margin.get(metric)
        self.has_seed_only_interval = True
        return Estimate(0, std / math.sqrt(cell.seed_count), cell.seed_count - 1, "seeds").margin


def plot_methods(splits: Sequence[tuple[RankingTable, int]], metrics: Sequence[str], has_titles: bool = True) -> Figure:
    """For each (table, column index), plot one panel per metric with a row for each method and each reference."""
    rankings = [_list_rows(table, index) for table, index in splits]
    labels = [[_format_row_label(row, cell, rows[0][0]) for row, cell in rows] + [CONSTANT_LABEL] for rows in rankings]
    sections = [
        (table.get_heading(index) if has_titles else "", len(names) * (0.1 + 0.15 * max(map(_count_lines, names))))
        for (table, index), names in zip(splits, labels, strict=True)
    ]
    figure, panel_groups = create_panel_grid(sections, len(metrics), _MAX_COLUMNS, 1.55, (0.25, 0.4))
    plotter = _CellPlotter((cell for rows in rankings for _, cell in rows), is_horizontal=True)
    for panels, rows, names in zip(panel_groups, rankings, labels, strict=True):
        for axes, metric in zip(panels, metrics, strict=True):
            for y, (row, cell) in enumerate(rows):
                plotter.draw_cell(axes, cell, metric, y, color=_get_row_colour(row), marker="o")
            if (constant := rows[0][1].constant_scores.get(metric)) is not None:
                axes.plot(constant, len(rows), color=_REFERENCE_COLOUR, marker="s", markersize=4)
            reference_start = sum(not row.is_known_only for row, _ in rows) - 0.5
            axes.axhspan(reference_start, len(rows) + 0.5, color=_REFERENCE_COLOUR, alpha=0.1, linewidth=0)
            axes.set_yticks(range(len(names)), names if axes.get_position().x0 == 0 else [])
            axes.set_ylim(len(rows) + 0.5, -0.5)
            axes.spines[:].set_visible(False)
            axes.tick_params(length=0)
            _format_metric_axis(axes, metric, axes.xaxis)
            if _is_percentage(metric):
                axes.set(xlim=(-4, 104), xticks=[0, 25, 50, 75, 100])
    legend: Legend = {}
    if any(row.entry.description.layer for rows in rankings for row, _ in rows):
        legend["With a layer such as SCAN"] = Line2D([], [], color=NOVEL_COLOUR, marker="o", ls="")
    if any(row.track != rows[0][0].track for rows in rankings for row, _ in rows):
        legend["* Under other conditions than the first row"] = Line2D([], [], ls="")
    plotter.add_legend(figure, legend)
    return figure


def plot_axis(axis: str, panels: dict[str, list[Line]], metrics: Sequence[str]) -> Figure:
    """For each of `panels`, plot each metric against `axis` with one line per method."""
    lines = list(chain(*panels.values()))
    values = {format_value(value): value for line in lines for value, _ in line.points if value is not None}
    positions, is_numeric = _compute_positions(values)
    is_log = is_numeric and len(values) > 2 and 0 < _MIN_LOG_RANGE * min(values.values()) <= max(values.values())
    tick_labels = [textwrap.fill(text, _LABEL_WIDTH) for text in positions]
    is_rotated = len(positions) * (max(map(len, tick_labels)) + 1) > 22
    label_inches = 0.055 * min(max(map(len, tick_labels)), _LABEL_WIDTH) if is_rotated else 0
    sections = [(title, 1.7) for title in panels]
    figure, panel_groups = create_panel_grid(sections, len(metrics), _MAX_COLUMNS, 1.7, (0.5, 0.6 + label_inches))
    plotter = _CellPlotter((cell for line in lines for _, cell in line.points), is_horizontal=False)
    styles = _assign_line_styles(lines)
    legend = _build_line_legend(lines, styles)
    for axes_group, panel_lines in zip(panel_groups, panels.values(), strict=True):
        for axes, metric in zip(axes_group, metrics, strict=True):
            axes.set_xscale("log" if is_log else "linear")
            for index, line in enumerate(panel_lines):
                # Shift each line by up to 5 points, so that the intervals do not cover each other.
                shift = (index - (len(panel_lines) - 1) / 2) * min(2.5, 10 / len(panel_lines))
                transform = offset_copy(axes.transData, figure, x=shift, units="points")
                _draw_line(axes, plotter, line, metric, positions, styles[line.label] | {"transform": transform})
            if _draw_constant(axes, panel_lines, metric, positions):
                legend[CONSTANT_LABEL] = Line2D([], [], color=_REFERENCE_COLOUR, linestyle=":")
            for artist in axes.lines:  # Matplotlib's autoscaling ignores a line with a shifted transform.
                axes.update_datalim(artist.get_xydata())
            axes.set_xticks(list(positions.values()), tick_labels)
            axes.tick_params("x", labelrotation=45 if is_rotated else 0, labelrotation_mode="xtick")
            axes.xaxis.set_minor_locator(NullLocator())
            axes.set_xlabel(axis, size=9)
            axes.margins(x=0.1, y=0.08)
            _format_metric_axis(axes, metric, axes.yaxis)
    plotter.add_legend(figure, legend)
    return figure


def _list_rows(table: RankingTable, column_index: int) -> list[tuple[Row, Cell]]:
    """Return the rows that have a cell in the column, in order of rank. Those of `known_only` are last."""
    rows = [*chain(*table.group_by_track(column_index).values()), *(row for row in table.rows if row.is_known_only)]
    return [(row, cell) for row in rows if (cell := row.cells[column_index])]


def _format_row_label(row: Row, cell: Cell, first_row: Row) -> str:
    marks = {" *": row.track != first_row.track, " †": cell.seed_count == 1, " (collapsed)": cell.collapsed}
    marks[" (has a warning)"] = bool(cell.warnings)
    label = textwrap.fill(row.label, _LABEL_WIDTH, break_on_hyphens=False)
    return label + "".join(mark for mark, applies in marks.items() if applies)


def _count_lines(text: str) -> int:
    return text.count("\n") + 1


def _get_row_colour(row: Row) -> str:
    return _REFERENCE_COLOUR if row.is_known_only else NOVEL_COLOUR if row.entry.description.layer else KNOWN_COLOUR


def _is_percentage(metric: str) -> bool:
    return metric in METRICS and metric not in CLASS_COUNT_METRICS


def _format_metric_axis(axes: Axes, metric: str, value_axis: Axis) -> None:
    axes.set_title(get_metric_titles()[metric] + (" (%)" if _is_percentage(metric) else ""), size=10)
    axes.tick_params(labelsize=9)
    value_axis.set_major_locator(
        MaxNLocator(5, integer=not metric.endswith("seconds"), min_n_ticks=1, steps=[1, 2, 5, 10])
    )
    if metric in ("parameters", "peak_memory_bytes"):
        value_axis.set_major_formatter(EngFormatter("B" if metric == "peak_memory_bytes" else "", sep=""))


def _compute_positions(values: dict[str, Any]) -> tuple[dict[str, float], bool]:
    """Return the position of each of `values` by its text, in ascending order, and whether all are numbers."""
    numbers = {text: value for text, value in values.items() if type(value) in (int, float)}
    texts = sorted(numbers, key=numbers.__getitem__) + sorted(values.keys() - numbers.keys())
    is_numeric = len(numbers) == len(values)
    return {text: numbers[text] if is_numeric else index for index, text in enumerate(texts)}, is_numeric


def _assign_line_styles(lines: Sequence[Line]) -> dict[str, dict[str, Any]]:
    """Return each label's style, which is the same in all panels. `known_only` is last, beside the constant."""
    known_only_flags = {line.label: line.is_known_only for line in lines}
    return {
        label: {
            "color": _REFERENCE_COLOUR if known_only_flags[label] else _LINE_COLOURS[index % len(_LINE_COLOURS)],
            "marker": _LINE_MARKERS[index % len(_LINE_MARKERS)],
        }
        for index, label in enumerate(sorted(known_only_flags, key=lambda label: (known_only_flags[label], label)))
    }


def _build_line_legend(lines: Sequence[Line], styles: dict[str, dict[str, Any]]) -> Legend:
    legend = {}
    for label, style in styles.items():
        points = [point for line in lines if line.label == label for point in line.points]
        has_one_seed = all(cell.seed_count == 1 for _, cell in points)
        handle = Line2D([], [], ms=5, ls="--" if points[0][0] is None else "-", **style)
        handle.set_fillstyle("none" if has_one_seed else "full")
        legend[f"{label} †" if has_one_seed else label] = handle
    return legend


def _locate_points(line: Line, positions: dict[str, float]) -> list[tuple[float, Cell]]:
    """Return (position, cell) in ascending order. A method to which the axis does not apply spans all positions."""
    points = [
        (position, cell)
        for value, cell in line.points
        for position in (positions.values() if value is None else [positions[format_value(value)]])
    ]
    return sorted(points, key=lambda point: point[0])


def _draw_line(
    axes: Axes, plotter: _CellPlotter, line: Line, metric: str, positions: dict[str, float], style: dict[str, Any]
) -> None:
    points = [(position, cell) for position, cell in _locate_points(line, positions) if cell.mean[metric] is not None]
    is_independent = line.points[0][0] is None  # It ran once, so it has one marker on a dashed line.
    x, y = [position for position, _ in points], np.array([cell.mean[metric] for _, cell in points])
    axes.plot(x, y, **style)[0].set(marker="", linewidth=1.3, linestyle="--" if is_independent else "-")
    for position, cell in points[:1] if is_independent else points:
        plotter.draw_cell(axes, cell, metric, position, **style)


def _draw_constant(axes: Axes, lines: Sequence[Line], metric: str, positions: dict[str, float]) -> bool:
    """Draw the constant predictor's `metric` at each position, and return whether it has that metric."""
    points = chain.from_iterable(_locate_points(line, positions) for line in lines)
    scores = {position: score for position, cell in points if (score := cell.constant_scores.get(metric)) is not None}
    axes.plot(sorted(scores), [scores[position] for position in sorted(scores)], color=_REFERENCE_COLOUR, ls=":")
    return bool(scores)
