"""Arrange entries in ranking tables, with means and ranks per suite and separate ranks per track."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from gbd_bench.datasets.registry import get_dataset, list_benchmark_names
from gbd_bench.leaderboard.board import Board, verify
from gbd_bench.leaderboard.cells import Cell, average_cells, get_metric_direction
from gbd_bench.leaderboard.entry import Entry
from gbd_bench.leaderboard.gather import gather_entries
from gbd_bench.leaderboard.intervals import compute_margins
from gbd_bench.leaderboard.names import (
    append_values,
    find_varied_parameters,
    format_value,
    format_values,
    get_varied_values,
    make_sort_key,
)
from gbd_bench.runs.spec import Track
from gbd_bench.splits.catalogue import AUTHORS_SUFFIX
from gbd_bench.splits.split import Split
from gbd_bench.splits.suite import LOCAL_SPLITS_DIRECTORY, Suite, load_suites

SETTING_TITLES = {"longtail": "Long tail", "normal": "Normal to abnormal", "taxonomy": "Within taxonomy"}
MEAN_TITLE = "Mean"
CHART_RESAMPLE_COUNT = 400  # Precise enough for an error bar.


class Column(NamedTuple):
    """The column of one split, or of a mean if `split` is empty.

    Attributes:
        key: Identifies the column in a URL.
        parameters: In a study, the name and the formatted value of each varied split parameter.
    """

    key: str
    title: str
    split: str = ""
    parameters: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, eq=False)
class Row:
    """An entry on one track.

    Attributes:
        label: The display name and the varied values. It is unique within the track.
        cells: One item per column.
        is_from_reference_board: Whether the entry was added to the user's own.
    """

    entry: Entry
    label: str
    track: Track
    cells: list[Cell | None]
    is_from_reference_board: bool = False

    @property
    def display_name(self) -> str:
        return _format_display_name(self.entry, self.is_from_reference_board)

    @property
    def sort_key(self) -> tuple[Any, ...]:
        """Orders rows by track, display name and varied values, regardless of their scores."""
        return self.track, self.is_from_reference_board, self.display_name, make_sort_key(self.varied), self.label

    @property
    def varied(self) -> dict[str, Any]:
        """The value of each setting or option that differs among the entries of this method."""
        return get_varied_values(self.entry)

    @property
    def is_known_only(self) -> bool:
        """Whether this is the method `known_only`, which is shown beside the constant predictor and is not ranked."""
        return self.entry.description.is_known_only

    @property
    def is_grid_point(self) -> bool:
        """Whether this is one of several grid points that were all scored on hidden labels."""
        return self.entry.description.selection == "grid"

    @property
    def has_single_seed(self) -> bool:
        return any(cell.seed_count == 1 for cell in self.cells if cell)

    def get_score(self, column_index: int, metric: str = "all") -> float:
        """Return the mean of `metric` in a column, negated if lower is better. It is -inf if missing or collapsed."""
        cell = self.cells[column_index]
        score = cell.mean[metric] if cell and not cell.collapsed else None
        return -math.inf if score is None else score * get_metric_direction(metric)


@dataclass(frozen=True)
class RankingTable:
    """The results on a suite or, if `suite` is None, on one dataset's other splits. No column is empty.

    Attributes:
        rows: All rows, including those of `known_only`.
        rank_metric: The metric that determines the order and the ranks.
    """

    suite: str | None
    key: str
    title: str
    columns: list[Column]
    rows: list[Row]
    rank_metric: str = "all"

    @property
    def default_column_index(self) -> int:
        """The column to sort by: the mean if at least half of the methods have one, or else the most complete."""
        rows = [row for row in self.rows if not row.track.no_images and not row.is_known_only] or self.rows
        cell_counts = [sum(row.cells[index] is not None for row in rows) for index in range(len(self.columns))]
        if self.columns[-1].title == MEAN_TITLE and 2 * cell_counts[-1] >= len(rows):
            return len(cell_counts) - 1
        return cell_counts.index(max(cell_counts))

    @property
    def is_study(self) -> bool:
        """Whether the columns are splits that differ in their parameters, such as `rho`."""
        return any(column.parameters for column in self.columns)

    def select_rows(self, predicate: Callable[[Row], bool]) -> RankingTable:
        """Return a table of the rows that satisfy `predicate`, without the columns that become empty."""
        rows = list(filter(predicate, self.rows))
        indices = [index for index in range(len(self.columns)) if any(row.cells[index] for row in rows)]
        rows = [replace(row, cells=[row.cells[index] for index in indices]) for row in rows]
        return replace(self, columns=[self.columns[index] for index in indices], rows=rows)

    def restrict_to_column(self, column_index: int) -> RankingTable:
        """Return a table of the rows that have a cell in this column. Its other columns are empty."""
        rows = [
            replace(row, cells=[cell if index == column_index else None for index, cell in enumerate(row.cells)])
            for row in self.rows
            if row.cells[column_index]
        ]
        return replace(self, rows=rows)

    def get_heading(self, column_index: int) -> str:
        """Return the heading of a table that shows only this column."""
        if self.is_study:
            return f"{self.title}, {self.columns[column_index].title}"
        split = self.columns[column_index].split
        return (split or f"{self.title}, mean") if self.suite else _format_custom_title(split)

    def group_by_track(self, column_index: int | None = None) -> dict[Track, list[Row]]:
        """Return each track's rows except `known_only`, best first in a column. The other columns break ties."""
        order = [self.default_column_index if column_index is None else column_index, *range(len(self.columns))[::-1]]

        def get_sort_key(row: Row) -> tuple[object, ...]:
            return row.track, [(-row.get_score(i, self.rank_metric), row.cells[i] is None) for i in order], row.label

        tracks: dict[Track, list[Row]] = {}
        for row in sorted((row for row in self.rows if not row.is_known_only), key=get_sort_key):
            tracks.setdefault(row.track, []).append(row)
        return tracks

    def get_rank(self, row: Row, column_index: int, metric: str | None = None) -> int | None:
        """Return the rank of `row` within its track in a column, by `metric` or else `rank_metric`.

        Equal scores share a rank. A missing cell, a collapsed cell and `known_only` have none and affect no other.
        """
        metric = metric or self.rank_metric
        score = row.get_score(column_index, metric)
        if row.is_known_only or score == -math.inf or not get_metric_direction(metric):
            return None
        return 1 + sum(other.get_score(column_index, metric) > score + 1e-9 for other in self.get_competitors(row))

    def get_competitors(self, row: Row) -> list[Row]:
        """Return the other rows that are ranked together with `row`."""
        return [other for other in self.rows if other.track == row.track and other != row and not other.is_known_only]

    def get_known_only_rows(self, authors: bool) -> list[Row]:
        """Return the rows of `known_only`, one per track, under the authors' partition or else the protocol's."""
        rows = [row for row in self.rows if row.is_known_only and row.track.authors == authors]
        return sorted(rows, key=lambda row: (row.track, row.label))

    def get_constant_accuracies(self, authors: bool) -> list[float | None]:
        """Return the constant predictor's All per column, under the authors' partition or else the protocol's."""
        columns = zip(*(row.cells for row in self.rows if row.track.authors == authors), strict=True)
        return [next((cell.constant_accuracy for cell in cells if cell), None) for cells in columns]


class _SplitResult(NamedTuple):
    """An entry's runs on one split. `name` differs between versions of a split."""

    entry: Entry
    name: str
    split: Split
    is_frozen: bool
    is_authors_partition: bool
    epoch_count: int
    cell: Cell
    is_from_reference_board: bool


def load_tables(directories: Sequence[str | Path], with_intervals: bool = False) -> list[RankingTable]:
    """Return the tables of one leaderboard, re-scored, or of run directories, from their recorded scores."""
    return build_tables(*load_entries(directories), with_intervals)


def load_entries(directories: Sequence[str | Path]) -> tuple[list[Entry], Path]:
    """Return the entries of one leaderboard or of run directories, and the directory of their custom suites."""
    board = Board(directories[0])
    if len(directories) == 1 and (board.submissions_directory.is_dir() or not board.directory.exists()):
        return verify(board.directory), board.splits_directory
    return gather_entries(directories), LOCAL_SPLITS_DIRECTORY


def build_tables(
    entries: Sequence[Entry],
    suites_directory: Path,
    with_intervals: bool = False,
    reference_entries: Sequence[Entry] = (),
    with_studies: bool = False,
) -> list[RankingTable]:
    """Return the tables of each suite that has results, then one table per dataset with splits in no suite.

    Args:
        reference_entries: Entries to add on the splits that `entries` cover.
        with_studies: Whether splits of one dataset and setting that differ in their parameters get one table, which
            includes a frozen split among them. A suite with no other results then has no table.
    """
    results = list(_summarise_splits(entries, reference_entries, with_intervals))
    builtin_suites = load_suites()
    suites = [
        (suite, [result for result in results if _is_in_suite(result, suite, suite.name in builtin_suites)])
        for suite in load_suites(suites_directory).values()
    ]
    ranked_ids = {id(result) for _, suite_results in suites for result in suite_results}
    studies = list(_find_studies(results, ranked_ids)) if with_studies else []
    study_ids = {id(result) for study in studies for result in study}
    tables: list[RankingTable] = []
    for suite, suite_results in suites:
        if any(id(result) not in study_ids for result in suite_results):
            tables += _build_suite_tables(suite, suite_results)
    tables += map(_build_study_table, studies)
    other_results = [result for result in results if id(result) not in ranked_ids and id(result) not in study_ids]
    for dataset in sorted({result.name.partition("/")[0] for result in other_results}):
        dataset_results = [result for result in other_results if result.name.startswith(f"{dataset}/")]
        columns = {_make_setting_column(name): [[name]] for name in sorted({result.name for result in dataset_results})}
        tables.append(_build_table(None, dataset, _format_custom_title(dataset), columns, dataset_results))
    return [table for table in tables if table.rows]


def _is_in_suite(result: _SplitResult, suite: Suite, is_builtin: bool) -> bool:
    if result.is_frozen and result.name in suite.splits:
        return True
    return not is_builtin and suite.splits.get(result.name) == result.split.fingerprint


def _find_studies(results: list[_SplitResult], ranked_ids: set[int]) -> Iterator[list[_SplitResult]]:
    """Yield the results of each dataset and setting whose splits differ in parameters, unless all are in suites."""
    groups: dict[tuple[str, str], list[_SplitResult]] = defaultdict(list)
    for result in results:
        if not result.is_authors_partition:
            groups[result.name.partition("/")[0], result.split.setting].append(result)
    for _, group in sorted(groups.items()):
        splits = list({result.cell.split_identity: result.split for result in group}.values())
        if len({result.name for result in group}) < len(splits) or all(id(result) in ranked_ids for result in group):
            continue
        if 1 < len({repr(values) for values in find_varied_parameters(splits)}) == len(splits):
            yield group


def _build_study_table(results: list[_SplitResult]) -> RankingTable:
    """Build a table with one column per split, in ascending order of the varied parameters."""
    splits = {result.name: result.split for result in results}
    parameters = dict(zip(splits, find_varied_parameters(list(splits.values())), strict=True))
    columns = {}
    for name in sorted(splits, key=lambda name: make_sort_key(parameters[name])):
        texts = tuple((key, format_value(value)) for key, value in parameters[name].items())
        columns[Column(name.partition("/")[2], format_values(parameters[name]), name, texts)] = [[name]]
    title = f"{results[0].name.partition('/')[0]}/{results[0].split.setting}"
    return _build_table(None, title.replace("/", "-"), title, columns, results)


def _format_custom_title(name: str) -> str:
    """Return the title of a dataset or split in no suite. Mark a benchmark's, whose name may be a frozen split's."""
    return f"{name} (not frozen)" if name.partition("/")[0] in list_benchmark_names() else name


def _summarise_splits(
    entries: Sequence[Entry], reference_entries: Sequence[Entry], with_intervals: bool
) -> Iterator[_SplitResult]:
    versions = {(run.split, entry.truths[i].identity) for entry in entries for i, run in enumerate(entry.runs)}
    version_counts = Counter(name for name, _ in versions)
    identities = {identity for _, identity in versions}
    for entry in [*entries, *reference_entries]:
        for identity, indices in entry.run_indices_by_split.items():
            if identity not in identities:
                continue
            run, truth = entry.runs[indices[0]], entry.truths[indices[0]]
            is_authors = run.frozen and run.split.endswith(AUTHORS_SUFFIX)
            name = run.split.removesuffix(AUTHORS_SUFFIX) if is_authors else run.split
            if not run.frozen and version_counts[name] > 1:  # The data changed between runs.
                name = name.replace("/", f" ({identity[:6]})/", 1)
            margin = compute_margins(entry.get_summaries(identity), (), CHART_RESAMPLE_COUNT) if with_intervals else {}
            cell = Cell.from_runs([entry.runs[index] for index in indices], truth, margin)
            epoch_count = run.provenance.epochs if run.provenance else 0
            is_reference = entry in reference_entries
            yield _SplitResult(entry, name, truth.split, run.frozen, is_authors, epoch_count, cell, is_reference)


def _build_suite_tables(suite: Suite, results: list[_SplitResult]) -> Iterator[RankingTable]:
    """Yield an overall table and one per setting. A suite of one dataset has only the overall table."""
    mean_column = Column("mean", MEAN_TITLE)
    splits_by_setting: dict[str, list[str]] = defaultdict(list)
    for name in suite.splits:
        splits_by_setting[name.partition("/")[2]].append(name)
    groups = list(splits_by_setting.values())
    overall_mean = {mean_column: groups} if len(groups) > 1 else {}
    if len(suite.datasets) == 1:
        columns = {_make_setting_column(names[0]): [names] for names in groups}
        yield _build_table(suite, suite.name, suite.title, columns | overall_mean, results)
        return
    if overall_mean:
        columns = {_make_setting_column(names[0])._replace(split=""): [names] for names in groups}
        yield _build_table(suite, suite.name, suite.title, columns | overall_mean, results)
    for setting, names in splits_by_setting.items():
        columns = {_make_dataset_column(name): [[name]] for name in names}
        if len(names) > 1:
            columns[mean_column] = [names]
        title = f"{suite.name}: {SETTING_TITLES.get(setting, setting)}"
        yield _build_table(suite, f"{suite.name}-{setting}", title, columns, results)


def _make_setting_column(split: str) -> Column:
    setting = split.partition("/")[2]
    return Column(setting, SETTING_TITLES.get(setting, setting), split)


def _make_dataset_column(split: str) -> Column:
    dataset = split.partition("/")[0]
    return Column(dataset, get_dataset(dataset).title if dataset in list_benchmark_names() else dataset, split)


def _build_table(
    suite: Suite | None, key: str, title: str, columns: dict[Column, list[list[str]]], results: list[_SplitResult]
) -> RankingTable:
    """Build a table. `columns` maps each column to groups of split names, and its value is the mean of group means."""
    split_cells: dict[tuple[Entry, Track], dict[str, Cell]] = defaultdict(dict)
    for result in results:
        options = suite.options if suite else {}
        track = result.entry.description.get_track(options, result.epoch_count, result.is_authors_partition)
        split_cells[result.entry, track][result.name] = result.cell

    def compute_cell(cells: dict[str, Cell], groups: list[list[str]]) -> Cell | None:
        return average_cells([average_cells([cells.get(name) for name in group]) for group in groups])

    columns = {
        column: groups
        for column, groups in columns.items()
        if any(compute_cell(cells, groups) for cells in split_cells.values())
    }
    reference_entries = {result.entry for result in results if result.is_from_reference_board}
    labels = {
        entry: append_values(_format_display_name(entry, entry in reference_entries), get_varied_values(entry))
        for entry, _ in split_cells
    }
    label_counts = Counter((labels[entry], track) for entry, track in split_cells)
    rows = []
    for (entry, track), cells in split_cells.items():
        if any(row_cells := [compute_cell(cells, groups) for groups in columns.values()]):
            label = f"{labels[entry]} ({entry.name})" if label_counts[labels[entry], track] > 1 else labels[entry]
            rows.append(Row(entry, label, track, row_cells, entry in reference_entries))
    return RankingTable(suite.name if suite else None, key, title, list(columns), rows)


def _format_display_name(entry: Entry, is_from_reference_board: bool) -> str:
    return f"{entry.description.label} (reference)" if is_from_reference_board else entry.description.label
