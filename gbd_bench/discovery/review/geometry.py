"""Compute what the review page shows of each image's position in the embedding."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.stats import rankdata
from sklearn.metrics import silhouette_score
from torch import Tensor
from torch.nn.functional import normalize

from gbd_bench.clustering.kmeans import KMeansResult, fit_kmeans
from gbd_bench.core.arrays import BoolArray, FloatArray, IntArray
from gbd_bench.core.task import UNLABELLED
from gbd_bench.discovery.search.index import SearchIndex
from gbd_bench.discovery.search.ranking import compute_rarity_factors
from gbd_bench.reports.layout import compute_layout, group_rows

NEIGHBOUR_COUNT = 8
_SUGGESTIONS_PER_COHORT = 10
_MAX_SUBGROUPS = 4
_MAX_SILHOUETTE_ROWS = 500
_ROWS_PER_CELL, _PROBED_CELL_COUNT = 500, 10


@dataclass(frozen=True)
class Geometry:
    """Arrays with one row for each image, except `suggested_rows`.

    Attributes:
        coordinates: [n, 2] on the map, from 0 to 1.
        neighbours: [n, NEIGHBOUR_COUNT] the first results of a search for the image.
        typicality: From 0 at the edge of the image's cohort to 1 at its centre.
        subgroups: The image's subgroup, numbered across all cohorts. `subgroup_typicality` is relative to it.
        nearest_classes: The nearest known class other than the image's cohort, or -1.
        suggested_rows: The rows to label first: a random sample of each cohort, since rows are ordered by hash.
            Labelling the most typical or the least confident images did not improve the next run more.
    """

    coordinates: FloatArray
    neighbours: IntArray
    typicality: FloatArray
    subgroups: IntArray
    subgroup_typicality: FloatArray
    nearest_classes: IntArray
    suggested_rows: IntArray


def compute_geometry(
    points: Tensor, clusters: IntArray, known_class_count: int, fit_mask: BoolArray, index: SearchIndex
) -> Geometry:
    """Describe `points` [n, d], whose `clusters` [n] are consecutive from 0, with the known classes first.

    Only the rows of `fit_mask` are divided into subgroups, and only the unchecked rows of `index` are suggested.
    """
    cluster_rows = group_rows(clusters)
    subgroups = clusters * _MAX_SUBGROUPS
    for rows in cluster_rows:
        subgroups[rows[fit_mask[rows]]] += find_subgroups(points[rows[fit_mask[rows]]])

    centres = torch.stack([points[rows].mean(0) for rows in cluster_rows])
    class_distances = torch.cdist(points, centres[:known_class_count]).numpy()
    class_distances[clusters[:, None] == np.arange(known_class_count)] = np.inf
    suggestions = [rows[index.unchecked_mask[rows]][:_SUGGESTIONS_PER_COHORT] for rows in cluster_rows]
    return Geometry(
        coordinates=compute_layout(points, clusters),
        neighbours=find_nearest_neighbours(index, min(NEIGHBOUR_COUNT, len(points) - 1)),
        typicality=_compute_typicality(points, clusters),
        subgroups=subgroups,
        subgroup_typicality=_compute_typicality(points, subgroups),
        # The padding column is the argmin if all distances are infinite, which gives -1.
        nearest_classes=np.pad(class_distances, [(0, 0), (1, 0)], constant_values=np.inf).argmin(1) - 1,
        suggested_rows=np.concatenate(suggestions),
    )


def find_subgroups(points: Tensor) -> IntArray:
    """Return the k-means partition [n] with the best silhouette score, or all 0 if there are too few `points`."""
    counts = range(2, min(_MAX_SUBGROUPS, len(points) // 2) + 1)
    sample = slice(None, None, len(points) // _MAX_SILHOUETTE_ROWS + 1)
    partitions = [_fit_unlabelled_kmeans(points, count).clusters.numpy() for count in counts]
    return max(
        (partition for partition in partitions if len(set(partition[sample])) > 1),
        key=lambda partition: silhouette_score(points[sample].numpy(), partition[sample]),
        default=np.zeros(len(points), dtype=np.int64),
    )


def find_nearest_neighbours(index: SearchIndex, count: int) -> IntArray:
    """Return the first results [n, count] of `search` for each row. Above 5,000 rows, probe only near k-means cells."""
    points = normalize(torch.tensor(index.codes, dtype=torch.float32))
    # With the rarity factor as an extra coordinate, the whole score is a dot product.
    factors = (torch.tensor(factor, dtype=torch.float32)[:, None] for factor in compute_rarity_factors(index))
    queries, keys = (torch.cat([points, factor], 1) for factor in factors)
    kmeans = _fit_unlabelled_kmeans(points, len(points) // _ROWS_PER_CELL + 1, restarts=1)
    nonempty_cells, cells = kmeans.clusters.unique(return_inverse=True)
    centres = kmeans.centres[nonempty_cells]
    cell_rows = [torch.from_numpy(rows) for rows in group_rows(cells.numpy())]
    neighbours = torch.empty(len(points), count, dtype=torch.long)
    for rows, order in zip(cell_rows, torch.cdist(centres, centres).argsort(1), strict=True):
        candidates = torch.cat([cell_rows[cell] for cell in order])[: len(rows) + _ROWS_PER_CELL * _PROBED_CELL_COUNT]
        for chunk in rows.split(1024):
            scores = queries[chunk] @ keys[candidates].T
            scores.masked_fill_(chunk[:, None] == candidates, -torch.inf)
            neighbours[chunk] = candidates[scores.topk(count).indices]
    return neighbours.numpy()


def _fit_unlabelled_kmeans(points: Tensor, cluster_count: int, restarts: int = 3) -> KMeansResult:
    no_labels = torch.full((len(points),), UNLABELLED)
    return fit_kmeans(points, no_labels, cluster_count, torch.Generator().manual_seed(0), restarts=restarts)


def _compute_typicality(points: Tensor, groups: IntArray) -> FloatArray:
    """Return one minus the quantile [n] of each point's distance to the centre of its group."""
    typicality = np.zeros(len(points))
    for rows in group_rows(groups):
        distances = (points[rows] - points[rows].mean(0)).norm(dim=1)
        typicality[rows] = 1 - (rankdata(distances.numpy()) - 0.5) / len(rows)
    return typicality
