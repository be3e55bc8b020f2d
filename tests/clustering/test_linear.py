import pytest
import torch
from sklearn.linear_model import Ridge

from gbd_bench.clustering.linear import Projection, RidgeRegression, encode_one_hot
from tests.methods.scout.helpers import make_gaussian_features


def test_leave_one_out_predictions_equal_refitting_without_each_point():
    points, _, truth = make_gaussian_features([8, 7, 5], [])
    targets = encode_one_hot(truth, 3)
    ridge = RidgeRegression(points, 3.0)
    for row, predicted in enumerate(ridge.predict_leave_one_out(targets)):
        others = torch.arange(len(points)) != row
        refitted = Ridge(3.0).fit(points[others].double(), targets[others].double())
        assert predicted.numpy() == pytest.approx(refitted.predict(points[row][None])[0], abs=2e-3)
    slopes, intercepts = ridge.compute_coefficients(targets)
    assert torch.allclose(points @ slopes + intercepts, ridge.predict_in_sample(targets), atol=1e-4)


def test_projection_finds_the_principal_components():
    features, _, _ = make_gaussian_features([100, 60, 30, 10], [])
    projection = Projection.fit(features, 3)
    expected = torch.linalg.svdvals(projection.standardise(features))[:3]
    assert torch.allclose(projection(features).norm(dim=0), expected, rtol=1e-2)
