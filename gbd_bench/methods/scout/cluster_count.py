"""Select the number of novel clusters by maximising a penalised objective."""

import math
from dataclasses import dataclass

import torch
from scipy.optimize import brentq, linear_sum_assignment
from torch import Tensor

from gbd_bench.clustering.linear import encode_one_hot
from gbd_bench.methods.scout.solver import MultiStartSolver

_MAX_RESTARTS = 4
_EARLY_STOPPING_STEPS = 3
_MAX_NOVEL_CLUSTERS = 100
_MIN_CANDIDATE_IMAGES = 3
# The constants below are in multiples of the setting `cluster_cost`.
_NULL_PENALTY = 0.4  # If all classes are known, the best additional cluster gains less than this.
_BASE_PENALTY, _NOVEL_FRACTION_PENALTY = 0.25, 1.2  # The intercept and slope of the penalty per cluster.
_DECISIVE_GAIN = 2.0
_UNDERCOUNT_WEIGHT = 0.1  # A larger weight would split a single novel class.
_RANGE_TOLERANCE = 0.6


@dataclass(frozen=True)
class CountEstimate:
    """The best number of novel clusters, the range that scores nearly as well, and the clusters [n] of its maximum."""

    best_count: int
    min_count: int
    max_count: int
    finest_clusters: Tensor

    def find_candidates(self, clusters: Tensor, known_count: int) -> Tensor:
        """Return the groups [n] that `max_count` adds to `clusters` [n], from 0 by decreasing size, or -1."""
        coarse = encode_one_hot(clusters, int(clusters.max()) + 1)[:, known_count:]
        fine = encode_one_hot(self.finest_clusters, int(self.finest_clusters.max()) + 1)[:, known_count:]
        fine[:, linear_sum_assignment(coarse.T @ fine, maximize=True)[1]] = 0
        sizes, order = fine.sum(0).sort(descending=True, stable=True)
        fine = fine[:, order[sizes >= _MIN_CANDIDATE_IMAGES]]
        return (fine @ torch.arange(1.0, fine.shape[1] + 1)).long() - 1


def estimate_novel_count(solver: MultiStartSolver) -> CountEstimate:
    """Increase the number of novel clusters until the penalised objective stops improving."""
    mixture, settings = solver.mixture, solver.settings
    image_count, unlabelled_count = len(mixture.labels), int(mixture.unlabelled.sum())
    novel_images = max(unlabelled_count - (float(mixture.priors.unlabelled_counts.sum()) if mixture.priors else 0), 0)
    expected_count = None
    if mixture.priors and mixture.known_count > 1:
        expected_count = predict_class_count(mixture.known_count, image_count - novel_images, novel_images)
    count = 0 if mixture.known_count else 1
    limit = min(_MAX_NOVEL_CLUSTERS, max(count, unlabelled_count // 3))
    objectives, clusters = {}, {}
    while count <= limit:
        values, responsibilities = solver.run_restarts(count, min(_MAX_RESTARTS, settings.restarts))
        objectives[count], clusters[count] = float(values.max()), responsibilities[values.argmax()].argmax(1)
        scores = _penalise_counts(objectives, novel_images / image_count, expected_count, settings.cluster_cost)
        best_count = max(scores, key=scores.__getitem__)
        if best_count not in list(scores)[-_EARLY_STOPPING_STEPS:]:
            break
        count += 1 + count // 6
    plausible = [k for k in scores if scores[k] >= scores[best_count] - _RANGE_TOLERANCE * settings.cluster_cost]
    max_count = max(*plausible, min(1, limit))  # No search can prove that there is no novel class.
    return CountEstimate(best_count, min(plausible), max_count, clusters[max_count])


def _penalise_counts(
    objectives: dict[int, float], novel_fraction: float, expected_count: float | None, cost: float
) -> dict[int, float]:
    """Subtract from each count's objective a penalty per cluster and the negative log prior of the count.

    Splitting any group raises the objective, and more so a large group, so the penalty grows with `novel_fraction`.
    """
    null_scores = {count: value - _NULL_PENALTY * cost * count for count, value in objectives.items()}
    if null_scores.get(0) == max(null_scores.values()):
        return null_scores
    penalty = cost * min(1, _BASE_PENALTY + _NOVEL_FRACTION_PENALTY * novel_fraction)
    scores = {count: value - penalty * count for count, value in objectives.items()}
    if expected_count is None:
        return scores
    # A small class gains little more than noise does, so counts below the expected one are penalised too. But if the
    # first novel cluster's gain is decisive, that of further ones would be too, and the prior must not add any.
    undercount_weight = 0 if objectives[1] - objectives[0] > _DECISIVE_GAIN * cost else _UNDERCOUNT_WEIGHT
    for count in scores:
        log_ratio = math.log((count + 1) / (expected_count + 1))
        scores[count] -= cost * log_ratio**2 * (1 if log_ratio > 0 else undercount_weight)
    return scores


def predict_class_count(known_count: int, known_images: float, novel_images: float) -> float:
    """Return the expected number of classes among `novel_images`, if they are as diverse as `known_images`.

    By Fisher's logarithmic series (Fisher, Corbet and Williams, 1943), n images contain α log(1 + n / α) classes.
    """
    known_images = max(known_images, 2 * known_count)
    alpha = brentq(lambda alpha: alpha * math.log1p(known_images / alpha) - known_count, 1e-6, known_images)
    return alpha * math.log1p(novel_images / alpha)
