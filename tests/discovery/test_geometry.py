from dataclasses import replace

import numpy as np
import torch
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier

from gbd_bench.discovery.review.geometry import compute_geometry, find_nearest_neighbours, find_subgroups
from gbd_bench.discovery.search.ranking import select_next_rows
from gbd_bench.reports.layout import compute_layout
from tests.discovery.indexes import build_unlabelled_index


def make_points(size, centres, width=16):
    points, groups = make_blobs(size, width, centers=centres, random_state=0)
    return torch.tensor(points, dtype=torch.float32), groups


def test_neighbours_match_search_exactly_in_a_small_index_and_approximately_in_a_large_one():
    for size, min_recall in [(900, 0.995), (12_000, 0.95)]:
        index = build_unlabelled_index(make_points(size, 7)[0])
        rows = [*index.rarity.argsort()[-30:], *range(70)]
        expected = np.array([select_next_rows(index, [row], [], 8) for row in rows])
        assert (find_nearest_neighbours(index, 8)[rows, :, None] == expected[:, None]).any(2).mean() >= min_recall


def test_subgroups_recover_separate_blobs():
    points, groups = make_points(300, 3)
    assert adjusted_rand_score(groups, find_subgroups(points)) == 1


def test_the_map_separates_classes_within_one_cohort():
    points, groups = make_points(1500, 6)
    coordinates = compute_layout(points, groups // 2)
    assert (coordinates.min().round(6), coordinates.max().round(6)) == (0, 1)
    assert KNeighborsClassifier().fit(coordinates[::2], groups[::2]).score(coordinates[1::2], groups[1::2]) > 0.99


def test_typicality_nearest_class_and_suggestions():
    points = torch.tensor([0, 1, 2, 9, 20, 21, 22, 24, 25, 26.0])[:, None].repeat(1, 2)
    cohorts = np.array([0, 0, 0, 0, 1, 1, 1, 2, 2, 2])
    index = replace(build_unlabelled_index(points), unchecked_mask=np.arange(10) % 2 == 0)
    geometry = compute_geometry(points, cohorts, 2, np.ones(10, bool), index)
    assert geometry.typicality[:4].argsort().tolist() == [3, 0, 1, 2]
    assert geometry.nearest_classes.tolist() == [1] * 4 + [0] * 3 + [1] * 3
    assert geometry.suggested_rows.tolist() == [0, 2, 4, 6, 8]
    assert (compute_geometry(points, cohorts, 0, np.ones(10, bool), index).nearest_classes == -1).all()
