import pytest
import torch
from scipy.cluster.hierarchy import fcluster, linkage

from gbd_bench.clustering.ward import fit_ward
from tests.methods.golden import is_same_partition


def fit_ward_with_scipy(points, count):
    return torch.from_numpy(fcluster(linkage(points.numpy(), "ward"), count, "maxclust"))


@pytest.mark.parametrize("count", [1, 2, 7, 60])
@pytest.mark.parametrize("width", [1, 3, 40])
def test_clusters_match_scipy(count, width, device):
    points = torch.randn(150, width, generator=torch.Generator().manual_seed(width))
    points = torch.cat([points, points[:30], points[:5]])
    assert is_same_partition(fit_ward(points.to(device), count).cpu(), fit_ward_with_scipy(points, count))


def test_requested_count_is_returned_despite_ties():
    grid = torch.cartesian_prod(torch.arange(6.0), torch.arange(6.0))
    assert fit_ward(grid, 5).unique().tolist() == [0, 1, 2, 3, 4]
    assert fit_ward(torch.ones(9, 2), 3).tolist() == [0] * 9
