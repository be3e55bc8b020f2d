"""Ward's agglomerative clustering (Ward, 1963), on the device and without the full distance matrix.

Ward linkage is reducible: a merged cluster is never nearer to a third than the nearer of its parts was. So all pairs of
reciprocal nearest neighbours can merge in one step, and the dendrogram equals that of merging one pair per step.
"""

import math

import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

_MAX_CHUNK_DISTANCES = 2**22


def fit_ward(points: Tensor, count: int) -> Tensor:
    """Return clusters [n] of `points` [n, D]: `count` of them, or fewer if there are fewer distinct points."""
    centres, leaves, sizes = points.unique(dim=0, return_inverse=True, return_counts=True)
    leaf_count = len(centres)
    if leaf_count <= count:
        return leaves
    pairs, costs = _compute_merges(centres.double(), sizes.double())
    left, right = pairs[:, costs.argsort(stable=True)[: leaf_count - count]].cpu().numpy()
    _, clusters = connected_components(coo_array((left + 1, (left, right)), (leaf_count, leaf_count)), directed=False)
    return torch.from_numpy(clusters).to(leaves)[leaves]


def _compute_merges(centres: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Return, for every merge, one leaf of each merged cluster [2, n - 1] and the increase in inertia [n - 1]."""
    active = stale = torch.arange(len(centres), device=centres.device)
    nearest, nearest_cost = torch.empty_like(active), torch.empty_like(sizes)
    pairs, costs = [], []
    while len(active) > 1:
        active_centres = centres[active]
        for rows in stale.split(max(1, _MAX_CHUNK_DISTANCES // len(active))):
            linkage = torch.cdist(centres[rows], active_centres).square_() / (1 / sizes[rows, None] + 1 / sizes[active])
            nearest_cost[rows], indices = linkage.masked_fill_(rows[:, None] == active, math.inf).min(1)
            nearest[rows] = active[indices]
        targets = active[(nearest[nearest[active]] == active) & (active < nearest[active])]
        if not len(targets):  # Ties can produce a cycle of nearest neighbours with no reciprocal pair.
            targets = active[nearest_cost[active].argmin()][None]
        sources = nearest[targets]
        pairs.append(torch.stack([targets, sources]))
        costs.append(nearest_cost[targets])
        sizes[targets] += sizes[sources]
        centres[targets] = centres[targets].lerp(centres[sources], (sizes[sources] / sizes[targets])[:, None])
        active = active[~torch.isin(active, sources)]
        stale = active[torch.isin(nearest[active], pairs[-1])]
    return torch.cat(pairs, dim=1), torch.cat(costs)
