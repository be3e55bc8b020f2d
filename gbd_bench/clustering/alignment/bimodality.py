"""Find bimodal directions by projection pursuit: FastICA (Hyvärinen, 1999), then Otsu's threshold (Otsu, 1979)."""

from collections.abc import Callable

import torch
from torch import Tensor

from gbd_bench.clustering.linear import EPSILON, RidgeRegression

_COMPONENT_COUNTS = (16, 32, 64)
_ICA_ITERATIONS = 30
_MAX_PARTITIONS = 32
_REFINEMENT_ITERATIONS = 12


def find_bimodal_partitions(points: Tensor, ridge: RidgeRegression, min_size: int) -> tuple[Tensor, Tensor]:
    """Return masks [R, n] that bisect `points` [n, d] into parts of `min_size` or more, and their separability [R].

    Separability is the between-part fraction of the variance of `ridge`'s leave-one-out fit. A Gaussian has 0.64.
    """
    projections = []
    for count in _COMPONENT_COUNTS:
        leading = points[:, : min(count, len(points) // 10)]
        whitened = leading / (leading.std(0, correction=0) + EPSILON)
        projections += [_run_fastica(whitened, update) for update in (_compute_logcosh_step, _compute_skewness_step)]
    masks, separability = _apply_otsu_threshold(torch.cat(projections, 1), min_size)
    masks = masks[:, separability.argsort(descending=True)[:_MAX_PARTITIONS]]
    for _ in range(_REFINEMENT_ITERATIONS):
        masks, separability = _apply_otsu_threshold(ridge.predict_leave_one_out(masks.float()), min_size)
    return masks.T, separability


def _run_fastica(whitened: Tensor, compute_step: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Return the independent components [n, m] of `whitened` [n, m], with symmetric orthogonalisation."""
    axes = torch.eye(whitened.shape[1])
    for _ in range(_ICA_ITERATIONS):
        left, _, right = torch.linalg.svd(compute_step(whitened, axes))
        axes = left @ right
    return whitened @ axes


def _compute_logcosh_step(whitened: Tensor, axes: Tensor) -> Tensor:
    """Use the log cosh contrast, since an image's site is independent of its other factors."""
    activations = (whitened @ axes).tanh()
    return whitened.T @ activations / len(whitened) - (1 - activations.square()).mean(0) * axes


def _compute_skewness_step(whitened: Tensor, axes: Tensor) -> Tensor:
    """Use the skewness contrast, since a site with a fifth of the images leaves the kurtosis Gaussian."""
    return whitened.T @ (whitened @ axes).square()


def _apply_otsu_threshold(values: Tensor, min_size: int) -> tuple[Tensor, Tensor]:
    """Return which `values` [n, R] exceed their column's threshold, and the fraction of variance explained [R]."""
    values = (values - values.mean(0)) / (values.std(0, correction=0) + EPSILON)
    ordered = values.sort(0).values
    sizes = torch.arange(min_size, len(values) - min_size + 1)
    explained, indices = (ordered.cumsum(0)[sizes - 1].square() / (sizes * (len(values) - sizes))[:, None]).max(0)
    return values > ordered.gather(0, sizes[indices][None] - 1), explained
