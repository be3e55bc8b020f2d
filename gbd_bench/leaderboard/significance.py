"""Test the rows of a ranking table against a baseline, with Holm's correction for multiple comparisons."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gbd_bench.leaderboard.entry import Entry
from gbd_bench.leaderboard.intervals import Coverage, Estimate, compute_estimates
from gbd_bench.leaderboard.rankings import RankingTable

SIGNIFICANCE_LEVEL = 0.05


class Hypothesis(NamedTuple):
    """The null hypothesis that `entry` and the baseline have the same `metric` on a split."""

    entry: Entry
    split_identity: str
    metric: str


class PValue(NamedTuple):
    raw: float
    adjusted: float
    covers: Coverage


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    """Return Holm's step-down adjusted `p_values`, in the same order."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def compute_p_values(table: RankingTable, baseline: Entry, metrics: Sequence[str]) -> dict[Hypothesis, PValue]:
    """Test each other row against `baseline` in `metrics`, on each split that both cover. All tests form one family.

    Means over splits, the rows of `known_only` and metrics without an interval are not tested.
    """
    estimates: dict[Hypothesis, Estimate] = {}
    for row in table.rows:
        if row.entry is baseline or row.is_known_only:
            continue
        for column, cell in zip(table.columns, row.cells, strict=True):
            if not (cell and column.split and cell.split_identity in baseline.run_indices_by_split):
                continue
            baseline_runs, runs = (entry.get_summaries(cell.split_identity) for entry in (baseline, row.entry))
            for metric, estimate in compute_estimates(runs, baseline_runs, metrics=metrics).items():
                estimates[Hypothesis(row.entry, cell.split_identity, metric)] = estimate
    adjusted = adjust_holm([estimate.p_value for estimate in estimates.values()])
    return {
        hypothesis: PValue(estimate.p_value, value, estimate.covers)
        for (hypothesis, estimate), value in zip(estimates.items(), adjusted, strict=True)
    }
