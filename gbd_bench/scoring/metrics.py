"""Compute accuracies from per-class counts, their bootstrap distributions, and the agreement of two partitions."""

from typing import Any

import numpy as np

from gbd_bench.scoring.matching import ContingencyTable
from gbd_bench.scoring.truth import GroundTruth

# The keys and titles of the metrics that tables show by default. Any scalar of `Score.metrics` can be added.
HEADLINE = {"all": "All", "old": "Old", "new": "New", "balanced": "Balanced", "h_mean": "H-mean"}
# The keys and titles of all scalars by which methods can be compared.
METRICS = HEADLINE | {
    "head": "Head",
    "medium": "Medium",
    "tail": "Tail",
    "auroc": "AUROC",
    "aupr": "AUPR",
    "fpr95": "FPR95",
    "test_all": "Test All",
    "test_old": "Test Old",
    "test_new": "Test New",
    "class_count": "Class count",
    "class_count_error": "Class count error",
}
LOWER_IS_BETTER = {"fpr95", "class_count_error"}
CLASS_COUNT_METRICS = ("class_count", "class_count_error")  # The other metrics are percentages.
SUBSETS = ("all", "old", "new")
SIZE_GROUPS = ("head", "medium", "tail")  # In the order of `GroundTruth.size_groups`.
RESAMPLE_COUNT = 2000
_MAX_DRAWS_PER_CHUNK = 5_000_000


def compute_accuracies(hits: np.ndarray, class_sizes: np.ndarray, known_mask: np.ndarray) -> dict[str, Any]:
    """Return the plain and balanced accuracies, in percent, of all, known and novel classes. An empty subset has NaN.

    `hits` and `class_sizes` [..., C] count the correct images and all images of each class. `known_mask` is [C].
    """
    recall, is_present = 100 * hits / np.maximum(class_sizes, 1), class_sizes > 0
    plain, balanced = {}, {}
    with np.errstate(invalid="ignore"):
        for subset, mask in {"all": np.ones_like(known_mask), "old": known_mask, "new": ~known_mask}.items():
            plain[subset] = 100 * hits[..., mask].sum(-1) / class_sizes[..., mask].sum(-1)
            key = "balanced" if subset == "all" else f"balanced_{subset}"
            balanced[key] = recall[..., mask].sum(-1) / is_present[..., mask].sum(-1)
    return plain | balanced


def compute_hit_metrics(hits: np.ndarray, class_sizes: np.ndarray, truth: GroundTruth) -> dict[str, Any]:
    """Return `compute_accuracies`, `h_mean` and the mean recall of each size group. An undefined metric is NaN."""
    metrics = compute_accuracies(hits, class_sizes, truth.known_mask)
    old, new = metrics["old"], metrics["new"]
    metrics["h_mean"] = 2 * old * new / np.where(old + new == 0, 1, old + new)
    recall, is_present = 100 * hits / np.maximum(class_sizes, 1), class_sizes > 0
    with np.errstate(invalid="ignore"):
        for index, key in enumerate(SIZE_GROUPS):
            mask = truth.size_groups == index
            metrics[key] = recall[..., mask].sum(-1) / is_present[..., mask].sum(-1)
    return metrics


def bootstrap_accuracies(
    values: np.ndarray, truth: GroundTruth, resample_count: int = RESAMPLE_COUNT, baseline: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """Return `compute_hit_metrics` on seeded bootstrap resamples, without NaNs.

    If the split has patient ids, patients are resampled, since the images of one patient are not independent.

    Args:
        values: [n] whether each image is correct, or the mean of that over seeds.
        truth: The ground truth of those images. For the test images, pass `GroundTruth.test`.
        baseline: [n] the values of another method. The result is then the paired difference from it. Subtracting it
            from `values` instead gives a wrong `h_mean`, which is not linear.
    """
    resample = _resample_images if truth.patients is None else _resample_patients
    columns = [np.ones(len(values)), values, *([] if baseline is None else [baseline])]
    class_sizes, hits, *baseline_hits = resample(columns, truth, resample_count)
    metrics = compute_hit_metrics(hits, class_sizes, truth)
    if baseline_hits:
        baseline_metrics = compute_hit_metrics(baseline_hits[0], class_sizes, truth)
        metrics = {key: samples - baseline_metrics[key] for key, samples in metrics.items()}
    return {key: samples[~np.isnan(samples)] for key, samples in metrics.items()}


def _resample_patients(columns: list[np.ndarray], truth: GroundTruth, resample_count: int) -> list[np.ndarray]:
    """Return the per-class sums [resample_count, C] of each of `columns` [n], over resamples of the patients."""
    assert truth.patients is not None
    rng, patient_count = np.random.default_rng(0), int(truth.patients.max()) + 1
    totals = np.zeros((patient_count, len(columns), len(truth.class_names)))
    for index, column in enumerate(columns):
        np.add.at(totals[:, index], (truth.patients, truth.labels), column)
    chunk_count = min(resample_count, resample_count * patient_count // _MAX_DRAWS_PER_CHUNK + 1)
    sums = []
    for chunk in np.array_split(np.arange(resample_count), chunk_count):
        draws = (rng.integers(patient_count, size=patient_count) for _ in chunk)
        multiplicities = np.array([np.bincount(draw, minlength=patient_count) for draw in draws], dtype=float)
        sums.append(multiplicities @ totals.reshape(patient_count, -1))
    return np.hsplit(np.concatenate(sums), len(columns))


def _resample_images(columns: list[np.ndarray], truth: GroundTruth, resample_count: int) -> list[np.ndarray]:
    """Return the per-class sums [resample_count, C] of each of `columns` [n], over resamples of the images."""
    # Images with the same class and values are exchangeable, so a resample is one multinomial draw over such groups.
    group_keys = truth.labels
    for column in columns:
        unique_values, value_indices = np.unique(column, return_inverse=True)
        group_keys = group_keys * len(unique_values) + value_indices
    _, first_rows, group_sizes = np.unique(group_keys, return_index=True, return_counts=True)
    image_count = len(group_keys)
    multiplicities = np.random.default_rng(0).multinomial(image_count, group_sizes / image_count, resample_count)
    present_labels, starts = np.unique(truth.labels[first_rows], return_index=True)
    sums = [np.zeros((resample_count, len(truth.class_names))) for _ in columns]
    for class_sums, column in zip(sums, columns, strict=True):
        class_sums[:, present_labels] = np.add.reduceat(multiplicities * column[first_rows], starts, axis=1)
    return sums


def compute_agreement(table: ContingencyTable) -> dict[str, float]:
    """Return the normalised mutual information (arithmetic mean) and the adjusted Rand index. The best value is 1.

    scikit-learn implements both, but importing it takes longer than the rest of `evaluate`.
    """
    cell_sizes = table.counts.astype(float)
    class_sizes, cluster_sizes = np.bincount(table.classes, cell_sizes), np.bincount(table.clusters, cell_sizes)
    image_count = cell_sizes.sum()

    def compute_entropy(sizes: np.ndarray) -> float:
        probabilities = sizes[sizes > 0] / image_count
        return float(-(probabilities * np.log(probabilities)).sum())

    def count_pairs(sizes: np.ndarray) -> float:
        return float((sizes * (sizes - 1) / 2).sum())

    entropy_sum = compute_entropy(class_sizes) + compute_entropy(cluster_sizes)
    expected_pairs = count_pairs(class_sizes) * count_pairs(cluster_sizes) / max(count_pairs(image_count), 1)
    max_excess_pairs = (count_pairs(class_sizes) + count_pairs(cluster_sizes)) / 2 - expected_pairs
    nmi = max(0.0, 2 * (1 - compute_entropy(cell_sizes) / entropy_sum)) if entropy_sum else 1.0
    ari = (count_pairs(cell_sizes) - expected_pairs) / max_excess_pairs if max_excess_pairs else 1.0
    return {"nmi": nmi, "ari": ari}


def format_metric(key: str, value: float | None) -> str:
    """Format one run's `value` of the metric `key`: a class count as an integer, any other as a percentage."""
    return f"{value:,.0f}" if value is not None and key in CLASS_COUNT_METRICS else format_percentage(value)


def format_percentage(value: float | None) -> str:
    """Format `value` with one decimal. None, the score of an empty subset, becomes a dash."""
    return "–" if value is None else f"{value:.1f}"
