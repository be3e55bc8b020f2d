from pathlib import Path

import pytest
import torch
from sklearn.linear_model import LogisticRegression

from gbd_bench import GbdError, assign, load_manifest, run
from gbd_bench.methods.base import Problem
from gbd_bench.methods.known_only import KnownOnly, KnownOnlySettings
from tests.methods.golden import FakeContext


@pytest.mark.parametrize("known_class_count", [2, 4])
def test_the_classifier_matches_logistic_regression_on_the_labelled_images(known_class_count):
    generator = torch.Generator().manual_seed(0)
    classes = torch.arange(300) % 6
    features = torch.randn(6, 5, generator=generator)[classes] + torch.randn(300, 5, generator=generator) + 7
    labels = classes.where((classes < known_class_count) & (torch.arange(300) < 150), -1)
    method, ctx = KnownOnly(KnownOnlySettings(), Problem(5, known_class_count, 6)), FakeContext(features, labels)
    clusters = method.predict(ctx)

    points, mask = features.double().numpy(), (labels >= 0).numpy()
    std = points[mask].std(0)
    points = (points - points[mask].mean(0)) / (std + 0.01 * std.mean()) / 5**0.5
    expected = LogisticRegression(alpha=0.01, max_iter=1000).fit(points[mask], labels[mask]).predict_proba(points)
    assert clusters.tolist() == expected.argmax(1).tolist()
    assert method.score_novelty(ctx).tolist() == pytest.approx(1 - expected.max(1), abs=1e-6)


def test_one_known_class_gets_every_image():
    ctx = FakeContext(torch.eye(3), torch.tensor([0, -1, -1]))
    assert KnownOnly(KnownOnlySettings(), Problem(3, 1, 2)).predict(ctx).tolist() == [0, 0, 0]


def test_a_task_without_labels_is_rejected():
    with pytest.raises(GbdError, match="no image is labelled"):
        KnownOnly(KnownOnlySettings(), Problem(3, 0, 2))


@pytest.mark.parametrize("clusters", [None, "auto"])
def test_predicting_only_known_classes_is_not_a_collapse(clusters, toy, tiny_backbone, caplog):
    result = run(toy, "known_only", out="o", backbone=tiny_backbone, clusters=clusters)
    assert not (result.collapse or result.warnings) and "Do not rely" not in caplog.text
    assert result.get_conditions()["method"] == "Known only" and result.metrics["class_count"] == 2
    assert assign("o", load_manifest("toy").root)["known"].all()


def test_a_corrupt_classifier_is_named(toy, tiny_backbone):
    run(toy, "known_only", out="o", backbone=tiny_backbone)
    Path("o/known_only.safetensors").write_text("truncated")
    with pytest.raises(GbdError, match=r"known_only\.safetensors is not a readable classifier"):
        assign("o", load_manifest("toy").root)
