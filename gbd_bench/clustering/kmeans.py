"""Semi-supervised k-means (Vaze et al., 2022): labelled points keep their class, the others take the nearest centre.

R restarts run as a batch, with one matrix product and one host read per iteration. U counts the unlabelled points.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from gbd_bench.core.errors import GbdError
from gbd_bench.core.task import UNLABELLED
from gbd_bench.models.runtime.linear import linear

_TOLERANCE = 1e-4
_MAX_BATCH_DISTANCES = 2**24


@dataclass(frozen=True)
class KMeansResult:
    """Clusters [n] in the order of the points, centres [K, D], and the sum of squared distances to them."""

    clusters: Tensor
    centres: Tensor
    inertia: Tensor


def fit_kmeans(
    points: Tensor,
    labels: Tensor,
    count: int,
    generator: torch.Generator,
    *,
    restarts: int = 10,
    iterations: int = 10,
    two_phase: bool = False,
    balanced: bool = False,
) -> KMeansResult:
    """Partition `points` [n, D] into `count` clusters, and return the restart with the least inertia.

    Args:
        labels: [n] the cluster of each labelled point, -1 for the others. If all are -1, this is plain k-means.
        generator: A CPU generator, so that every device gets the same draws.
        iterations: The limit for each phase.
        two_phase: SelEx's variant (Rastegar et al., 2024), whose first phase fixes the labelled classes' centres.
        balanced: In that first phase, push the clusters towards equal sizes.
    """
    kmeans = SemiSupervisedKMeans(points, labels, count)
    draws = torch.rand(restarts, len(kmeans.unlabelled_clusters), generator=generator).to(points.device)
    results = [
        kmeans.fit(kmeans.initialise_centres(batch), iterations, two_phase=two_phase, balanced=balanced)
        for batch in draws.split(max(1, _MAX_BATCH_DISTANCES // (len(points) * count)))
    ]
    return min(results, key=lambda result: result.inertia.item()) if len(results) > 1 else results[0]


class SemiSupervisedKMeans:
    """One clustering problem. Labelled points never change cluster, so only their sums and counts are stored."""

    def __init__(self, points: Tensor, labels: Tensor, count: int) -> None:
        self.labels = labels.to(points.device)
        self.unlabelled_rows = (self.labels == UNLABELLED).nonzero()[:, 0]
        self.unlabelled = points[self.unlabelled_rows]
        self.squared_norms = torch.linalg.vector_norm(self.unlabelled, dim=1).square()
        # Adding one to the labels puts the unlabelled points in bin 0, which is dropped.
        sums, sizes = _sum_clusters(points, self.labels[None] + 1, count + 1)
        self.class_sums, self.class_sizes = sums[0, 1:], sizes[0, 1:]
        self.class_means = self.class_sums / self.class_sizes.clamp_min(1)[:, None]
        self.sum_of_squares = torch.linalg.vector_norm(points, dim=1).double().square().sum()
        if not self.sum_of_squares.isfinite():
            raise GbdError("The features to cluster are not finite. If training diverged, lower lr with --set.")
        self.unlabelled_clusters: list[int] = (self.class_sizes == 0).nonzero()[:, 0].tolist()

    def initialise_centres(self, draws: Tensor) -> Tensor:
        """Return centres [R, K, D]: the class means, then k-means++ with uniform `draws` [R, unlabelled clusters]."""
        centres = self.class_means.repeat(len(draws), 1, 1)
        if not len(self.unlabelled) or not self.unlabelled_clusters:
            return centres
        known = self.class_means[self.class_sizes > 0]
        nearest = self._compute_partial_distances(known[None]).amin(2) + self.squared_norms if len(known) else None
        for index, draw in zip(self.unlabelled_clusters, draws.T, strict=True):
            weights = torch.ones_like(self.squared_norms) if nearest is None else nearest.clamp_min(0)
            cumulative = weights.expand(len(draws), -1).cumsum(1, dtype=torch.float64)
            seed_rows = torch.searchsorted(cumulative, draw[:, None] * cumulative[:, -1:])[:, 0]
            centres[:, index] = self.unlabelled[seed_rows]
            distances = self._compute_partial_distances(centres[:, index, None])[..., 0] + self.squared_norms
            nearest = distances if nearest is None else nearest.minimum(distances)
        return centres

    def fit(self, centres: Tensor, iterations: int, *, two_phase: bool = False, balanced: bool = False) -> KMeansResult:
        """Run Lloyd's algorithm from each set of `centres` [R, K, D], and return the iterate with the least inertia."""
        assignment = self.unlabelled_rows.new_zeros(len(centres), len(self.unlabelled))
        # Each restart's best iterate so far: clusters [R, U], centres [R, K, D] and inertia [R].
        best = KMeansResult(assignment, centres.clone(), self.sum_of_squares.new_full((len(centres),), math.inf))
        centres = centres.clone()
        if two_phase:
            self._run_phase(centres, best, iterations, fixed=True, balanced=balanced)
        self._run_phase(centres, best, iterations, fixed=False, balanced=False)
        restart = int(best.inertia.argmin())
        clusters = self.labels.index_put((self.unlabelled_rows,), best.clusters[restart])
        return KMeansResult(clusters, best.centres[restart], best.inertia[restart])

    def _run_phase(self, centres: Tensor, best: KMeansResult, iterations: int, *, fixed: bool, balanced: bool) -> None:
        """Update `centres` and `best` in place until convergence. With `fixed`, labelled classes keep their centres."""
        count = centres.shape[1]
        active = torch.arange(len(centres), device=centres.device)
        for iteration in range(iterations):
            previous = centres[active]
            distances = self._compute_partial_distances(previous)
            min_distances, assignment = distances.min(2)
            labelled_terms = previous * (self.class_sizes[:, None] * previous - 2 * self.class_sums)
            inertia = self.sum_of_squares + labelled_terms.sum((1, 2), dtype=torch.float64)
            inertia += min_distances.sum(1, dtype=torch.float64)
            if balanced:
                capacity = math.ceil(len(self.labels) / count) - self.class_sizes
                squared_distances = distances + self.squared_norms[:, None]
                assignment = rebalance_clusters(assignment, squared_distances, capacity, iteration)

            sums, sizes = _sum_clusters(self.unlabelled, assignment, count)
            sizes = sizes + self.class_sizes
            movable = (sizes > 0) & (self.class_sizes == 0) if fixed else sizes > 0
            updated = ((sums + self.class_sums) / sizes[..., None]).where(movable[..., None], previous)
            improved = inertia < best.inertia[active]
            best.clusters[active] = assignment.where(improved[:, None], best.clusters[active])
            best.centres[active] = updated.where(improved[:, None, None], best.centres[active])
            best.inertia[active] = inertia.where(improved, best.inertia[active])
            centres[active] = updated
            active = active[(updated - previous).norm(dim=2).sum(1).square() >= _TOLERANCE]
            if not len(active):
                break

    def _compute_partial_distances(self, centres: Tensor) -> Tensor:
        """Return the squared distances [R, U, K] to `centres` [R, K, D], minus each point's squared norm."""
        flat = centres.flatten(0, 1)
        return linear(self.unlabelled, -2 * flat, flat.square().sum(1)).unflatten(1, centres.shape[:2]).transpose(0, 1)


def rebalance_clusters(assignment: Tensor, distances: Tensor, capacity: Tensor, pass_count: int) -> Tensor:
    """Balance `assignment` [R, U] as SelEx does: overfull clusters evict their farthest points to the nearest open one.

    `distances` is [R, U, K], and `capacity` [K] counts unlabelled points. A cluster that its labelled points overfill
    has a negative capacity, and evicts that many points in each pass.
    """
    indices = torch.arange(assignment.shape[1], device=assignment.device).expand_as(assignment)
    for _ in range(pass_count):
        sizes = _count_members(assignment, len(capacity))
        is_open = (sizes < capacity) | (sizes == 1)
        retained_counts = sizes.where(is_open, capacity.where(capacity >= 0, sizes + capacity))
        # Sorted by cluster and then by distance, a cluster's evicted points are the end of its segment.
        by_distance = distances.gather(2, assignment[..., None])[..., 0].argsort(dim=1, stable=True)
        order = by_distance.gather(1, assignment.gather(1, by_distance).argsort(dim=1, stable=True))
        ranks = torch.empty_like(order).scatter_(1, order, indices)
        evicted = ranks >= (sizes.cumsum(1) - sizes + retained_counts).gather(1, assignment)
        nearest_open = distances.where(is_open[:, None], math.inf).argmin(2)
        assignment = nearest_open.where(evicted & is_open.any(1, keepdim=True), assignment)
    return assignment


def _count_members(assignment: Tensor, count: int) -> Tensor:
    """Return the cluster sizes [R, K]. `bincount` would read the largest value back from the device."""
    return assignment.new_zeros(len(assignment), count).scatter_add_(1, assignment, torch.ones_like(assignment))


def _sum_clusters(points: Tensor, assignment: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return each cluster's sum [R, K, D] and size [R, K], for `points` [n, D] and their `assignment` [R, n]."""
    sizes = _count_members(assignment, count)
    compute_sums = _sum_by_sorting if points.is_cpu else _sum_by_matmul
    return compute_sums(points, assignment, sizes).unflatten(0, sizes.shape), sizes


def _sum_by_sorting(points: Tensor, assignment: Tensor, sizes: Tensor) -> Tensor:
    """Sum with one addition per point."""
    offsets = sizes.flatten().cumsum(0) - sizes.flatten()
    return F.embedding_bag(assignment.argsort(dim=1, stable=True).flatten(), points, offsets, mode="sum")


def _sum_by_matmul(points: Tensor, assignment: Tensor, sizes: Tensor) -> Tensor:
    """Sum with K times the arithmetic, but in parallel and, unlike a GPU's atomic additions, deterministically."""
    is_member = assignment[:, None] == torch.arange(sizes.shape[1], device=points.device)[:, None]
    return is_member.flatten(0, 1).to(points.dtype) @ points
