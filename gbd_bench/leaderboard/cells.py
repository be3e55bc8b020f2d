"""Define `Cell`, the metrics and costs of an entry's runs, aggregated over seeds and over splits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import fmean, stdev

import numpy as np

from gbd_bench.leaderboard.submission import Run, list_warnings
from gbd_bench.runs.result import COST
from gbd_bench.scoring.metrics import LOWER_IS_BETTER, METRICS
from gbd_bench.scoring.score import Score
from gbd_bench.scoring.truth import GroundTruth

type Scores = Mapping[str, float | None]


def get_metric_titles() -> dict[str, str]:
    """Return the title of every key of `Cell.mean`: the metrics, then the costs."""
    return METRICS | COST


def get_metric_direction(metric: str) -> int:
    """Return 1 if a higher value of `metric` is better, -1 if a lower value is better, and 0 if neither is."""
    if metric == "class_count":
        return 0
    return -1 if metric in LOWER_IS_BETTER or metric in COST else 1


@dataclass(frozen=True)
class Cell:
    """The mean and the sample standard deviation over seeds of each metric and cost. None means that a run lacks it.

    Attributes:
        constant_scores: The metrics of the constant predictor on the same splits.
        margin: The half-width of each metric's 95% interval, if it was computed.
        collapsed: Whether any of the runs collapsed.
        split_identity: The identity of the split, or "" for a mean over splits.
        warnings: The distinct warnings of the runs, other than a collapse.
    """

    mean: Scores
    std: Scores
    seed_scores: Mapping[int, Scores]
    seed_count: int
    constant_scores: Scores
    margin: Mapping[str, float]
    collapsed: bool
    split_identity: str = ""
    warnings: Sequence[str] = ()

    @classmethod
    def from_runs(cls, runs: Sequence[Run], truth: GroundTruth, margin: Mapping[str, float] | None = None) -> Cell:
        """Return the cell of one entry's `runs` on the split of `truth`."""
        scores = {
            run.seed: run.scores | (run.provenance.model_dump(include=set(COST)) if run.provenance else {})
            for run in runs
        }
        samples, collapsed = list(scores.values()), any(run.collapse for run in runs)
        mean, std, constant_scores = _average_scores(samples), _compute_stds(samples), score_constant(truth).scalars
        warnings = list_warnings(runs)
        return cls(mean, std, scores, len(scores), constant_scores, margin or {}, collapsed, truth.identity, warnings)

    @property
    def constant_accuracy(self) -> float:
        """The constant predictor's All."""
        return self.constant_scores["all"] or 0.0


@lru_cache(maxsize=32)
def score_constant(truth: GroundTruth) -> Score:
    """Score the predictor that assigns every image to one cluster."""
    test_predictions = np.zeros(len(truth.test_ids), int) if truth.test_ids else None
    return Score(truth, np.zeros(len(truth.ids), int), test_predictions=test_predictions)


def compute_recalls(hits: Sequence[np.ndarray], truth: GroundTruth) -> np.ndarray:
    """Return the recalls [runs, C] in percent, from each run's number of correct images per class."""
    return 100 * np.array(hits) / np.maximum(truth.class_sizes, 1)


def average_cells(optional_cells: Sequence[Cell | None]) -> Cell | None:
    """Return the mean cell, or None if any is missing. It has a standard deviation only if all have the same seeds."""
    cells = [cell for cell in optional_cells if cell]
    if len(cells) < len(optional_cells):
        return None
    if len(cells) == 1:
        return cells[0]
    seeds = cells[0].seed_scores.keys() if len({frozenset(cell.seed_scores) for cell in cells}) == 1 else ()
    seed_scores = {seed: _average_scores([cell.seed_scores[seed] for cell in cells]) for seed in seeds}
    return Cell(
        mean=_average_scores([cell.mean for cell in cells]),
        std=_compute_stds(list(seed_scores.values())),
        seed_scores=seed_scores,
        seed_count=min(cell.seed_count for cell in cells),
        constant_scores=_average_scores([cell.constant_scores for cell in cells]),
        # Splits share images. The mean of the margins is an upper bound for any correlation between their errors.
        margin={metric: value for metric, value in _average_scores([cell.margin for cell in cells]).items() if value},
        collapsed=any(cell.collapsed for cell in cells),
        warnings=list(dict.fromkeys(warning for cell in cells for warning in cell.warnings)),
    )


def _collect_samples(runs: Sequence[Scores]) -> dict[str, list[float]]:
    """Return the values of each metric in `runs`. The list is empty if any run lacks the metric."""
    samples = {key: [value for run in runs if (value := run.get(key)) is not None] for key in get_metric_titles()}
    return {key: values if len(values) == len(runs) else [] for key, values in samples.items()}


def _average_scores(runs: Sequence[Scores]) -> dict[str, float | None]:
    return {metric: fmean(values) if values else None for metric, values in _collect_samples(runs).items()}


def _compute_stds(runs: Sequence[Scores]) -> dict[str, float | None]:
    return {metric: stdev(values) if len(values) > 1 else None for metric, values in _collect_samples(runs).items()}
