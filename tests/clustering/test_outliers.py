from dataclasses import replace

import numpy as np
import pytest
import torch

from gbd_bench.clustering.outliers import OutlierDetector, select_references
from gbd_bench.methods.scout import ScoutModel, ScoutSettings, fit
from tests.discovery.indexes import label_every_fifth, make_features


@pytest.fixture(scope="module")
def fitted():
    """Return a model whose axes overfit its 240 images in 600 dimensions, and 1,160 held-out images."""
    features, classes = make_features([400, 400, 400, 200], width=600, separation=0.5)
    rows = (np.arange(len(classes)) % 400 < 80) & (classes < 3)
    labels = torch.tensor(label_every_fifth(classes[rows], 3))
    result = fit(features[rows], labels, 3, settings=ScoutSettings(restarts=1))
    points = result.model.projection(features[rows])
    detector, _ = OutlierDetector.cross_fit(points, result.clusters, labels >= 0)
    return replace(result.model, outlier_detector=detector), features[~rows], classes[~rows]


def test_unseen_class_is_flagged_with_a_false_positive_rate_near_five_percent(fitted):
    model, features, classes = fitted
    _, confidence, _, outlier = model.assign(features)
    assert 0.01 < outlier[classes < 3].float().mean() < 0.1
    assert outlier[classes == 3].float().mean() > 0.9
    assert confidence[outlier].max() < 0.5 < 0.85 < confidence[classes < 3].mean()
    assert replace(model, outlier_detector=None).assign(features).outlier.float().mean() < 0.05


def test_saved_model_gives_the_same_assignments(fitted, tmp_path):
    model, features, _ = fitted
    model.save(tmp_path / "model")
    loaded = ScoutModel.load(tmp_path / "model")
    torch.testing.assert_close(loaded.assign(features), model.assign(features))


def test_references_are_the_verified_images_and_few_others():
    classes = torch.tensor([0] * 100 + [1] * 100 + [3] * 4 + [-1] * 9)
    verified = torch.arange(213) < 30
    references = select_references(classes, verified)
    assert (references[:100] == 0).tolist() == verified[:100].tolist()
    assert (references + 1).bincount().tolist() == [159, 30, 20, 0, 4]
    imbalanced = torch.tensor([0] * 50_000 + [1] * 12)
    assert (select_references(imbalanced, imbalanced >= 0) + 1).bincount()[1:].tolist() == [2000, 10]
