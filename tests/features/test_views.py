from itertools import permutations

import pytest
import torch

from gbd_bench.features.cache.directory import clear_caches
from gbd_bench.features.trunk import Trunk
from gbd_bench.features.views import OnlineViews, ViewBank
from gbd_bench.models.loading.loader import load_backbone
from gbd_bench.models.runtime.device import Hardware, choose_hardware
from tests.toy import make_toy_task


@pytest.fixture
def trunk(tiny_backbone, device):
    hardware = choose_hardware(device)
    return Trunk(load_backbone(str(tiny_backbone), hardware.device), hardware)


def test_a_bank_samples_every_pair_of_different_views(trunk):
    bank = ViewBank(make_toy_task(2), trunk, 2, 3)
    tokens = bank.sample_view_pairs(torch.zeros(200, dtype=torch.long), torch.rand(400, 3))
    first, second = tokens.flatten(1).float().unique(dim=0, return_inverse=True)[1].chunk(2)
    assert set(zip(first.tolist(), second.tolist(), strict=True)) == set(permutations(range(3), 2))


def test_the_centre_view_is_identical_from_every_source(trunk, monkeypatch):
    task, rows = make_toy_task(11), torch.arange(11)
    expected = OnlineViews(task, trunk, 2).get_centre_views(rows, 2, use_cache=False)
    assert torch.equal(OnlineViews(task, trunk, 2).get_centre_views(rows, 2, use_cache=True), expected)
    clear_caches()
    ViewBank(make_toy_task(3), trunk, 2, 2)  # Caches a subset first, in different batches.
    assert torch.equal(ViewBank(task, trunk, 2, 2).get_centre_views(rows, 2, use_cache=False), expected)
    monkeypatch.setattr(Hardware, "has_free_memory", lambda *_: False)
    assert torch.equal(ViewBank(task, trunk, 2, 2).get_centre_views(rows, 2, use_cache=False), expected)
    assert torch.equal(OnlineViews(task, trunk, 2).get_centre_views(rows, 2, use_cache=False), expected)
