"""Refine a clustering by expectation-maximisation (EM) of a Gaussian mixture on leave-one-out predictions.

With as many dimensions as images, plain EM confirms any initialisation. So a ridge regression first predicts each
image's responsibilities from all the other images, and a mixture with a tied covariance is fitted to those K values.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from gbd_bench.clustering import linear
from gbd_bench.core.task import UNLABELLED
from gbd_bench.methods.scout.priors import ClassPriors

_RIDGE_PENALTY = 0.015
_SHRINKAGE = 0.02
_MARGINAL_STRENGTH = 0.5  # 1 would force the estimated class sizes on the clusters, and 0 would ignore them.
_SINKHORN_ITERATIONS = 5
_PRIOR_SMOOTHING = 0.02  # Bounds the evidence of the priors against a cluster.


@dataclass(frozen=True)
class MixtureResult:
    """The posterior `probabilities` [n, K], which ignore an image's label, and `responsibilities`, which obey it.

    `weights` [K, K] and `bias` [K] map the regression's predictions to logits.
    """

    responsibilities: Tensor
    probabilities: Tensor
    weights: Tensor
    bias: Tensor


class Mixture:
    """One clustering problem: `points` [n, d], their `labels` [n] of L known classes, and optional class `priors`."""

    def __init__(
        self, points: Tensor, labels: Tensor, known_count: int, priors: ClassPriors | None, *, leave_out: bool = True
    ) -> None:
        self.labels, self.known_count, self.priors = labels, known_count, priors
        self.unlabelled = (labels == UNLABELLED).float()
        self.ridge = linear.RidgeRegression(points, _RIDGE_PENALTY * len(points) ** 0.5)
        self.predict = self.ridge.predict_leave_one_out if leave_out else self.ridge.predict_in_sample
        self.log_ratios = torch.zeros(len(points), known_count + 1)  # log P(class | image) / P(class), novel last.
        if priors:
            smoothed = priors.probabilities + _PRIOR_SMOOTHING
            self.log_ratios = (smoothed / (self.unlabelled @ smoothed / self.unlabelled.sum())).log()

    def refine(self, responsibilities: Tensor, iterations: int) -> MixtureResult:
        """Run `iterations` EM steps, at least one, from `responsibilities` [n, K]."""
        cluster_count = responsibilities.shape[1]
        one_hot_labels = linear.encode_one_hot(self.labels, cluster_count)
        groups = torch.arange(cluster_count).clamp_max(self.known_count)  # The priors treat novel clusters as one.
        log_ratios, offsets = self.log_ratios[:, groups], torch.zeros(self.known_count + 1)
        responsibilities = one_hot_labels + self.unlabelled[:, None] * responsibilities
        for _ in range(iterations):
            # This scale gives the predictions of rare and common clusters equal weight.
            scale = (len(responsibilities) / (responsibilities.sum(0) + 0.01)).sqrt()
            points = self.predict(responsibilities) * scale
            means = linear.compute_cluster_means(points, responsibilities)
            covariance = linear.compute_pooled_covariance(points, responsibilities, _SHRINKAGE)
            weights = torch.linalg.solve(covariance, means.T.double()).float()
            bias = (self.unlabelled @ responsibilities + 1).log() - (means * weights.T).sum(1) / 2
            logits = points @ weights + bias + log_ratios
            offsets = self._balance_class_sizes(logits, groups, offsets)
            probabilities = _compute_softmax(logits + offsets[groups])
            responsibilities = one_hot_labels + self.unlabelled[:, None] * probabilities
        return MixtureResult(responsibilities, probabilities, scale[:, None] * weights, bias + offsets[groups])

    def compute_separation(self, responsibilities: Tensor) -> float:
        """Return how well the other images predict each image's cluster: -½ log of Wilks' lambda, in nats."""
        one_hot = linear.encode_one_hot(responsibilities.argmax(1), responsibilities.shape[1])
        targets = (one_hot - one_hot.mean(0)) / (one_hot.sum(0) + 0.01).sqrt()
        explained = targets.T @ self.predict(targets)
        unexplained = 1 - torch.linalg.eigvalsh(explained + explained.T) / 2
        return float(-unexplained.clamp_min(1e-4).log().sum() / 2)

    def compute_prior_agreement(self, responsibilities: Tensor) -> float:
        """Return the mean of `log_ratios` over the unlabelled images' clusters, in nats."""
        groups = responsibilities.argmax(1, keepdim=True).clamp_max(self.known_count)
        return float(self.unlabelled @ self.log_ratios.gather(1, groups)[:, 0] / self.unlabelled.sum().clamp_min(1))

    def _balance_class_sizes(self, logits: Tensor, groups: Tensor, offsets: Tensor) -> Tensor:
        """Update `offsets` [L + 1] towards the estimated sizes by unbalanced Sinkhorn scaling (Chizat et al., 2018)."""
        if self.priors is None or len(groups) == self.known_count:
            return offsets
        total, counts = self.unlabelled.sum(), self.priors.unlabelled_counts
        log_targets = torch.cat([counts, (total - counts.sum()).clamp_min(0.03 * total)[None]]).log()
        kernel = _compute_softmax(logits) @ linear.encode_one_hot(groups, self.known_count + 1)
        for _ in range(_SINKHORN_ITERATIONS):
            factors = offsets.exp()
            sizes = factors * (self.unlabelled / (kernel @ factors) @ kernel)
            offsets = (_MARGINAL_STRENGTH * (offsets + log_targets - sizes.clamp_min(1e-3).log())).clamp(-20, 20)
        return offsets


def _compute_softmax(logits: Tensor) -> Tensor:
    """Return the row softmax without subnormal numbers, which slow a CPU down many times."""
    return (logits - logits.amax(1, keepdim=True)).clamp_min(-30).softmax(1)
