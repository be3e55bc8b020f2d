"""Match the images of a query site to those of a reference site, and find those that have no match."""

import torch
from torch import Tensor

from gbd_bench.clustering.linear import CHUNK_ROWS, EPSILON

_NEIGHBOUR_COUNT = 5
_MATCHING_ITERATIONS = 6
_MATCHING_COMPONENTS = 64
_MAX_POOL_IMAGES = 3000
_MAX_MATCHED_QUANTILE = 0.75  # Query images with a higher distance ratio are not paired.
_BASELINE_QUANTILE = 0.3  # Low, since a site-specific class may be much of a site.
_SITE_SPECIFIC_FACTOR = 1.75  # In multiples of the baseline distance ratio.


def find_mutual_nearest_neighbours(points: Tensor, reference_rows: Tensor, query_rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the reference and query rows of the closer half of the mutual nearest neighbours (Haghverdi et al., 2018).

    A class that only one site has gets few pairs. Matching whole sites would treat it as part of the shift.
    """
    reference, query = points[reference_rows, :_MATCHING_COMPONENTS], points[query_rows, :_MATCHING_COMPONENTS]
    reference_indices, query_indices = torch.arange(len(reference)), torch.arange(len(query))
    for _ in range(_MATCHING_ITERATIONS):
        reference, query = _normalise_by_rows(reference, reference_indices), _normalise_by_rows(query, query_indices)
        similarity = _compute_dice_similarity(reference, query)
        thresholds = [similarity.topk(_NEIGHBOUR_COUNT, dim).values.amin(dim, keepdim=True) for dim in (0, 1)]
        mutual = (similarity >= thresholds[0]) & (similarity >= thresholds[1])
        close = mutual & (similarity >= similarity[mutual].median())
        ratios = _compute_distance_ratios(reference, query)
        typical = close & (ratios <= ratios.quantile(_MAX_MATCHED_QUANTILE))
        reference_indices, query_indices = (typical if typical.any() else close).nonzero().T
    return reference_rows[reference_indices], query_rows[query_indices]


def find_site_specific_points(points: Tensor, is_reference: Tensor) -> Tensor:
    """Return a mask [n] of the aligned `points` [n, e] that are much farther from the reference site than their own."""
    ratios = _compute_distance_ratios(points[is_reference], points[~is_reference])
    is_specific = ratios > _SITE_SPECIFIC_FACTOR * ratios.quantile(_BASELINE_QUANTILE)
    return torch.zeros_like(is_reference).masked_scatter(~is_reference, is_specific)


def _compute_distance_ratios(reference: Tensor, query: Tensor) -> Tensor:
    """Return each query point's distance to its nearest neighbours in `reference`, divided by that in `query`."""

    def sum_distances(pool: Tensor) -> Tensor:
        pool = pool[:: len(pool) // _MAX_POOL_IMAGES + 1]
        k = min(_NEIGHBOUR_COUNT + 1, len(pool))
        nearest = torch.cat([_compute_dice_similarity(chunk, pool).topk(k).values for chunk in query.split(CHUNK_ROWS)])
        return (1 - nearest[:, 1:]).sum(1) + EPSILON  # The nearest neighbour may be the point itself.

    return sum_distances(reference) / sum_distances(query)


def _compute_dice_similarity(left: Tensor, right: Tensor) -> Tensor:
    """Return Dice coefficients [m, n]. The cosine would pair a distant class with any class in the same direction."""
    return 2 * left @ right.T / (left.square().sum(1)[:, None] + right.square().sum(1) + EPSILON)


def _normalise_by_rows(points: Tensor, rows: Tensor) -> Tensor:
    """Shift and scale `points` so that `rows` have a mean of zero and a median norm of one."""
    points = points - points[rows].mean(0)
    norm = points[rows].norm(dim=1).median()
    return points / norm if norm > EPSILON else points
