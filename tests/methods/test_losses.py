"""The shared loss terms against loop implementations of their formulas."""

import math

import pytest
import torch

from gbd_bench.methods import losses
from tests.methods.golden import assert_close


def compute_log_probability(similarity, i, j, rows):
    return similarity[i, j] - math.log(sum(math.exp(similarity[i, k]) for k in rows if k != i))


def make_similarities_and_labels(image_count, seed):
    torch.manual_seed(seed)
    return torch.randn(2 * image_count, 2 * image_count).double(), torch.randint(-1, 3, (image_count,)).repeat(2)


@pytest.mark.parametrize("image_count", [1, 2, 7])
@pytest.mark.parametrize("smoothing", [0, 0.3, 1])
def test_info_nce_matches_its_formula(image_count, smoothing):
    similarity, _ = make_similarities_and_labels(image_count, 0)
    soft, rows = torch.rand_like(similarity), range(2 * image_count)
    expected = -sum(
        ((1 - smoothing) * (abs(i - j) == image_count) + smoothing * soft[i, j])
        * compute_log_probability(similarity, i, j, rows)
        for i in rows
        for j in rows
        if j != i
    )
    assert_close(losses.compute_info_nce_loss(similarity, soft, smoothing), expected / len(rows))


@pytest.mark.parametrize("seed", range(4))
def test_supcon_runs_over_labelled_rows_only(seed):
    similarity, labels = make_similarities_and_labels(7, seed)
    rows = [i for i in range(14) if labels[i] >= 0]
    expected = 0
    for i in rows:
        positives = [j for j in rows if j != i and labels[j] == labels[i]]
        expected -= sum(compute_log_probability(similarity / 0.07, i, j, rows) for j in positives) / len(positives)
    assert_close(losses.compute_supcon_loss(similarity, labels), expected / len(rows))


@pytest.mark.parametrize("term", [losses.compute_supcon_loss, losses.cross_entropy])
def test_supervised_terms_vanish_without_labels(term):
    scores = torch.randn(6, 6, requires_grad=True)
    value = term(scores, torch.full((6,), -1))
    value.backward()
    assert value == 0
    assert not scores.grad.any()


def test_distances_match_cdist_even_between_duplicates():
    points = torch.randn(5, 4).double()[[0, 0, 1, 2, 3, 4]].requires_grad_()
    actual = losses.compute_distances(points @ points.T)
    expected = torch.cdist(points, points)
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual.sum(), points), torch.autograd.grad(expected.sum(), points))


def test_soft_target_is_finite_for_a_row_of_zero_affinity():
    affinity = torch.tensor([[0.0, 0.0, 0.0], [1.0, 0.0, 1.0], [1.0, 1.0, 0.0]])
    expected = torch.tensor([[0.0, 0.0, 0.0], [0.0, 0.0, 0.5], [0.0, 0.5, 0.0]])
    torch.testing.assert_close(losses.compute_soft_target(affinity, 1e-7), expected)
