"""Compute 95% confidence intervals and p-values that cover the seeds and, where possible, the images."""

import math
from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import stdtr, stdtrit

from gbd_bench.leaderboard.entry import ScoreSummary
from gbd_bench.scoring.metrics import METRICS, RESAMPLE_COUNT, SUBSETS, bootstrap_accuracies
from gbd_bench.scoring.truth import GroundTruth

_MIN_VARIANCE = 1e-20  # A smaller variance is a rounding error.

type Coverage = Literal["images and seeds", "images", "seeds"]


class Estimate(NamedTuple):
    """A mean over seeds, or a difference of two, with Student's t distribution for its error."""

    value: float
    standard_error: float
    degrees_of_freedom: float
    covers: Coverage

    @property
    def margin(self) -> float:
        """The half-width of the 95% interval."""
        return float(self.standard_error * stdtrit(self.degrees_of_freedom, 0.975))

    @property
    def p_value(self) -> float:
        """The two-sided p-value for a true value of 0. It is below 0.05 if and only if the interval excludes 0."""
        if not self.standard_error:
            return float(self.value == 0)
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.value) / self.standard_error))


def compute_estimates(
    runs: Sequence[ScoreSummary],
    baseline: Sequence[ScoreSummary] = (),
    resample_count: int = RESAMPLE_COUNT,
    metrics: Collection[str] = METRICS,
) -> dict[str, Estimate]:
    """Estimate each of `metrics` that has a valid interval: the mean of `runs`, minus that of `baseline` if given.

    The variance is that of a paired bootstrap plus that of each group's mean over seeds. Few seeds estimate their
    variance poorly, so the distribution is Student's t with the Welch-Satterthwaite degrees of freedom. A metric
    without a bootstrap has an estimate only if every group has several seeds, and their values differ.
    """
    groups = [group for group in (runs, baseline) if group]
    metrics = [metric for metric in metrics if all(metric in run.scalars for group in groups for run in group)]
    image_variances = _compute_image_variances(runs, baseline, resample_count, metrics)
    has_several_seeds = all(len(group) > 1 for group in groups)
    estimates = {}
    for metric in metrics:
        samples = [np.array([run.scalars[metric] for run in group]) for group in groups]
        seed_terms = [(sample.var(ddof=1) / len(sample), len(sample) - 1) for sample in samples if len(sample) > 1]
        seed_terms = [term for term in seed_terms if term[0] > _MIN_VARIANCE]
        if metric not in image_variances and not (has_several_seeds and seed_terms):
            continue
        variance = image_variances.get(metric, 0) + sum(seed_variance for seed_variance, _ in seed_terms)
        denominator = sum(seed_variance**2 / degrees_of_freedom for seed_variance, degrees_of_freedom in seed_terms)
        difference = float(samples[0].mean() - (samples[1].mean() if baseline else 0))
        estimates[metric] = Estimate(
            value=difference if difference**2 > _MIN_VARIANCE else 0.0,
            standard_error=math.sqrt(variance),
            degrees_of_freedom=variance**2 / denominator if denominator else math.inf,
            covers="seeds" if metric not in image_variances else "images and seeds" if has_several_seeds else "images",
        )
    return estimates


def compute_margins(
    runs: Sequence[ScoreSummary], baseline: Sequence[ScoreSummary] = (), resample_count: int = RESAMPLE_COUNT
) -> dict[str, float]:
    """Return the half-width of each 95% interval that covers the images, as `compute_estimates` defines it."""
    estimates = compute_estimates(runs, baseline, resample_count)
    return {metric: estimate.margin for metric, estimate in estimates.items() if estimate.covers != "seeds"}


def _compute_image_variances(
    runs: Sequence[ScoreSummary], baseline: Sequence[ScoreSummary], resample_count: int, metrics: Collection[str]
) -> dict[str, float]:
    """Return the variance over resampled images of each metric that follows from the correct images."""

    def bootstrap(truth: GroundTruth, get_mask: Callable[[ScoreSummary], np.ndarray]) -> dict[str, np.ndarray]:
        baseline_means = np.mean([get_mask(run) for run in baseline], axis=0) if baseline else None
        return bootstrap_accuracies(
            np.mean([get_mask(run) for run in runs], axis=0), truth, resample_count, baseline_means
        )

    truth, resamples = runs[0].truth, {}
    test_subsets = {f"test_{subset}": subset for subset in SUBSETS if f"test_{subset}" in metrics}
    if len(test_subsets) < len(metrics):
        resamples = bootstrap(truth, attrgetter("correct"))
    if test_subsets and truth.test:
        test_resamples = bootstrap(truth.test, attrgetter("test_correct"))
        resamples |= {metric: test_resamples[subset] for metric, subset in test_subsets.items()}
    return {metric: float(samples.var()) for metric, samples in resamples.items() if len(samples)}
