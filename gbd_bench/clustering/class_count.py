"""Estimate the number of classes from accuracy on the labelled images, as GCD does (Vaze et al., 2022)."""

import math
from functools import cache

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional as F

from gbd_bench.clustering.assignment import count_matched_labels
from gbd_bench.clustering.kmeans import fit_kmeans
from gbd_bench.core.errors import GbdError
from gbd_bench.core.task import UNLABELLED

_MAX_CLASSES = 1000
_MAX_SAMPLE_IMAGES = 10_000


def estimate_class_count(features: Tensor, labels: Tensor, generator: torch.Generator) -> int:
    """Return the k at which plain k-means on a sample of `features` [n, D] best reproduces `labels` [n].

    Too few clusters merge known classes and too many split them. The largest k wins a tie, because merging two novel
    classes does not lower accuracy on the labelled images.
    """
    known_count = int(labels.max()) + 1
    if not known_count:
        raise GbdError("The number of classes cannot be estimated without labelled images. Pass --clusters N.")
    rows = torch.randperm(len(labels), generator=generator)[:_MAX_SAMPLE_IMAGES]
    points, labels = F.normalize(features[rows], dim=1), labels[rows]
    max_count = min(_MAX_CLASSES, known_count + int((labels == UNLABELLED).sum()))
    if max_count <= known_count:
        return known_count

    @cache
    def compute_objective(k: int) -> float:
        clusters = fit_kmeans(points, torch.full_like(labels, UNLABELLED), k, generator, iterations=30).clusters
        return count_matched_labels(clusters.cpu().numpy(), labels.cpu().numpy()) + k / (max_count + 1)

    # On a log scale, Brent's method spends few evaluations on large k, where k-means is expensive.
    result = minimize_scalar(
        lambda log_k: -compute_objective(round(math.exp(log_k))),
        bounds=(math.log(known_count), math.log(max_count)),
        method="bounded",
        options={"xatol": 0.02},
    )
    estimate = round(math.exp(result.x))
    return max(range(max(known_count, estimate - 2), min(max_count, estimate + 2) + 1), key=compute_objective)
