from itertools import permutations

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from gbd_bench.scoring.matching import UNMATCHED, ContingencyTable, match_clusters


def match_dense_table(table, known_mask):
    classes, clusters = np.nonzero(table)
    return match_clusters(ContingencyTable(classes, clusters, table[classes, clusters]), np.asarray(known_mask))


def count_hits(table, matching):
    return [0 if cluster == UNMATCHED else int(table[row, cluster]) for row, cluster in enumerate(matching)]


def match_by_brute_force(table, known_mask):
    def compute_priority(matching):
        hits = count_hits(table, matching)
        return sum(hits), np.dot(hits, known_mask), hits, [-cluster for cluster in matching]

    columns = [*range(table.shape[1]), *[UNMATCHED] * len(table)]
    matchings = (
        [
            cluster if cluster != UNMATCHED and table[row, cluster] else UNMATCHED
            for row, cluster in enumerate(assignment)
        ]
        for assignment in set(permutations(columns, len(table)))
    )
    return max(matchings, key=compute_priority)


def test_the_matching_equals_the_brute_force_optimum():
    rng = np.random.default_rng(0)
    for _ in range(400):
        table = rng.integers(0, rng.integers(2, 5), rng.integers(1, (5, 7)))
        known_mask = rng.random(len(table)) < 0.5
        assert match_dense_table(table, known_mask).tolist() == match_by_brute_force(table, known_mask), table


def test_ties_are_broken_exactly_beyond_floating_point_precision():
    """Twenty independent 3 x 3 problems, permuted into one table of 60 classes, must keep their solutions."""
    rng = np.random.default_rng(1)
    table, expected = np.zeros((60, 3000), int), np.zeros(60, int)
    known_mask = rng.random(60) < 0.5
    columns = rng.permutation(3000)[:60].reshape(20, 3)
    for rows, clusters in zip(rng.permutation(60).reshape(20, 3), columns, strict=True):
        rows, block = np.sort(rows), rng.integers(5000, 5002, (3, 3))
        table[np.ix_(rows, clusters)] = block
        expected[rows] = count_hits(block, match_by_brute_force(block, known_mask[rows]))
    empty_columns = np.flatnonzero(table.sum(0) == 0)
    table[rng.integers(60, size=len(empty_columns)), empty_columns] = 1
    assert count_hits(table, match_dense_table(table, known_mask)) == expected.tolist()


@pytest.mark.parametrize("shape", [(45, 3000), (45, 45), (80, 12)])
def test_large_tables_reach_the_scipy_optimum_for_any_cluster_order(shape):
    rng = np.random.default_rng(2)
    table, known_mask = rng.poisson(0.7, shape), rng.random(shape[0]) < 0.5
    hits = count_hits(table, match_dense_table(table, known_mask))
    optimum = linear_sum_assignment(table * (table.sum() + 1 + known_mask[:, None]), maximize=True)
    assert (sum(hits), np.dot(hits, known_mask)) == (table[optimum].sum(), table[optimum] @ known_mask[optimum[0]])
    shuffled = table[:, rng.permutation(shape[1])]
    assert count_hits(shuffled, match_dense_table(shuffled, known_mask)) == hits
