import pytest
import torch

from gbd_bench.clustering.linear import encode_one_hot
from gbd_bench.methods.scout.solver import compute_consensus


def test_consensus_relabels_novel_clusters_and_follows_the_weighted_majority():
    majority = torch.tensor([0, 0, 1, 1, 2, 2, 3, 3])
    renumbered = torch.tensor([0, 2, 3, 1])[majority]
    minority = torch.tensor([0, 1, 1, 2, 2, 3, 3, 3])
    responsibilities = torch.stack([encode_one_hot(clusters, 4) for clusters in (minority, majority, renumbered)])
    consensus = compute_consensus(responsibilities, torch.tensor([0.4, 0.31, 0.29]), known_count=1)
    assert torch.equal(consensus.argmax(1), majority)
    assert consensus.amax(1).min() == pytest.approx(0.6)
