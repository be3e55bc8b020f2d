"""SimGCD, and what LegoGCD and LAGCD add to it."""

import pytest
import torch

from gbd_bench.methods.base import Problem
from gbd_bench.methods.lagcd import LAGCD
from gbd_bench.methods.legogcd import LegoGCD
from gbd_bench.methods.simgcd import SimGCD
from tests.methods.golden import (
    FakeContext,
    assert_close,
    assert_gradients,
    build_method,
    load_golden,
    make_batch,
    make_blobs,
)


def assert_loss_matches(method, golden):
    z, logits = golden["z"].requires_grad_(), golden["logits"].requires_grad_()
    terms = method.compute_terms(z, logits, make_batch(golden["y"], golden["epoch"]))
    assert_close(terms, {name: golden[name] for name in terms})
    assert_gradients(terms["total"], golden, z=z, logits=logits)


@pytest.mark.parametrize("case", ["c0", "c1", "c2", "c3"])
def test_simgcd_matches_the_authors(case):
    golden = load_golden("simgcd", case)
    assert_loss_matches(build_method(SimGCD, entropy_weight=golden["eps"].item()).double(), golden)


def test_teacher_temperature_matches_the_authors():
    method = build_method(SimGCD)
    actual = [method.compute_teacher_temperature(epoch) for epoch in range(200)]
    assert_close(actual, load_golden("shared")["teacher_temp"].tolist())


@pytest.mark.parametrize("case", ["c0", "c1", "c2"])
def test_legogcd_matches_the_authors(case):
    golden = load_golden("legogcd", case)
    method = build_method(LegoGCD, entropy_weight=golden["eps"].item(), confidence=golden["thr"].item()).double()
    method.prior.copy_(golden["prior_in"])
    assert_loss_matches(method, golden)
    assert_close(method.prior, golden["prior_out"])


@pytest.mark.parametrize("case", ["c0", "c1", "c2"])
def test_lagcd_matches_the_authors(case):
    golden = load_golden("lagcd_loss", case)
    method = build_method(LAGCD).double()
    method.classify = lambda logits: logits
    pool = golden["pool_logits"]
    for epoch in range(int(golden["epoch"])):
        method.after_epoch(FakeContext(pool, None, epoch))
    assert_loss_matches(method, golden)
    if golden["epoch"] >= 30:  # The authors divide by n + 1, which shifts every logit alike.
        assert_close(method.offset + 0.2 * torch.tensor(len(pool) / (len(pool) + 1)).log(), golden["offset"])


@pytest.mark.parametrize(("epochs", "expected_epoch"), [(1, 0), (10, 1), (20, 2), (200, 29)])
@pytest.mark.parametrize("host", [SimGCD, LegoGCD])
def test_alignment_happens_once_at_the_scaled_milestone(host, epochs, expected_epoch):
    method = build_method(host, Problem(16, 2, 3, epochs), alignment=True)
    points, _, labels = make_blobs([20, 5, 5], known=2)
    contexts = [FakeContext(points, labels, epoch) for epoch in range(epochs)]
    with torch.no_grad():
        for context in contexts:
            method.after_epoch(context)
    assert [context.epoch for context in contexts if context.views] == [expected_epoch]
    assert method.state_dict()["offset"].any()


def test_the_teacher_warms_up_over_a_scaled_span():
    method = build_method(SimGCD, Problem(8, 4, 8, epochs=100))
    assert [method.compute_teacher_temperature(epoch) for epoch in (0, 5, 15)] == pytest.approx(
        [0.07, 0.07 - 0.03 * 10 / 29, 0.04]
    )
