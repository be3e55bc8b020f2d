from itertools import permutations

import numpy as np
import pytest

from gbd_bench.clustering.assignment import (
    count_labels_by_cluster,
    count_matched_labels,
    find_best_matching,
    find_known_clusters,
)


def test_contingency_table_counts_only_labelled_images_but_has_a_row_for_every_cluster():
    table = count_labels_by_cluster(np.array([0, 0, 1, 1, 2]), np.array([1, 1, 0, -1, -1]))
    assert table.tolist() == [[0, 2], [1, 0], [0, 0]]


def test_matching_omits_empty_cells():
    rows, columns = find_best_matching(np.array([[3, 1], [0, 0]]))
    assert (rows.tolist(), columns.tolist()) == ([0], [0])


@pytest.mark.parametrize("seed", range(5))
def test_matched_count_equals_an_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    clusters, labels = rng.integers(4, size=30), rng.integers(-1, 4, size=30)
    expected = max((np.array(mapping)[clusters] == labels).sum() for mapping in permutations(range(4)))
    assert count_matched_labels(clusters, labels) == expected


def test_nothing_is_matched_without_labels():
    clusters, labels = np.array([0, 1]), np.array([-1, -1])
    assert count_matched_labels(clusters, labels) == 0
    assert find_known_clusters(clusters, labels) == []


def test_known_clusters_may_have_arbitrary_numbers():
    assert find_known_clusters(np.array([10**12, -5, 3]), np.array([0, 1, -1])) == [10**12, -5]
