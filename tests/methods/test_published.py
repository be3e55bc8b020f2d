"""The speed baseline computes the same results as the optimised code, so their times are comparable."""

import math

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks.published import Baseline, kmeans, losses, models
from gbd_bench.clustering.kmeans import SemiSupervisedKMeans
from gbd_bench.models.scan import Scan
from tests.methods.golden import assert_close, load_golden, make_blobs


def test_losses_match_the_authors():
    golden = load_golden("gcd_loss")
    assert_close(losses.compute_gcd_loss(golden["z"], golden["y"].repeat(2)), golden["total"])

    golden = load_golden("legogcd", "c1")
    labels = golden["y"].repeat(2)
    total = losses.compute_simgcd_loss(golden["z"], golden["logits"], labels, epoch=100)
    assert_close(total, load_golden("simgcd", "c3")["total"])
    golden = load_golden("legogcd", "c0")
    extra = losses.compute_legogcd_terms(golden["logits"], labels, 4, golden["prior_in"])
    assert_close(extra, 0.65 * golden["view_kl"] + 2 * golden["ler"])

    golden = load_golden("selex", "c0")
    pseudo = [golden[f"pseudo{v}"].repeat(2) for v in range(3)]
    centres = [golden[f"centres{v}"] for v in range(3)]
    radii = [torch.cdist(level, level).fill_diagonal_(math.inf).amin(1) for level in centres]
    total = losses.compute_selex_loss(golden["z"], golden["h"], golden["y"].repeat(2), pseudo, radii)
    assert total.item() == pytest.approx(golden["total"].item(), rel=1e-6)


def test_scan_is_the_same_layer():
    optimised, baseline = Scan(24).double(), models.Scan(24).double()
    tokens = 3 * torch.randn(4, 20, 24).double()
    assert not baseline.load_state_dict(optimised.state_dict(), strict=False).missing_keys
    assert_close(baseline(tokens[:, 0], tokens[:, 1:]), optimised(tokens[:, 0], tokens[:, 1:]))


@pytest.mark.parametrize("two_phase", [False, True])
def test_kmeans_finds_the_same_clusters(two_phase):
    points, _, labels = make_blobs([40] * 6, known=3, spread=0.4)
    points, draws = points.double(), torch.tensor([0.2, 0.9, 0.5])
    optimised = SemiSupervisedKMeans(points, labels, 6)
    expected = optimised.fit(optimised.initialise_centres(draws[None]), 10, two_phase=two_phase)
    actual = kmeans.fit(points, labels, kmeans.initialise_centres(points, labels, 6, draws), 10, two_phase)
    assert_close(actual, (expected.clusters, expected.centres))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("method", "scan", "autocast"),
    [("simgcd", False, False), ("legogcd", False, True), ("gcd", False, False), ("selex", True, True)],
)
def test_an_epoch_trains_only_the_last_blocks(tmp_path, device, method, scan, autocast):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("No CUDA device")
    paths = [tmp_path / f"{row}.png" for row in range(6)]
    for row, path in enumerate(paths):
        Image.fromarray(np.random.default_rng(row).integers(256, size=(3, 4, 3), dtype=np.uint8)).save(path)
    run = Baseline(method, paths, [0, 1, -1, -1, -1, -1], 3, 2, "test_vit", False, device, autocast, scan, 6, 0)
    before = [block.mlp.fc1.weight.clone() for block in run.encoder.vit.blocks]
    seconds = run.run_epoch()
    after = [block.mlp.fc1.weight for block in run.encoder.vit.blocks]
    changed = [not torch.equal(*pair) for pair in zip(before, after, strict=True)]
    assert changed == [False] * 4 + [method == "selex", True]
    assert all(weight.isfinite().all() for weight in after)
    assert len(run.predictions) == (6 if method == "selex" else 4)
    assert 0 < seconds["steps"] < seconds["total"]
