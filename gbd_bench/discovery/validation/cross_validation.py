"""Cross-validate a clustering: hide some labels or some entire classes, cluster again, and score the hidden rows."""

from collections.abc import Callable

import numpy as np

from gbd_bench.core.arrays import BoolArray, IntArray
from gbd_bench.core.graph import find_connected_components
from gbd_bench.core.progress import track_progress
from gbd_bench.core.task import UNLABELLED
from gbd_bench.discovery.validation.report import ClassValidation, ValidationReport
from gbd_bench.scoring.matching import UNMATCHED, build_contingency_table, match_clusters

FOLD_COUNT = 3
MAX_TRIAL_ROWS = 3000
_MIN_SAMPLE_ROWS_PER_CLASS = 30

# Maps rows and their labels, which are consecutive from 0 or `UNLABELLED`, to clusters.
type ClusterFunction = Callable[[IntArray, IntArray], IntArray]


def cross_validate(
    cluster_rows: ClusterFunction,
    labels: IntArray,
    class_names: list[str],
    groups: IntArray,
    trial_count: int = FOLD_COUNT,
    seed: int = 0,
) -> ValidationReport:
    """Run up to `trial_count` trials that hide a fold of the `labels` [n], and as many that hide entire classes.

    Rows with the same value in `groups` [n] are hidden together, because one would leak the label of another.
    """
    rng, class_count = np.random.default_rng(seed), len(class_names)
    label_counts = np.bincount(labels[labels != UNLABELLED], minlength=class_count)
    if not label_counts.any():
        return ValidationReport()
    rows = sample_rows(labels, rng)
    truth = labels[rows]
    folds = _assign_folds(truth, groups[rows], rng)
    classes_by_size = np.argsort(-label_counts, kind="stable")[: np.count_nonzero(label_counts)]
    held_out_counts, correct_counts, hidden_counts, rediscovered_counts = np.zeros((4, class_count))

    def cluster_with_hidden_labels(hidden_mask: BoolArray) -> IntArray:
        """Return the clusters of the hidden rows: a visible class's index, or a novel one from `class_count` on."""
        visible_labels = np.where(hidden_mask, UNLABELLED, truth)
        visible_classes = np.unique(visible_labels[visible_labels != UNLABELLED])
        clusters = cluster_rows(rows, renumber_labels(visible_labels))
        return np.concatenate([visible_classes, class_count + np.arange(clusters.max() + 1)])[clusters[hidden_mask]]

    with track_progress("Checking against hidden labels", 2 * trial_count) as advance:
        for fold in range(trial_count):
            mask = (folds == fold) & np.isin(truth, truth[(folds != fold) & (truth != UNLABELLED)])
            if mask.any():
                np.add.at(held_out_counts, truth[mask], 1)
                np.add.at(correct_counts, truth[mask], cluster_with_hidden_labels(mask) == truth[mask])
            mask = np.isin(truth, classes_by_size[fold::FOLD_COUNT])
            if mask.any() and len(classes_by_size) > 1:
                np.add.at(hidden_counts, truth[mask], 1)
                rediscovered_counts += _count_rediscovered(truth[mask], cluster_with_hidden_labels(mask), class_count)
            advance(2)

    classes = []
    for label in classes_by_size:
        recall = _to_percentage(correct_counts[label], held_out_counts[label])
        rediscovered = _to_percentage(rediscovered_counts[label], hidden_counts[label])
        classes.append(ClassValidation(class_names[label], int(label_counts[label]), recall, rediscovered))
    # The sample over-represents rare classes, so the accuracy weights each class by its label count.
    correct_count = sum(result.recall / 100 * result.labels for result in classes if result.recall is not None)
    return ValidationReport(
        held_out=int(held_out_counts.sum()),
        accuracy=_to_percentage(correct_count, sum(result.labels for result in classes if result.recall is not None)),
        balanced=_compute_mean([result.recall for result in classes if result.recall is not None]),
        rediscovery=_compute_mean([result.rediscovered for result in classes if result.rediscovered is not None]),
        classes=classes,
    )


def find_linked_groups(*columns: IntArray) -> IntArray:
    """Return a group [n] that is equal for rows that share a code in any of `columns`, transitively. -1 is no code."""
    links = [{row: code for row, code in enumerate(codes.tolist()) if code >= 0} for codes in columns]
    groups = np.empty(len(columns[0]), dtype=np.int64)
    for representative, rows in find_connected_components(range(len(groups)), links).items():
        groups[rows] = representative
    return groups


def sample_rows(labels: IntArray, rng: np.random.Generator, size: int = MAX_TRIAL_ROWS) -> IntArray:
    """Return `size` random rows, plus those that each class needs to reach `_MIN_SAMPLE_ROWS_PER_CLASS`."""
    order, classes = rng.permutation(len(labels)), np.unique(labels[labels != UNLABELLED])
    class_rows = [order[labels[order] == label][:_MIN_SAMPLE_ROWS_PER_CLASS] for label in classes]
    return np.unique(np.concatenate([order[:size], *class_rows]))


def renumber_labels(labels: IntArray) -> IntArray:
    """Return `labels` with their classes numbered consecutively from 0, in the same order."""
    return np.where(labels == UNLABELLED, UNLABELLED, np.searchsorted(np.unique(labels[labels != UNLABELLED]), labels))


def _assign_folds(labels: IntArray, groups: IntArray, rng: np.random.Generator) -> IntArray:
    """Return the fold [n] of each labelled row, and -1 for the others. Each class's groups are assigned round-robin."""
    rows = rng.permutation(np.flatnonzero(labels != UNLABELLED))
    fold_by_group: dict[int, int] = {}
    for group in groups[rows[np.argsort(labels[rows], kind="stable")]].tolist():
        fold_by_group.setdefault(group, len(fold_by_group) % FOLD_COUNT)
    folds = np.full(len(labels), -1)
    folds[rows] = [fold_by_group[group] for group in groups[rows].tolist()]
    return folds


def _count_rediscovered(truth: IntArray, clusters: IntArray, class_count: int) -> IntArray:
    """Return each class's image count [class_count] in its novel cluster, under a one-to-one matching."""
    is_novel = clusters >= class_count
    if not is_novel.any():
        return np.zeros(class_count, dtype=np.int64)
    contingency = build_contingency_table(truth[is_novel], clusters[is_novel])
    matches = match_clusters(contingency, np.zeros(class_count, dtype=bool))[truth]
    return np.bincount(truth[(matches != UNMATCHED) & (matches == clusters)], minlength=class_count)


def _to_percentage(count: float, total: float) -> float | None:
    return float(100 * count / total) if total else None


def _compute_mean(values: list[float]) -> float | None:
    return sum(values) / len(values) if values else None
