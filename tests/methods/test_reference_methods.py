"""The contract between the training loop and every trained method."""

import pytest
import torch

from gbd_bench.core.task import Hierarchy
from gbd_bench.methods.base import Batch, Problem
from gbd_bench.methods.cms import CMS
from gbd_bench.methods.gcd import GCD
from gbd_bench.methods.lagcd import LAGCD
from gbd_bench.methods.legogcd import LegoGCD
from gbd_bench.methods.seal import SEAL
from gbd_bench.methods.selex import SelEx
from gbd_bench.methods.simgcd import SimGCD
from gbd_bench.models.heads import WideHead
from tests.methods.golden import FakeContext, build_method, make_batch

pytestmark = pytest.mark.parametrize("method_type", [GCD, SimGCD, LegoGCD, SelEx, SEAL, LAGCD, CMS])


def build_small_method(method_type, known, classes):
    hierarchy = Hierarchy((tuple(label % 2 for label in range(known)),), (3,))
    method = build_method(method_type, Problem(8, known, classes, epochs=1, hierarchy=hierarchy))
    if method_type in (GCD, SelEx):
        method.head = WideHead(8, output_width=64, hidden_width=16, bottleneck_width=8)
    return method


@pytest.mark.parametrize(
    ("labels", "classes", "identical"),
    [
        pytest.param([-1, -1, 0, 1], 4, False, id="no labelled row in the batch"),
        pytest.param([-1, -1, -1], 2, False, id="no labelled image"),
        pytest.param([0, 1], 3, False, id="no unlabelled image"),
        pytest.param([0, 1, 2, 3, -1, -1], 7, True, id="identical images"),
        pytest.param([0, 1, -1, -1], 2, False, id="no novel class"),
        pytest.param([0, -1], 9, False, id="more clusters than images"),
        pytest.param([0, -1], 1, False, id="one class"),
    ],
)
def test_an_epoch_on_a_degenerate_task_stays_finite(method_type, labels, classes, identical):
    method = build_small_method(method_type, max(labels) + 1, classes)
    labels = torch.tensor(labels)
    context = FakeContext(torch.ones(len(labels), 8) if identical else torch.randn(len(labels), 8), labels)
    with torch.no_grad():
        method.eval().before_epoch(context)
    features = context.features[:2].repeat(2, 1).requires_grad_()
    terms = method.train().loss(make_batch(labels[:2], features=features))
    gradients = torch.autograd.grad(terms["total"], [features, *method.parameters()])
    with torch.no_grad():
        method.eval().after_epoch(context)
        clusters = method.predict(context)
    assert all(value.isfinite().all() for value in [*terms.values(), *gradients, *method.buffers()])
    assert clusters.shape == labels.shape
    assert set(clusters.tolist()) <= set(range(classes))


def test_loss_makes_no_host_read_or_device_transfer(method_type):
    """Meta tensors have shapes and no values, so they reject the same operations as CUDA graph capture."""
    method = build_small_method(method_type, 4, 6).to("meta")
    rows = torch.zeros(6, dtype=torch.long, device="meta")
    method.pseudo_labels, method.radii = rows.expand(3, -1), rows.expand(3, -1).float()
    method.memory = torch.zeros(12, 8, device="meta")
    features = torch.zeros(6, 8, device="meta", requires_grad=True)
    terms = method.loss(Batch(features, rows, rows, 0))
    terms["total"].backward()
    assert all(value.is_meta and value.shape == () for value in terms.values())
    assert features.grad.shape == features.shape
