"""Define `TableOptions`, and resolve the user's names of rows and metrics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from gbd_bench.core.errors import GbdError, format_items, make_unknown_name_error
from gbd_bench.leaderboard.cells import get_metric_direction, get_metric_titles
from gbd_bench.leaderboard.entry import Entry
from gbd_bench.leaderboard.rankings import RankingTable, Row
from gbd_bench.leaderboard.significance import Hypothesis, PValue, compute_p_values
from gbd_bench.leaderboard.variants import slugify
from gbd_bench.scoring.metrics import HEADLINE

Layout = Literal["ranked", "paper", "ablation", "classes"]
_TEST_METRICS = ("test_all", "test_old", "test_new")


@dataclass(frozen=True)
class TableOptions:
    """What the tables show. Empty `metrics` and `entries` select the defaults."""

    layout: Layout = "ranked"
    metrics: Sequence[str] = ()
    caption: str | None = None
    entries: Sequence[Entry] = ()
    baseline: Entry | None = None

    def __post_init__(self) -> None:
        if self.layout not in get_args(Layout):
            raise make_unknown_name_error("layout", self.layout, get_args(Layout))
        for metric in self.metrics:
            if metric not in get_metric_titles():
                raise make_unknown_name_error("metric", metric, get_metric_titles())

    def list_metrics(self, table: RankingTable, column_index: int) -> list[str]:
        """Return a column's metrics: `metrics`, or else the headline and, if it has a test part, the test metrics."""
        if self.metrics:
            return list(self.metrics)
        if self.layout == "classes":
            return ["balanced"]
        cells = [cell for row in table.rows if (cell := row.cells[column_index])]
        has_test_part = any(cell.constant_scores["test_all"] is not None for cell in cells)
        return [*HEADLINE, *(_TEST_METRICS if has_test_part else ())]

    def select_rows(self, tables: Sequence[RankingTable]) -> list[RankingTable]:
        """Return `tables` with only `entries` and `known_only`, ranked by a metric that they show."""
        metrics = self.metrics or (["balanced"] if self.layout == "classes" else ["all"])
        rank_metric = "all" if "all" in metrics else next(filter(get_metric_direction, metrics), metrics[0])
        return [
            replace(table.select_rows(lambda row: self._is_selected(row) or row.is_known_only), rank_metric=rank_metric)
            for table in tables
            if any(map(self._is_selected, table.rows))
        ]

    def test_rows(self, table: RankingTable) -> dict[Hypothesis, PValue]:
        """Return the p-values against `baseline` of the metrics that `table` shows."""
        if self.baseline is None:
            return {}
        metrics = {metric: None for index in range(len(table.columns)) for metric in self.list_metrics(table, index)}
        return compute_p_values(table, self.baseline, list(metrics))

    def _is_selected(self, row: Row) -> bool:
        return not self.entries or row.entry in self.entries


def resolve_rows(
    tables: Sequence[RankingTable], names: Sequence[str], baseline_name: str | None
) -> tuple[list[Entry], Entry | None]:
    """Return the entries that `names` select, in that order, and the baseline, which is added first if omitted."""
    rows = [row for table in tables for row in table.rows]
    entries = list(dict.fromkeys(entry for name in names for entry in _find_entries(rows, name)))
    if baseline_name is None:
        return entries, None
    baseline, *others = _find_entries(rows, baseline_name)
    if others:
        choices = format_items((entry.name for entry in (baseline, *others)), 30)
        raise GbdError(f"--baseline {baseline_name!r} matches {1 + len(others)} rows. Choose one of: {choices}.")
    return [baseline, *entries] if entries and baseline not in entries else entries, baseline


def _find_entries(rows: Sequence[Row], name: str) -> list[Entry]:
    """Return the entries whose row label, entry name or display name is `name`, exactly or else as a slug."""
    getters: list[Callable[[Row], str]] = [
        lambda row: row.label,
        lambda row: row.entry.name,
        lambda row: row.display_name,
    ]
    normalisers: list[Callable[[str], str]] = [str, lambda text: slugify(text).lower() or text]
    for normalise in normalisers:
        for get_name in getters:
            if matches := [row for row in rows if normalise(get_name(row)) == normalise(name)]:
                return list(dict.fromkeys(row.entry for row in sorted(matches, key=lambda row: row.sort_key)))
    raise make_unknown_name_error("row", name, {row.label for row in rows})
