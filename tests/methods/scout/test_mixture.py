import torch

from gbd_bench.clustering.linear import encode_one_hot
from gbd_bench.methods.scout.mixture import Mixture
from tests.methods.scout.helpers import make_gaussian_features


def test_random_clusters_have_no_leave_one_out_separation():
    points, labels, _ = make_gaussian_features([120], [])
    responsibilities = encode_one_hot(torch.arange(120) % 3, 3)
    assert Mixture(points, labels, 0, None, leave_out=False).compute_separation(responsibilities) > 0.5
    assert Mixture(points, labels, 0, None).compute_separation(responsibilities) < 0.15
