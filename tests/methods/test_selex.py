from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from gbd_bench.clustering.kmeans import KMeansResult, SemiSupervisedKMeans
from gbd_bench.methods import selex
from gbd_bench.methods.base import Problem
from gbd_bench.methods.selex import SelEx
from gbd_bench.models.heads import WideHead
from tests.methods.golden import (
    FakeContext,
    assert_close,
    assert_gradients,
    build_method,
    is_same_partition,
    load_golden,
    make_batch,
    make_blobs,
)


def compute_prefix_products(z, widths):
    unit = F.normalize(z, dim=1)
    return torch.stack([unit[:, :width] @ unit[:, :width].T for width in widths])


@pytest.mark.parametrize("case", ["c0", "c1", "c2", "c3"])
def test_loss_matches_the_authors(case):
    golden = load_golden("selex", case)
    method = build_method(SelEx, smoothing=golden["alpha"].item())
    method.set_pseudo_labels([KMeansResult(golden[f"pseudo{v}"], golden[f"centres{v}"], None) for v in range(3)])
    batch, z = make_batch(golden["y"], features=golden["h"]), golden["z"].requires_grad_()
    terms = method.compute_terms(compute_prefix_products(z, [32, 16, 8, 4]), batch)
    assert_close(method.compute_target(batch), golden["soft_target"])
    assert_close(terms, {"nce": golden["unsup"], "supcon": golden["sup"], "total": golden["total"]})
    assert_gradients(terms["total"], golden, z=z)


def test_hierarchy_matches_the_authors_in_dataset_order(monkeypatch):
    golden = load_golden("kmeans", "hier")
    points = torch.cat([golden["x_labelled"], golden["x_unlabelled"]])
    labels = F.pad(golden["y_labelled"], (0, len(golden["x_unlabelled"])), value=-1)
    draws = iter(golden[f"draws{v}"] for v in range(3))
    groups = iter(golden[f"groups{v}"].long() for v in (1, 2))

    def fit_with_golden_draws(points, labels, count, generator, iterations, restarts=1, **options):
        if (labels < 0).all():
            return KMeansResult(next(groups), None, None)
        kmeans = SemiSupervisedKMeans(points, labels, count)
        return kmeans.fit(kmeans.initialise_centres(next(draws)[None]), iterations, **options)

    monkeypatch.setattr(selex, "fit_kmeans", fit_with_golden_draws)
    levels = build_method(SelEx, Problem(8, 4, 7)).build_hierarchy(points, labels, None)
    assert_close([level.centres for level in levels], [golden[f"centres{v}"] for v in range(3)])
    assert_close([level.clusters for level in levels], [golden[f"labels_aligned{v}"] for v in range(3)])


def test_coarse_pseudo_labels_follow_their_images():
    points, classes, labels = make_blobs([12] * 8, known=4, spread=0.005)
    method, context = build_method(SelEx, Problem(16, 4, 8)), FakeContext(points, labels)
    method.before_epoch(context)
    assert context.views == ["train"]
    assert is_same_partition(method.pseudo_labels[0], classes)
    assert [len(level.unique()) for level in method.pseudo_labels] == [8, 4, 2]
    for level in method.pseudo_labels:
        assert all(len(level[classes == known].unique()) == 1 for known in range(4))


def test_each_level_reads_half_the_coordinates_of_the_previous_one():
    points, _, labels = make_blobs([4] * 6, known=4)
    method = build_method(SelEx, Problem(16, 4, 6))
    method.head = head = WideHead(16, output_width=64, hidden_width=8, bottleneck_width=5).double()
    method.before_epoch(FakeContext(points, labels))
    batch = replace(make_batch(labels[:6]), features=torch.randn(12, 16).double())
    z = head.mlp(batch.features) @ F.normalize(head.directions, dim=1).T
    assert_close(method.loss(batch), method.compute_terms(compute_prefix_products(z, [64, 32, 16, 8]), batch))
