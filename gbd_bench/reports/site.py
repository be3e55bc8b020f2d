"""Build the leaderboard's static site, which works from a file system or from any web server."""

import tomllib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gbd_bench.core.ownership import OutputKind, remove_output, require_replaceable, write_output
from gbd_bench.datasets.registry import get_dataset
from gbd_bench.io.tables.writer import format_csv
from gbd_bench.leaderboard.board import Board, verify
from gbd_bench.leaderboard.cells import Cell, get_metric_direction, get_metric_titles
from gbd_bench.leaderboard.entry import Entry
from gbd_bench.leaderboard.formatting import format_mean
from gbd_bench.leaderboard.rankings import SETTING_TITLES, RankingTable, build_tables
from gbd_bench.leaderboard.records import build_dataframe
from gbd_bench.reports.html import render_template
from gbd_bench.runs.result import COST
from gbd_bench.scoring.metrics import CLASS_COUNT_METRICS, HEADLINE

_SITE_OUTPUTS = {  # The second alternative of each table's pattern matches an empty board.
    ".html": OutputKind.from_page_title("a page of a leaderboard", "[^<]*GBD leaderboard"),
    ".csv": OutputKind("a leaderboard's results", rb"entry,dataset,setting,partition,seeds,|\r?\n\Z"),
    ".parquet": OutputKind("a leaderboard's results", rb'PAR1.*(partition.*seeds.*balanced_sd|"columns": \[\])'),
}


@dataclass(frozen=True)
class _Metric:
    """A metric or a cost, as the templates show it. `direction` is the result of `get_metric_direction`."""

    key: str
    title: str
    direction: int

    @property
    def unit(self) -> str:
        """The unit of the chart's axis. It is empty for a count, and for a time, whose title states its unit."""
        if self.key == "peak_memory_bytes":
            return "B"
        return "" if self.key in {*COST, *CLASS_COUNT_METRICS} else "%"

    def format_value(self, value: float | None) -> str:
        return "" if value is None else format_mean(self.key, value)


def build_site(out: str | Path, folder: str | Path = "leaderboard") -> Path:
    """Verify the leaderboard in `folder`, write its site to the directory `out` and return the path of `index.html`."""
    files = {Path(out, name): content for name, content in render_site(folder).items()}
    for path in files:
        require_replaceable(path, _SITE_OUTPUTS[path.suffix])
    for path, content in files.items():
        write_output(path, content, _SITE_OUTPUTS[path.suffix])
    for path in set(Path(out).glob("entries/*.html")) - files.keys():
        remove_output(path, _SITE_OUTPUTS[".html"])  # Its entry was withdrawn.
    return Path(out, "index.html")


def render_site(board_directory: str | Path) -> dict[str, bytes]:
    """Verify a leaderboard and return its site's files by relative path, with `index.html` last."""
    board, entries = Board(board_directory), verify(board_directory)
    tables = build_tables(entries, board.splits_directory, with_intervals=True)
    results = build_dataframe(tables)
    texts = {"results.csv": format_csv(results)}
    for entry in entries:
        splits = [_summarise_split(entry, indices) for indices in entry.run_indices_by_split.values()]
        texts[f"entries/{entry.name}.html"] = render_template(
            "site/entry.html",
            root="../",
            entry=entry,
            splits=splits,
            headline=HEADLINE,
            metric_groups=_group_metrics([split["cell"] for split in splits]),
            known_only_columns=_find_known_only_cells(entry, tables),
        )
    paper = tomllib.loads(Path(__file__).with_name("reported.toml").read_text(encoding="utf-8"))
    titles = {name: get_dataset(name).title for name in paper["datasets"]}
    texts["paper.html"] = render_template("site/paper.html", root="", titles=titles, settings=SETTING_TITLES, **paper)
    # The site opens on the table with the most methods that read images.
    default_table = max(tables, key=lambda table: sum(not row.track.no_images for row in table.rows), default=None)
    has_custom_splits = any(not run.frozen for entry in entries for run in entry.runs)
    texts["index.html"] = render_template(
        "site/index.html",
        root="",
        board=board,
        entries=entries,
        tables=tables,
        default_table=default_table,
        headline=HEADLINE,
        metric_groups=_group_metrics([cell for table in tables for row in table.rows for cell in row.cells if cell]),
        has_custom_splits=has_custom_splits,
    )
    return {"results.parquet": results.to_parquet(index=False), **{name: text.encode() for name, text in texts.items()}}


def _group_metrics(cells: Sequence[Cell]) -> dict[str, list[_Metric]]:
    """Return the headline metrics, and each other metric or cost that any of `cells` has, by the title of its group."""
    groups: dict[str, list[_Metric]] = {}
    for key, title in get_metric_titles().items():
        if key in HEADLINE or any(cell.mean[key] is not None for cell in cells):
            group = "Headline" if key in HEADLINE else "Cost" if key in COST else "Other metrics"
            groups.setdefault(group, []).append(_Metric(key, title, get_metric_direction(key)))
    return groups


def _find_known_only_cells(entry: Entry, tables: Sequence[RankingTable]) -> dict[tuple[str, str], dict[str, Cell]]:
    """Return the cells of `known_only` on the splits of `entry`, by row label and encoder, then by split identity."""
    cells: dict[tuple[str, str], dict[str, Cell]] = defaultdict(dict)
    for row in (row for table in tables for row in table.rows if row.is_known_only and row.entry is not entry):
        for cell in row.cells:
            if cell and cell.split_identity in entry.run_indices_by_split:
                cells[row.label, row.track.encoder][cell.split_identity] = cell
    return cells


def _summarise_split(entry: Entry, run_indices: list[int]) -> dict[str, Any]:
    """Return an entry's runs on one split, their table cell, and each class's recall over the seeds."""
    runs, truth = [entry.runs[index] for index in run_indices], entry.truths[run_indices[0]]
    recalls = 100 * np.array([entry.scored[index].hits for index in run_indices]) / np.maximum(truth.class_sizes, 1)
    stds = recalls.std(0, ddof=1).tolist() if len(runs) > 1 else [None] * len(truth.class_names)
    names, means = list(truth.titles.values()), recalls.mean(0).tolist()
    sizes, known_mask = truth.class_sizes, truth.known_mask
    order = np.lexsort((-sizes, ~known_mask))  # Known classes first, then by descending size.
    classes = [(names[i], known_mask[i], int(sizes[i]), means[i], stds[i]) for i in order if sizes[i]]
    cell = Cell.from_runs(runs, truth)
    return {"name": runs[0].split, "runs": runs, "cell": cell, "classes": classes}
