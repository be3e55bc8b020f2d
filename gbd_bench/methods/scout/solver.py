"""Find the novel clusters by multi-start optimisation: initialise by k-means, refine by EM, and take a consensus."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from gbd_bench.clustering import linear
from gbd_bench.clustering.linear import CHUNK_ROWS, EPSILON
from gbd_bench.methods.scout.mixture import Mixture, MixtureResult
from gbd_bench.methods.scout.settings import ScoutSettings

_MAX_POOL_IMAGES = 4096  # Neighbours and seeds come from a pool of bounded size, which keeps the cost linear.
_SMOOTHING_WEIGHT = 0.7
_MIN_NEIGHBOUR_LIMIT = 5
_MAX_UNLABELLED_PER_LABEL = 5  # From this ratio on, a class's prior is unreliable.
_UNGUIDED_BASE_WEIGHT = 0.3
_AGREEMENT_WEIGHT = 2.0
_VOTE_TEMPERATURE = 0.3  # The objective of the true classes is often this far below the best restart's.
_RESTARTS_PER_SPACE = 4  # Consecutive restarts that are initialised in the same space.
_CONSENSUS_ITERATIONS = 3
_SEED_CANDIDATES = 3
_LLOYD_ITERATIONS = 10


class MultiStartSolver:
    """Solves one `mixture` of `points` [n, d] with L known classes, for any number of novel clusters."""

    def __init__(self, points: Tensor, mixture: Mixture, settings: ScoutSettings, generator: torch.Generator) -> None:
        self.mixture, self.settings, self.generator = mixture, settings, generator
        self.one_hot_labels = one_hot = linear.encode_one_hot(mixture.labels, mixture.known_count)
        priors = mixture.priors
        self.probabilities = priors.probabilities if priors else F.pad(torch.zeros_like(one_hot), (0, 1), value=1)
        pool_weights = self.probabilities[:, -1] * mixture.unlabelled + 0.1
        self.pool_rows = torch.multinomial(pool_weights, min(_MAX_POOL_IMAGES, len(points)), generator=generator)
        # In a small dataset, or among few novel images, a large neighbourhood would span several classes.
        novel_images = int(mixture.unlabelled.sum() - (priors.unlabelled_counts.sum() if priors else 0))
        k = min(settings.neighbours, len(points) // 20 + 1, max(_MIN_NEIGHBOUR_LIMIT, novel_images // 10))
        spaces = [points]
        if settings.restarts > _RESTARTS_PER_SPACE:
            # The leading components often encode stain or illumination, so later restarts also try down-weighting them.
            spaces.append(points / (points.std(0, correction=0) + EPSILON).sqrt())
        whitened = (F.normalize(space @ linear.compute_embedding_matrix(space, one_hot)) for space in spaces)
        self.spaces = [_smooth_by_neighbours(space, space[self.pool_rows], k) for space in whitened]
        reliable = priors and (priors.unlabelled_counts < _MAX_UNLABELLED_PER_LABEL * one_hot.sum(0)).all()
        self.guided = (priors is not None, bool(reliable))  # For even and odd restarts.

    def solve(self, novel_count: int) -> MixtureResult:
        """Return the consensus of the best restarts, which is stable under near ties, unlike the single best."""
        objectives, responsibilities = self.run_restarts(novel_count, self.settings.restarts)
        weights = (objectives / _VOTE_TEMPERATURE).softmax(0)
        voters = weights > weights.max() / 100
        consensus = compute_consensus(responsibilities[voters], weights[voters], self.mixture.known_count)
        return self.mixture.refine(consensus, _CONSENSUS_ITERATIONS)

    def run_restarts(self, novel_count: int, max_restarts: int) -> tuple[Tensor, Tensor]:
        """Return the objectives [R] and responsibilities [R, n, L + novel_count] of independent restarts."""
        results = []
        for index in range(min(max_restarts, 1 + 3 * novel_count**2)):  # One or two clusters have few local optima.
            space = self.spaces[index // _RESTARTS_PER_SPACE % 2]
            initial = self._initialise_responsibilities(space, novel_count, guided=self.guided[index % 2])
            results.append(self.mixture.refine(initial, self.settings.iterations).responsibilities)
        stacked = torch.stack(results)
        return torch.tensor([self._compute_objective(result) for result in stacked]), stacked

    def _compute_objective(self, responsibilities: Tensor) -> float:
        agreement = self.mixture.compute_prior_agreement(responsibilities)
        return self.mixture.compute_separation(responsibilities) + _AGREEMENT_WEIGHT * agreement

    def _initialise_responsibilities(self, points: Tensor, novel_count: int, *, guided: bool) -> Tensor:
        """Return responsibilities [n, L + novel_count] from k-means on `points` [n, e].

        A `guided` start partitions the images that the priors consider novel. The priors are unreliable with few
        labels, so an unguided start seeds clusters far from the known classes' means instead.
        """
        known, novel = self.probabilities[:, :-1], self.probabilities[:, -1:]
        if guided and not novel_count:
            return F.normalize(known + EPSILON, p=1)
        base_weight = 0 if guided else _UNGUIDED_BASE_WEIGHT
        weights = (novel[self.pool_rows, 0] + base_weight) * self.mixture.unlabelled[self.pool_rows] + EPSILON
        fixed = points[:0] if guided else linear.compute_cluster_means(points, self.one_hot_labels)
        centres = _fit_weighted_kmeans(points[self.pool_rows], weights, fixed, novel_count, self.generator)
        one_hot = _assign_nearest(points, centres)
        return torch.cat([known, novel * one_hot], dim=1) if guided else one_hot


def compute_consensus(responsibilities: Tensor, weights: Tensor, known_count: int) -> Tensor:
    """Return the weighted mean [n, K] of `responsibilities` [R, n, K]: consensus clustering by relabelling and voting.

    Novel clusters are matched to those of the medoid, the restart with the least weighted squared distance to the rest.
    """
    novel = responsibilities[:, :, known_count:]
    overlaps = torch.einsum("anj,bnk->abjk", novel, novel)
    matchings = [[linear_sum_assignment(pair, maximize=True)[1].tolist() for pair in row] for row in overlaps]
    permutations = torch.tensor(matchings).long()
    products = overlaps.gather(3, permutations[..., None]).sum((2, 3))
    medoid = ((products.diagonal()[:, None] - 2 * products) @ weights).argmin()
    columns = torch.cat([torch.arange(known_count).expand(len(weights), -1), known_count + permutations[medoid]], dim=1)
    relabelled = responsibilities.gather(2, columns[:, None].expand_as(responsibilities))
    return torch.tensordot(weights / weights.sum(), relabelled, 1)


def _smooth_by_neighbours(points: Tensor, pool: Tensor, k: int) -> Tensor:
    """Move unit-norm `points` [n, e] towards the mean of their `k` nearest neighbours in `pool` (mean shift)."""
    nearest = torch.cat([(chunk @ pool.T).topk(k).indices for chunk in points.split(CHUNK_ROWS)])
    return F.normalize(points.lerp(F.embedding_bag(nearest, pool), _SMOOTHING_WEIGHT))


def _assign_nearest(points: Tensor, centres: Tensor) -> Tensor:
    return linear.encode_one_hot((2 * points @ centres.T - centres.square().sum(1)).argmax(1), len(centres))


def _fit_weighted_kmeans(points: Tensor, weights: Tensor, fixed: Tensor, k: int, generator: torch.Generator) -> Tensor:
    """Return the `fixed` centres and `k` new ones, seeded by greedy k-means++ (Arthur and Vassilvitskii, 2007)."""
    costs = F.pad(torch.cdist(points, fixed).square(), (0, 1), value=4).amin(1)  # Unit vectors are at most 2 apart.
    centres = fixed
    for _ in range(k):
        rows = torch.multinomial(weights * (costs + EPSILON), _SEED_CANDIDATES, replacement=True, generator=generator)
        candidate_costs = (2 - 2 * points[rows] @ points.T).clamp_min(0).minimum(costs)
        best = (candidate_costs @ weights).argmin()
        costs, centres = candidate_costs[best], torch.cat([centres, points[rows[best], None]])
    for _ in range(_LLOYD_ITERATIONS):
        responsibilities = weights[:, None] * _assign_nearest(points, centres)[:, len(fixed) :]
        centres = torch.cat([fixed, linear.compute_cluster_means(points, responsibilities)])
    return centres
