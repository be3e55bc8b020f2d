import pytest
import torch

from gbd_bench.clustering.class_count import estimate_class_count
from gbd_bench.core.errors import GbdError
from tests.methods.golden import make_blobs


@pytest.mark.parametrize(("classes", "known"), [(6, 3), (12, 6), (16, 10)])
def test_estimate_is_close_for_well_separated_classes(classes, known):
    points, _, labels = make_blobs([30] * classes, known, spread=0.03)
    assert classes <= estimate_class_count(points, labels, torch.Generator().manual_seed(0)) <= classes + 2


@pytest.mark.parametrize(("labels", "allowed"), [([0, 1, 2], {3}), ([0, 1, -1], {2, 3}), ([0, -1], {1, 2})])
def test_estimate_stays_within_the_bounds_of_a_tiny_dataset(labels, allowed):
    assert estimate_class_count(torch.ones(len(labels), 4), torch.tensor(labels), torch.Generator()) in allowed


def test_estimate_requires_labels():
    with pytest.raises(GbdError, match="--clusters N"):
        estimate_class_count(torch.randn(9, 4), torch.full((9,), -1), torch.Generator())
