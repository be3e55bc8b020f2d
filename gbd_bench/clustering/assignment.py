"""Match clusters to known classes on the labelled images, by the Hungarian method (Kuhn, 1955).

A method may number its clusters arbitrarily, as CMS does. Arguments `clusters` and `labels` have shape [n].
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from gbd_bench.core.arrays import IntArray
from gbd_bench.core.task import UNLABELLED


def count_labels_by_cluster(clusters: IntArray, labels: IntArray) -> IntArray:
    """Count the labelled images by cluster (rows) and known class (columns). Both are numbered from 0."""
    labelled = labels != UNLABELLED
    table = np.zeros((clusters.max(initial=-1) + 1, labels.max(initial=-1) + 1), dtype=np.int64)
    np.add.at(table, (clusters[labelled], labels[labelled]), 1)
    return table


def find_best_matching(table: IntArray, tie_breaker: NDArray | float = 0.0) -> tuple[IntArray, IntArray]:
    """Return the rows and columns of the matching that maximises `table + tie_breaker`, without its empty cells."""
    rows, columns = linear_sum_assignment(table + tie_breaker, maximize=True)
    non_empty = table[rows, columns] > 0
    return rows[non_empty], columns[non_empty]


def count_matched_labels(clusters: IntArray, labels: IntArray) -> int:
    """Count the labelled images that are correct under the best matching of clusters to classes."""
    table = count_labels_by_cluster(clusters, labels)
    return int(table[find_best_matching(table)].sum())


def find_known_clusters(clusters: IntArray, labels: IntArray) -> list[int | None]:
    """Return each known class's cluster, or None if all clusters of its labelled images match other classes.

    In a tie, a class is matched to the cluster with the same number.
    """
    labelled = labels != UNLABELLED
    cluster_ids, dense_clusters = np.unique(clusters[labelled], return_inverse=True)
    table = count_labels_by_cluster(dense_clusters, labels[labelled]).T
    same_number = (np.arange(len(table))[:, None] == cluster_ids) & (table > 0)
    classes, columns = find_best_matching(table, same_number / (len(table) + 1))
    cluster_by_class = dict(zip(classes.tolist(), cluster_ids[columns].tolist(), strict=True))
    return [cluster_by_class.get(label) for label in range(len(table))]
