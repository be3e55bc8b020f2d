import pytest
import torch
from torch.nn import functional as F

from gbd_bench.methods.losses import compute_cosine_similarities
from gbd_bench.models.heads import PrototypeHead, WideHead
from tests.methods.golden import assert_close, load_golden, set_weights


def test_prototype_head_matches_the_reference():
    golden = load_golden("shared", "proto")
    head = PrototypeHead(10, 6, hidden_width=12, bottleneck_width=7)
    set_weights(golden, mlp1=head.mlp[0], mlp2=head.mlp[2], mlp3=head.mlp[4])
    head.prototypes.data = golden["V"]
    assert_close(head(golden["h"]), (golden["z"], golden["logits"]))


def test_wide_head_matches_the_reference():
    golden = load_golden("shared", "wide")
    head = WideHead(10, output_width=20, hidden_width=12, bottleneck_width=7)
    set_weights(golden, mlp1=head.mlp[0], mlp2=head.mlp[2], mlp3=head.mlp[4])
    head.directions.data = golden["V"]
    assert_close(head(golden["h"])[0], compute_cosine_similarities(golden["z"]))


@pytest.mark.parametrize("prefix_widths", [[], [2500, 1250, 3]])
def test_gram_matrices_match_the_explicit_wide_output_in_values_and_gradients(prefix_widths):
    head = WideHead(6, output_width=5000, hidden_width=8, bottleneck_width=5).double()
    features = torch.randn(7, 6).double().requires_grad_()
    z = F.normalize(F.normalize(head.mlp(features), dim=1) @ F.normalize(head.directions, dim=1).T, dim=1)
    expected = torch.stack([z[:, :width] @ z[:, :width].T for width in [5000, *prefix_widths]])
    actual, cotangent = head(features, prefix_widths), torch.randn_like(expected)
    inputs = [features, *head.parameters()]
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, inputs, cotangent), torch.autograd.grad(expected, inputs, cotangent))
