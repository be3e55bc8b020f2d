"""Estimate the known classes' priors by positive-unlabelled learning (Elkan and Noto, 2008).

A fraction of each known class, its label frequency, is labelled. A region of feature space with no labels is therefore
novel. The label frequencies are estimated, so nothing assumes that half of each class is labelled.
"""

from dataclasses import dataclass

import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from torch import Tensor
from torch.nn import functional as F

from gbd_bench.clustering.linear import EPSILON, RidgeRegression, encode_one_hot

_RIDGE_PENALTY = 1.0
_MAX_ITERATIONS = 60
_PRIOR_LOG_SLOPE = 2.3
_COUNT_CORRECTION = 1.05  # Noisy scores attribute the tail of a known class to the novel ones.


@dataclass(frozen=True)
class ClassPriors:
    """Class `probabilities` [n, L + 1] of unlabelled images, novel last, and the L known classes' counts of them."""

    probabilities: Tensor
    unlabelled_counts: Tensor


def estimate_class_priors(
    points: Tensor, labels: Tensor, known_count: int, eligible: Tensor | None = None
) -> ClassPriors:
    """Fit P(labelled as k | image) = label frequency of k x P(k | image) to `points` [n, d], by MAP estimation.

    Only images `eligible` [n] for labelling are fitted: at an unreviewed site, a missing label is no evidence.
    """
    eligible = torch.ones(len(points), dtype=torch.bool) if eligible is None else eligible
    targets = encode_one_hot(labels[eligible], known_count)
    label_counts = targets.sum(0)
    ridge = RidgeRegression(points[eligible], _RIDGE_PENALTY * len(targets) / float(label_counts.sum()))
    scores = ridge.predict_leave_one_out(targets) - targets.mean(0)
    scale = ((scores * targets).sum(0) / label_counts).clamp_min(0) + scores.std(0) / 2 + EPSILON
    scores = scores / scale  # Approximately 1 in the core of a class, and 0 far from it.
    all_scores = (points - ridge.mean) @ ridge.compute_coefficients(targets)[0] / scale
    all_scores[eligible] = scores

    def compute_objective(values: NDArray) -> tuple[float, NDArray]:
        with torch.inference_mode(False), torch.enable_grad():
            parameters = torch.tensor(values, requires_grad=True)
            loss = _compute_negative_log_posterior(parameters.view(3, -1), scores.double(), targets.double())
            return loss.item(), torch.autograd.grad(loss, parameters)[0].numpy()

    is_core = scores > 0.7
    frequency_logits = (((is_core * targets).sum(0) + 1) / (is_core.sum(0) + 2)).logit()
    per_class = torch.stack([torch.full((known_count,), _PRIOR_LOG_SLOPE), torch.zeros(known_count), frequency_logits])
    initial = torch.cat([per_class, per_class.median(1, keepdim=True).values], dim=1).double().flatten().numpy()
    result = minimize(compute_objective, initial, jac=True, method="L-BFGS-B", options={"maxiter": _MAX_ITERATIONS})
    log_slopes, offsets, frequency_logits = torch.from_numpy(result.x).float().view(3, -1)[:, :-1]
    logits = log_slopes.exp() * (all_scores - 0.5) + offsets + eligible[:, None] * F.logsigmoid(-frequency_logits)
    probabilities = F.pad(logits, (0, 1)).softmax(1)
    eligible_counts = _COUNT_CORRECTION * label_counts * (-frequency_logits).exp()
    return ClassPriors(probabilities, eligible_counts + probabilities[~eligible, :-1].sum(0))


def _compute_negative_log_posterior(parameters: Tensor, scores: Tensor, targets: Tensor) -> Tensor:
    """Return the loss of `parameters` [3, L + 1] for `scores` [n, L] and one-hot labels `targets` [n, L].

    The rows are the log slopes and offsets that map scores to logits, and the logits of the label frequencies. The last
    column holds the shared means of a hierarchical prior.
    """
    log_slopes, offsets, frequency_logits = parameters[:, :-1]
    shared_slope, _, shared_frequency = parameters[:, -1]
    log_p = F.pad(log_slopes.exp() * (scores - 0.5) + offsets, (0, 1)).log_softmax(1)
    labelled_term = (targets * (log_p[:, :-1] + F.logsigmoid(frequency_logits))).sum()
    unlabelled_term = (log_p + F.pad(F.logsigmoid(-frequency_logits), (0, 1))).logsumexp(1) @ (1 - targets.sum(1))
    z = torch.cat([(log_slopes - shared_slope) / 0.3, (shared_slope[None] - _PRIOR_LOG_SLOPE) / 0.5, offsets / 2])
    # Under a Student's t prior, classes share one label frequency unless the evidence against that is strong.
    student_term = 1.5 * (((frequency_logits - shared_frequency) / 0.15).square() / 2).log1p().sum()
    return z.square().sum() / 2 + student_term - labelled_term - unlabelled_term
