"""CMS against loop implementations of its formulas."""

import numpy as np
import pytest
import torch
from scipy.optimize import linear_sum_assignment
from torch.nn import functional as F

from gbd_bench.methods.base import Problem
from gbd_bench.methods.cms import CMS
from tests.clustering.test_ward import fit_ward_with_scipy
from tests.methods.golden import FakeContext, assert_close, build_method, is_same_partition, make_batch, make_blobs


def make_unit_vectors(*shape, seed):
    return F.normalize(torch.randn(*shape, generator=torch.Generator().manual_seed(seed)).double())


def apply_mean_shift(point, memory, k, alpha):
    ranked = sorted(memory, key=lambda other: -float(point.detach() @ other))
    shifted = (1 - alpha) * point + alpha / k * sum(ranked[1 : k + 1])
    return shifted / shifted.norm().item()


def test_the_loss_and_its_gradient_follow_the_formulas():
    method = build_method(CMS, neighbours=3, shift=0.4, temperature=0.25)
    method.memory = make_unit_vectors(20, 8, seed=0)
    v = make_unit_vectors(10, 8, seed=1).requires_grad_()
    batch = make_batch(torch.tensor([0, 1, 0, -1, -1]))
    z, y = [apply_mean_shift(point, method.memory, 3, 0.4) for point in v], batch.labels
    unsupervised, supervised = [], []
    for i in range(10):
        negatives = sum((z[i] @ z[j] / 0.25).exp() for j in range(10) if j % 5 != i % 5)
        unsupervised.append(-((z[i] @ z[(i + 5) % 10] / 0.25).exp() / negatives).log())
        if y[i] >= 0:
            weights = {j: (v[i] @ v[j] / 0.07).exp() for j in range(10) if j != i and y[j] >= 0}
            probabilities = [weight / sum(weights.values()) for j, weight in weights.items() if y[j] == y[i]]
            supervised.append(-torch.stack(probabilities).log().mean())
    expected = 0.65 * torch.stack(unsupervised).mean() + 0.35 * torch.stack(supervised).mean()
    total = method.compute_terms(v, batch)["total"]
    assert_close(total, expected)
    assert_close(torch.autograd.grad(total, v), torch.autograd.grad(expected, v))


def test_head_matches_the_dino_head():
    head, features = build_method(CMS).head.double(), make_unit_vectors(5, 8, seed=0)
    logits = F.normalize(head.mlp(features)) @ F.normalize(head.directions).T
    assert_close(head(features), F.normalize(logits))


@pytest.mark.parametrize("seed", range(4))
def test_prediction_stops_when_labelled_accuracy_stops_improving(seed):
    points, _, labels = make_blobs([20, 15, 15, 10], known=3, spread=0.4, seed=seed)
    points = F.normalize(points.double())
    method = build_method(CMS, Problem(16, 3, 4))
    method.head = torch.nn.Identity()
    clusterings, correct_counts, shifted = [], [], points
    while len(correct_counts) < 3 or max(correct_counts[-2:]) > max(correct_counts[:-2]):
        clusterings.append(fit_ward_with_scipy(shifted, 4))
        table = np.array([[((clusterings[-1] == c) & (labels == t)).sum() for t in range(3)] for c in range(1, 5)])
        correct_counts.append(table[linear_sum_assignment(-table)].sum())
        shifted = torch.stack([apply_mean_shift(point, shifted, 8, 0.5) for point in shifted])
    last_best = max(range(len(correct_counts)), key=lambda step: (correct_counts[step], step))
    assert is_same_partition(method.predict(FakeContext(points, labels)), clusterings[last_best])
