"""Match clusters to classes as the protocol defines, and break ties exactly.

A floating-point solver returns an arbitrary optimal matching, and Old and New depend on which. Here each criterion is
one digit of an arbitrary-precision integer, so the optimum is unique.
"""

from dataclasses import dataclass
from heapq import heapify, heappop, heappush

import numpy as np

UNMATCHED = -1


@dataclass(frozen=True)
class ContingencyTable:
    """The image count of each (class, cluster) pair, as a sparse matrix in coordinate format."""

    classes: np.ndarray
    clusters: np.ndarray
    counts: np.ndarray


def build_contingency_table(classes: np.ndarray, clusters: np.ndarray) -> ContingencyTable:
    """Return the table of `classes` [n] and `clusters` [n], which hold a non-negative index for each image."""
    cluster_count = int(clusters.max()) + 1
    cells, counts = np.unique(classes.astype(np.int64) * cluster_count + clusters, return_counts=True)
    return ContingencyTable(cells // cluster_count, cells % cluster_count, counts)


def match_clusters(table: ContingencyTable, known_mask: np.ndarray) -> np.ndarray:
    """Return the cluster [C] of each class, or `UNMATCHED`. A matched cluster has at least one image of its class.

    In descending priority, the matching has: the most hits; the most hits in the classes of `known_mask` [C]; the most
    hits in class 0, class 1 and so on; the lowest cluster index for class 0, class 1 and so on.
    """
    class_count = len(known_mask)
    # The other classes take at most C - 1 clusters, so each class needs only its C best (cluster, count) pairs.
    candidates: list[list[tuple[int, int]]] = [[] for _ in range(class_count)]
    order = np.lexsort((table.clusters, -table.counts))
    for label, cluster, count in np.stack([table.classes, table.clusters, table.counts], axis=1)[order].tolist():
        if len(candidates[label]) < class_count:
            candidates[label].append((cluster, count))

    # Build the digits from the least significant. `digit_weight` exceeds the maximum sum of all lower digits.
    gains: list[dict[int, int]] = [{} for _ in range(class_count)]
    digit_weight = 1
    for label in reversed(range(class_count)):
        gains[label] = {cluster: rank * digit_weight for rank, (cluster, _) in enumerate(reversed(candidates[label]))}
        digit_weight *= len(candidates[label]) + 1
    class_hit_weights = [0] * class_count
    for label in reversed(range(class_count)):
        class_hit_weights[label] = digit_weight
        digit_weight *= max((count for _, count in candidates[label]), default=0) + 1
    any_hit_weight = digit_weight * (int(table.counts.sum()) + 1)
    for label, is_known in enumerate(known_mask.tolist()):
        hit_weight = any_hit_weight + (digit_weight if is_known else 0) + class_hit_weights[label]
        for cluster, count in candidates[label]:
            gains[label][cluster] += count * hit_weight
        gains[label][-1 - label] = 0  # A dummy column, which leaves this class unmatched.
    return np.maximum(_solve_assignment(gains), UNMATCHED)


def _solve_assignment(gains: list[dict[int, int]]) -> list[int]:
    """Return the column of each row that maximises the sum of the sparse `gains[row][column]`.

    This is the Hungarian method, with Dijkstra's algorithm to find the shortest augmenting path for each new row.
    """
    column_by_row: dict[int, int] = {}
    row_by_column: dict[int, int] = {}
    potentials = {column: 0 for row_gains in gains for column in row_gains}
    for new_row, row_gains in enumerate(gains):
        distances = {column: potentials[column] - gain for column, gain in row_gains.items()}
        predecessors = dict.fromkeys(row_gains, new_row)
        queue = [(distance, column) for column, distance in distances.items()]
        heapify(queue)
        visited = set()
        while True:
            min_distance, column = heappop(queue)
            if column in visited:
                continue
            visited.add(column)
            if column not in row_by_column:
                break
            row = row_by_column[column]
            row_distance = min_distance + gains[row][column] - potentials[column]
            for neighbour, gain in gains[row].items():
                if neighbour not in visited:
                    distance = row_distance + potentials[neighbour] - gain
                    if neighbour not in distances or distance < distances[neighbour]:
                        distances[neighbour], predecessors[neighbour] = distance, row
                        heappush(queue, (distance, neighbour))
        for visited_column in visited:
            potentials[visited_column] += min_distance - distances[visited_column]
        while (row := predecessors[column]) != new_row:
            row_by_column[column] = row
            column_by_row[row], column = column, column_by_row[row]
        row_by_column[column], column_by_row[new_row] = new_row, column
    return list(column_by_row.values())
