"""Principal component analysis, whitening and leave-one-out ridge regression.

Shapes: n images, F features, d components, K clusters, S sites. `responsibilities` [n, K] are soft assignments.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from gbd_bench.models.runtime.linear import linear

CHUNK_ROWS = 2048
EPSILON = 1e-6
_MAX_PCA_IMAGES = 6000
_OVERSAMPLING_AXES = 32
_MAX_EMBEDDING_DIMENSIONS = 96
_EMBEDDING_SHRINKAGE = 0.5


def encode_one_hot(clusters: Tensor, count: int) -> Tensor:
    """Return hard responsibilities [n, count] for `clusters` [n], with a row of zeros where the cluster is -1."""
    return F.one_hot(clusters + 1, count + 1)[:, 1:].float()


def compute_cluster_means(points: Tensor, responsibilities: Tensor) -> Tensor:
    """Return the weighted means [K, d] of `points` [n, d]. An empty cluster's mean is zero."""
    return responsibilities.T @ points / responsibilities.sum(0).clamp_min(EPSILON)[:, None]


def compute_pooled_covariance(points: Tensor, responsibilities: Tensor, shrinkage: float) -> Tensor:
    """Return the within-cluster covariance [d, d], with `shrinkage` times its mean variance added to the diagonal."""
    points, responsibilities = points.double(), responsibilities.double()
    weights, means = responsibilities.sum(1), compute_cluster_means(points, responsibilities)
    scatter = (points.T * weights) @ points - (means.T * responsibilities.sum(0)) @ means
    covariance = scatter / weights.sum().clamp_min(1)
    return covariance + (shrinkage * covariance.diagonal().mean() + EPSILON) * torch.eye(len(covariance))


def invert_cholesky(covariance: Tensor) -> Tensor:
    """Return the upper triangular W [d, d] for which `W.T @ covariance @ W` is the identity (Cholesky whitening)."""
    return torch.linalg.inv(torch.linalg.cholesky(covariance)).T.float()


def compute_embedding_matrix(points: Tensor, responsibilities: Tensor) -> Tensor:
    """Return the map [d, e] that suppresses within-class variation, such as stain (WCCN; Hatch et al., 2006)."""
    width = min(_MAX_EMBEDDING_DIMENSIONS, points.shape[1])
    degrees_of_freedom = float(responsibilities.sum()) - responsibilities.shape[1]
    covariance = torch.eye(width)
    if degrees_of_freedom > 0:
        # An isotropic prior, whose weight grows with the width, keeps a few labels from dominating the estimate.
        shrinkage = _EMBEDDING_SHRINKAGE + width / 8 / max(degrees_of_freedom, 1)
        covariance = compute_pooled_covariance(points[:, :width], responsibilities, shrinkage)
    return F.pad(invert_cholesky(covariance), (0, 0, 0, points.shape[1] - width)) / width**0.5


@dataclass(frozen=True)
class SiteAlignment:
    """A linear site classifier [S, F], and each site's per-feature `gain` and `shift` [S, F] onto site 0."""

    site_weights: Tensor
    site_bias: Tensor
    gain: Tensor
    shift: Tensor

    def predict_sites(self, features: Tensor) -> Tensor:
        return (features @ self.site_weights.T + self.site_bias).argmax(1)

    def __call__(self, features: Tensor, sites: Tensor | None = None) -> Tensor:
        """Return the aligned `features` [n, F]. `sites` [n] are predicted if omitted."""
        sites = self.predict_sites(features) if sites is None else sites
        return self.shift[sites].addcmul_(features, self.gain[sites])


@dataclass(frozen=True)
class Projection:
    """Standardises features [n, F] to a mean squared norm of one, and projects them on the principal `axes` [d, F].

    An `alignment` is applied first. The affine maps `transport` [S, d + 1, d] then equalise the sites' covariances.
    """

    mean: Tensor
    scale: Tensor
    axes: Tensor
    alignment: SiteAlignment | None = None
    transport: Tensor | None = None

    @classmethod
    def fit(cls, features: Tensor, dimensions: int, alignment: SiteAlignment | None = None) -> Projection:
        """Fit up to `dimensions` axes to a sample of `features`, by randomised SVD (Halko et al., 2011)."""
        generator = torch.Generator().manual_seed(0)  # The same features always give the same axes.
        sample = features[torch.randperm(len(features), generator=generator)[:_MAX_PCA_IMAGES]]
        sample = alignment(sample) if alignment else sample
        mean = sample.mean(0)
        std = sample.sub_(mean).square().mean(0).sqrt()
        # The floor keeps a constant feature from amplifying rounding errors, or its first deviation in a new image.
        scale = (std + 0.01 * std.mean() + 1e-4 * mean.abs() + EPSILON) * len(mean) ** 0.5
        sample /= scale
        sketch = torch.randn(min(dimensions + _OVERSAMPLING_AXES, *sample.shape), len(mean), generator=generator)
        for _ in range(2):
            sketch = torch.linalg.qr(linear(sample, sketch)).Q.T @ sample
        eigenvalues, eigenvectors = torch.linalg.eigh(sketch.double() @ sketch.double().T)
        rank = int((eigenvalues > EPSILON * eigenvalues[-1] + EPSILON).sum().clamp(1, dimensions))
        axes = (eigenvectors / eigenvalues.clamp_min(EPSILON).sqrt()).flip(1)[:, :rank].T.float() @ sketch
        return cls(mean, scale, axes, alignment)

    def standardise(self, features: Tensor, sites: Tensor | None = None) -> Tensor:
        """Return an aligned and standardised copy of `features` [n, F]. Pass a large input in chunks."""
        features = self.alignment(features, sites) if self.alignment else features
        return (features - self.mean).div_(self.scale)

    def __call__(self, features: Tensor, sites: Tensor | None = None) -> Tensor:
        """Return the principal components [n, d]. `sites` [n] are predicted if omitted."""
        if sites is None:
            sites = self.alignment.predict_sites(features) if self.alignment else torch.zeros(len(features))
        chunks = zip(features.split(CHUNK_ROWS), sites.split(CHUNK_ROWS), strict=True)
        points = torch.cat([linear(self.standardise(*chunk), self.axes) for chunk in chunks])
        if self.transport is not None:
            for site, affine in enumerate(self.transport):
                points[sites == site] = points[sites == site] @ affine[:-1] + affine[-1]
        return points


class RidgeRegression:
    """Ridge regression with an intercept, from fixed `points` [n, d] to any `targets` [n, K].

    The hat matrix is `basis @ basis.T + 1/n`. Its diagonal gives the leave-one-out predictions (PRESS; Allen, 1974).
    """

    def __init__(self, points: Tensor, penalty: float) -> None:
        self.mean = points.mean(0)
        centred = points - self.mean
        self.whitening = invert_cholesky((centred.T @ centred).double() + penalty * torch.eye(points.shape[1]))
        self.basis = centred @ self.whitening
        self.leverage = self.basis.square().sum(1, keepdim=True) + 1 / len(points)

    def compute_coefficients(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Return the slopes [d, K] and intercepts [K]."""
        slopes = self.whitening @ (self.basis.T @ targets)
        return slopes, targets.mean(0) - self.mean @ slopes

    def predict_in_sample(self, targets: Tensor) -> Tensor:
        """Return the predictions [n, K] of the regression on all points."""
        return self.basis @ (self.basis.T @ targets) + targets.mean(0)

    def predict_leave_one_out(self, targets: Tensor) -> Tensor:
        """Return each point's prediction [n, K] by the regression on all the other points."""
        return (self.predict_in_sample(targets) - self.leverage * targets) / (1 - self.leverage).clamp_min(EPSILON)
