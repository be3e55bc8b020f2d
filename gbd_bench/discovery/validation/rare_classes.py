"""Simulate a class of five to ten images: subsample a known class to that size, and hide its labels."""

from collections.abc import Callable
from functools import partial

import numpy as np
from torch import Tensor

from gbd_bench.core.arrays import BoolArray, IntArray
from gbd_bench.core.progress import track_progress
from gbd_bench.core.task import UNLABELLED
from gbd_bench.discovery.search.build import build_index
from gbd_bench.discovery.search.ranking import select_next_rows, simulate_review
from gbd_bench.discovery.validation.cross_validation import renumber_labels, sample_rows
from gbd_bench.discovery.validation.report import RareClassValidation

_MIN_RARE_IMAGES, _MAX_RARE_IMAGES = 5, 10
_MIN_OTHER_IMAGES, _MAX_OTHER_IMAGES = 50, 1000  # Among fewer images, ten are not rare.
_MAX_TRIALS = 3
_REVIEW_FRACTION = 0.1

# Maps rows and their labels to their clusters, or None if those are not evaluated, and their principal components.
type FitFunction = Callable[[IntArray, IntArray], tuple[IntArray | None, Tensor]]


def validate_rare_classes(
    fit_rows: FitFunction, labels: IntArray, clusters: IntArray, seed: int = 0
) -> RareClassValidation | None:
    """Return None if no class has enough `labels` [n] and enough images outside its cluster.

    The other images of a subsampled class's cluster, according to the run's `clusters` [n], are excluded.
    """
    rng = np.random.default_rng(seed)
    large_classes = np.flatnonzero(np.bincount(labels[labels != UNLABELLED]) >= _MIN_RARE_IMAGES)
    eligible_classes = [label for label in large_classes if (clusters != label).sum() >= _MIN_OTHER_IMAGES]
    if not eligible_classes:
        return None
    trial_classes = rng.permutation(eligible_classes)[:_MAX_TRIALS]
    trials = []
    with track_progress("Hiding small classes", len(trial_classes)) as advance:
        for label in trial_classes:
            other_rows = np.flatnonzero(clusters != label)
            other_rows = other_rows[sample_rows(labels[other_rows], rng, _MAX_OTHER_IMAGES)]
            size = np.clip(len(other_rows) // 100, _MIN_RARE_IMAGES, _MAX_RARE_IMAGES)
            rows = np.union1d(other_rows, rng.permutation(np.flatnonzero(labels == label))[:size])
            trials.append(_run_trial(fit_rows, rows, labels[rows], labels[rows] == label))
            advance(1)
    rare_counts, row_counts, has_cohort, first_ranks, budgets, recalls = np.array(trials).T
    return RareClassValidation(
        classes=len(trials),
        images=round(rare_counts.mean()),
        among=round(row_counts.mean()),
        own_cohort=None if np.isnan(has_cohort).any() else int(has_cohort.sum()),
        until_first=round(np.exp(np.log(first_ranks).mean())),
        looked_at=round(budgets.mean()),
        found=float(100 * recalls.mean()),
    )


def _run_trial(fit_rows: FitFunction, rows: IntArray, labels: IntArray, rare_mask: BoolArray) -> list[float]:
    visible_labels = renumber_labels(np.where(rare_mask, UNLABELLED, labels))
    unlabelled_mask = visible_labels == UNLABELLED
    clusters, components = fit_rows(rows, visible_labels)
    known_class_count = int(visible_labels.max()) + 1
    has_cohort = np.nan if clusters is None else _has_novel_cohort(clusters, rare_mask, known_class_count)
    index = build_index(components, visible_labels, unlabelled_mask, np.ones(len(rows), bool))
    # The budget scales with the unlabelled images, since among few of them any ranking would reach full recall.
    budget = max(_MAX_RARE_IMAGES, int(round(_REVIEW_FRACTION * unlabelled_mask.sum(), -1)))
    first_rank, recall = simulate_review(partial(select_next_rows, index), rare_mask, budget)
    return [int(rare_mask.sum()), len(rows), has_cohort, first_rank, budget, recall]


def _has_novel_cohort(clusters: IntArray, rare_mask: BoolArray, known_class_count: int) -> bool:
    """Return whether a novel cluster has both a precision and a recall of at least 1/2 for the rare class."""
    sizes = np.bincount(clusters)
    overlaps = np.bincount(clusters[rare_mask], minlength=len(sizes))
    return bool((2 * overlaps >= np.maximum(sizes, rare_mask.sum()))[known_class_count:].any())
