"""A model that release 0.1 saved. It was fitted to three clusters, centred on `10 * torch.eye(8)[:3]`."""

from pathlib import Path

import torch

from gbd_bench.discovery.run import DiscoveryRun


def test_a_saved_model_of_format_1_still_assigns():
    metadata, model = DiscoveryRun(Path(__file__).with_name("discovery-model")).load_model()
    assignment = model.assign(10 * torch.eye(8)[[2, 0, 1, 7]])
    assert [metadata.cohorts[cluster] for cluster in assignment.clusters[:3]] == ["novel-1", "lobed", "naïve"]
    assert assignment.outlier.tolist() == [False, False, False, True]
    assert (assignment.novelty[:3] > 0.5).tolist() == [True, False, False]
