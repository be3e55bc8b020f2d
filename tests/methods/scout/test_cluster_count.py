import numpy as np
import pytest
import torch

from gbd_bench.methods.scout import fit
from gbd_bench.methods.scout.cluster_count import CountEstimate, predict_class_count
from tests.methods.scout.helpers import FAST_SETTINGS, make_gaussian_features
from tests.methods.scout.test_real_sites import load_sample


def test_predicted_count_matches_a_chinese_restaurant_process():
    def compute_expected_class_count(image_count):
        return (3 / (3 + np.arange(image_count))).sum()

    assert predict_class_count(round(compute_expected_class_count(1000)), 1000, 100) == pytest.approx(
        compute_expected_class_count(100), rel=0.05
    )
    assert predict_class_count(5, 1000, 0) == 0


@pytest.mark.parametrize("tail", [[12], [20, 12, 8]])
def test_small_classes_are_counted_exactly(tail):
    features, labels, truth = make_gaussian_features([300, 200, 150, 100, *tail], [150, 100, 75, 50])
    assert torch.equal(fit(features, labels, None, settings=FAST_SETTINGS).clusters, truth)


def test_range_always_allows_a_novel_class():
    features, labels, _ = make_gaussian_features([60] * 3, [30] * 3)
    result = fit(features, labels, None, settings=FAST_SETTINGS)
    assert result.clusters.max() == 2
    assert result.novel_range[0] == 0 < result.novel_range[1]
    assert fit(features, labels, 3, settings=FAST_SETTINGS).novel_range is None


def test_candidates_are_the_groups_that_the_maximum_count_adds():
    clusters = torch.tensor([0] * 9 + [1] * 9)
    finest = torch.tensor([0] * 4 + [4] * 2 + [1] * 3 + [2] * 4 + [3] * 5)
    candidates = CountEstimate(1, 1, 4, finest).find_candidates(clusters, known_count=1)
    assert candidates.tolist() == [-1] * 6 + [1] * 3 + [0] * 4 + [-1] * 5


@pytest.mark.reference
def test_single_novel_class_of_real_cells_is_not_split(shared):
    cells = load_sample(shared / "data/images/blood_pbc", 400)
    counts = []
    for name in ("basophil", "eosinophil", "erythroblast", "platelet"):
        novel = cells.class_names[cells.classes] == name
        known = np.unique(cells.classes[~novel]).searchsorted(cells.classes)
        labels = torch.from_numpy(np.where(novel | (np.arange(400) % 2 == 0), -1, known))
        counts.append(int(fit(cells.extract_features("None"), labels).clusters.max()) + 1 - 10)
    # With ten known classes, the prior expects five or six classes among this many novel images.
    assert min(counts) == 1
    assert np.mean(counts) <= 2
