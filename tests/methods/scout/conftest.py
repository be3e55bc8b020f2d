import pytest

from gbd_bench.methods.scout import fit
from tests.methods.scout.helpers import FAST_SETTINGS, make_gaussian_features


@pytest.fixture(scope="module")
def long_tail():
    features, labels, truth = make_gaussian_features([400, 150, 80, 60, 20, 8], [200, 75, 40])
    return features, labels, truth, fit(features, labels, 6, settings=FAST_SETTINGS)
