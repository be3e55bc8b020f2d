"""Define `SweepReport`, which renders a directory of runs as one HTML page or as separate figures."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path

from matplotlib.figure import Figure

from gbd_bench.core.errors import GbdError, make_unknown_name_error
from gbd_bench.core.ownership import OutputKind
from gbd_bench.leaderboard.cells import get_metric_titles
from gbd_bench.leaderboard.formatting import ColumnGroup, RowFormatter, list_row_notes
from gbd_bench.leaderboard.rankings import RankingTable, load_tables
from gbd_bench.reports.figures import FigureBuilders, render_svg
from gbd_bench.reports.html import render_template
from gbd_bench.reports.sweep_axes import SweepAxes
from gbd_bench.reports.sweep_figures import plot_axis, plot_methods
from gbd_bench.runs.parameters import list_overridden_names
from gbd_bench.runs.result import find_runs
from gbd_bench.scoring.metrics import HEADLINE

_METHODS_FIGURE = "methods"


class SweepReport:
    """The report of the runs under `directory`, with the metrics and costs `metrics`, or else the headline."""

    page_output = OutputKind.from_page_title("a sweep's report", "Methods side by side")

    def __init__(self, directory: Path, metrics: Sequence[str] | None) -> None:
        titles = get_metric_titles()
        if unknown_keys := [key for key in metrics or () if key not in titles]:
            raise make_unknown_name_error("metric", unknown_keys[0], titles)
        self.directory, self.results = directory, find_runs([directory])
        self.metric_titles = {key: titles[key] for key in metrics or HEADLINE}
        self.axes = SweepAxes(self.results)
        for key in metrics or ():
            cells = (row.cells[index] for table, index in self._splits for row in table.rows)
            if not any(cell and cell.mean[key] is not None for cell in cells):
                hint = " It needs a split with a test_fraction." if key.startswith("test_") else ""
                raise GbdError(f"No run in {directory} has the metric {key}.{hint} Choose another --metric.")

    @property
    def default_figure(self) -> str:
        """The curve of a study of one split parameter or run option, and otherwise the methods side by side."""
        setting_names = list_overridden_names(self.results.values())
        is_study = len(self.axes.names) == 1 and self.axes.names[0].removeprefix("method.") not in setting_names
        return self.axes.names[0] if is_study else _METHODS_FIGURE

    def list_figures(self) -> FigureBuilders:
        builders: FigureBuilders = {_METHODS_FIGURE: lambda: plot_methods(self._splits, list(self.metric_titles))}
        return builders | {axis: partial(self._plot_axis, axis) for axis in self.axes.names}

    def render_page(self) -> str:
        curves = {axis: render_svg(self._plot_axis(axis)) for axis in self.axes.names}
        sections = []
        for table, index in self._splits:
            figure = plot_methods([(table, index)], list(self.metric_titles), has_titles=False)
            groups = [ColumnGroup(table.columns[index].title, index, self.metric_titles)]
            rows = list(RowFormatter(table.restrict_to_column(index), groups, index).format_rows(paper_layout=True))
            sections.append((table.get_heading(index), render_svg(figure), rows, list_row_notes(rows)))
        return render_template("sweep.html", curves=curves, splits=sections, metric_titles=self.metric_titles)

    @cached_property
    def _splits(self) -> list[tuple[RankingTable, int]]:
        """The table and the column index of each split."""
        tables = load_tables([self.directory], with_intervals=True)
        return [(table, index) for table in tables for index, column in enumerate(table.columns) if column.split]

    def _plot_axis(self, axis: str) -> Figure:
        return plot_axis(axis, self.axes.build_lines(axis), list(self.metric_titles))
