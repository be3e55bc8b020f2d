"""Detect collapsed features and clusters, without hidden labels."""

from torch import Tensor, linalg
from torch.nn import functional as F

from gbd_bench.clustering.assignment import count_labels_by_cluster, find_best_matching
from gbd_bench.core.task import UNLABELLED
from gbd_bench.methods.base import Problem

_MIN_TOTAL_VARIANCE = 1e-3  # Frozen DINOv2 has 0.08 even on blood cells, which are very similar to each other.
_MAX_DOMINANT_FRACTION = 0.9  # Of the variance along one direction, or of the unlabelled images in one cluster.
_MIN_NOVEL_FRACTION = 0.005
_MIN_IMAGES_PER_CLUSTER = 5  # With fewer, clusters can be empty by chance.


def detect_feature_collapse(features: Tensor, class_count: int) -> list[str]:
    """Return a warning if the covariance spectrum of the normalised `features` [n, D] is that of a point or a line."""
    if len(features) < _MIN_IMAGES_PER_CLUSTER * class_count:
        return []
    variances = linalg.eigvalsh(F.normalize(features.cpu().double(), dim=1).T.cov())
    if variances.sum() < _MIN_TOTAL_VARIANCE:
        return ["The features collapsed: all images have nearly the same one."]
    # Two or three classes can legitimately be collinear.
    if class_count > 3 and (fraction := variances[-1] / variances.sum()) > _MAX_DOMINANT_FRACTION:
        return [f"The features collapsed: one direction holds {fraction:.0%} of their variance."]
    return []


def detect_cluster_collapse(clusters: Tensor, labels: Tensor, problem: Problem) -> list[str]:
    """Return a warning if the unlabelled images occupy only one cluster, few clusters, or the known classes."""
    labels = labels.cpu()
    clusters = clusters.unique(return_inverse=True)[1]
    unlabelled_clusters = clusters[labels == UNLABELLED]
    if problem.classes < 2 or len(unlabelled_clusters) < _MIN_IMAGES_PER_CLUSTER * problem.classes:
        return []
    table = count_labels_by_cluster(clusters.numpy(), labels.numpy())
    fractions = unlabelled_clusters.bincount(minlength=len(table)).numpy() / len(unlabelled_clusters)
    known_clusters, _ = find_best_matching(table)
    # If one class dominates the labelled images, one cluster can legitimately dominate too.
    is_imbalanced = table.sum(0).max(initial=0) > 0.8 * table.sum()
    if fractions.max() > _MAX_DOMINANT_FRACTION and not is_imbalanced:
        return [f"The clusters collapsed: one holds {fractions.max():.0%} of the unlabelled images."]
    if problem.classes > problem.known_classes and 1 - fractions[known_clusters].sum() < _MIN_NOVEL_FRACTION:
        return ["The clusters collapsed: next to no image lies outside those of the known classes."]
    if 2 * (occupied_count := (fractions > 0).sum()) < problem.classes:
        return [f"The clusters collapsed: the unlabelled images fill only {occupied_count} of {problem.classes}."]
    return []
