"""Every method writes a novelty column, and assigns a split's test images inductively."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import cdist
from sklearn.neighbors import NearestCentroid
from sklearn.preprocessing import normalize

from gbd_bench import GbdError, Method, assign, load_manifest, make_split, report, run
from gbd_bench.core.task import Task
from gbd_bench.methods.kmeans import KMeans
from gbd_bench.methods.registry import METHODS
from gbd_bench.runs.restore import RestoredRun
from gbd_bench.splits.masking import mask_labels
from gbd_bench.training import loop
from tests.runs.helpers import EXAMPLES

FROZEN_METHODS = ("constant", "known_only", "kmeans", "scout")
TRAINING_OPTIONS = {"epochs": 1, "views": 2, "settings": {"batch_size": 16}}


@pytest.fixture
def split(toy):
    return make_split("toy", "longtail", test_fraction=0.25)


def read_table(run_directory="o"):
    return pd.read_csv(Path(run_directory, "predictions.csv"), index_col="id")


def make_features(split):
    """Return noisy class means, with one row for each id of `split`, in sorted order."""
    ids, rng = sorted(split.all_ids), np.random.default_rng(0)
    classes = pd.factorize(pd.Series([split.labels[image_id] for image_id in ids]))[0]
    values = rng.normal(size=(4, 8))[classes] + 0.5 * rng.normal(size=(len(ids), 8))
    return pd.DataFrame(values, ids, dtype="float32").add_prefix("f")


@pytest.mark.parametrize("method", [*METHODS, f"{EXAMPLES}/my_method.py:SelfTraining"])
def test_test_rows_equal_the_output_of_assign(method, split, tiny_backbone):
    options = {} if method in FROZEN_METHODS else TRAINING_OPTIONS | {"views": None if method == "lagcd" else 2}
    result = run(split, method, out="o", backbone=tiny_backbone, **options)
    table = read_table()
    assert table.index.tolist() == split.unlabelled_ids + split.test_ids
    assert np.isfinite(table["novelty"]).all() and (table["novelty"].nunique() == 1) == (method == "constant")
    assert None not in [result.metrics[name] for name in ("test_all", "test_old", "test_new", "auroc")]
    assert not result.warnings
    if method != "constant":
        manifest = load_manifest("toy")
        assigned = assign("o", manifest.root, trust=True).merge(manifest.images, left_on="path", right_on="key")
        assigned = assigned.set_index("id").loc[split.test_ids]
        assert assigned["cluster"].tolist() == table["prediction"][split.test_ids].tolist()
        np.testing.assert_allclose(assigned["novelty"], table["novelty"][split.test_ids], atol=2e-3)


def test_nearest_centres_and_distance_novelty_match_scikit_learn(split):
    features = make_features(split)
    run(split, "kmeans", out="o", features=features.reset_index(names="id"))
    table, points = read_table(), pd.DataFrame(normalize(features), features.index)
    labels = pd.Series(mask_labels(split)[1], split.ids)[split.labelled_ids]
    clusters = pd.concat([labels, table["prediction"][split.unlabelled_ids]])
    expected = NearestCentroid().fit(points.loc[clusters.index], clusters).predict(points.loc[split.test_ids])
    assert table["prediction"][split.test_ids].tolist() == expected.tolist()
    class_means = points.loc[labels.index].groupby(labels).mean()
    np.testing.assert_allclose(table["novelty"], cdist(points.loc[table.index], class_means).min(1), atol=1e-5)


def test_a_classifiers_novelty_is_its_probability_of_a_novel_class(split, tiny_backbone):
    result = run(split, "simgcd", out="o", backbone=tiny_backbone, **TRAINING_OPTIONS)
    restored = RestoredRun(Path("o"), result, split, None, False)
    features = restored.embed(restored.load_task(split.unlabelled_ids))
    probabilities = (restored.method.cpu().classify(features).detach() / 0.1).softmax(1)
    np.testing.assert_allclose(read_table()["novelty"][split.unlabelled_ids], probabilities[:, 2:].sum(1), atol=2e-3)
    assert "Not drawn" not in report("o").read_text()


@pytest.mark.parametrize("method", ["known_only", "kmeans", "scout"])
def test_changing_test_features_changes_no_other_row(method, split):
    features, changed_ids = make_features(split), split.test_ids[1:]
    first = run(split, method, out="first", features=features.reset_index(names="id"))
    features.loc[changed_ids] += 10
    assert run(split, method, out="second", features=features.reset_index(names="id")).task == first.task
    pd.testing.assert_frame_equal(read_table("first").drop(changed_ids), read_table("second").drop(changed_ids))
    assert not read_table("first").equals(read_table("second"))


def test_a_table_without_rows_for_the_test_images_is_rejected_before_the_run(split):
    with pytest.raises(GbdError, match=f"no row for {len(split.test_ids)} of the images"):
        run(split, "kmeans", out="o", features=make_features(split).loc[split.ids].reset_index(names="id"))
    assert not Path("o").exists()


def test_features_need_ids_and_their_row_order_is_irrelevant(split):
    features = make_features(split)
    with pytest.raises(GbdError, match="has test images, so the row order of an array without ids is ambiguous"):
        run(split, "kmeans", out="o", features=features.loc[split.all_ids].to_numpy())
    run(split, "kmeans", out="o", features=features.loc[split.all_ids].reset_index(names="id"))
    run(split, "kmeans", out="sorted", features=features.reset_index(names="id"))
    pd.testing.assert_frame_equal(read_table(), read_table("sorted"))


def test_start_from_requires_a_run_that_held_out_the_test_images(split, toy, tiny_backbone):
    options = {"method": "simgcd", "backbone": tiny_backbone, **TRAINING_OPTIONS}
    other_split = make_split("toy", "longtail", test_fraction=0.25, seed=1)
    run(split, out="held_out", **options)
    run(other_split, out="other_test_part", **options)
    run(toy, out="no_test_part", start_from="held_out", **options)
    for source in ("no_test_part", "other_test_part"):
        with pytest.raises(GbdError, match=f"are not in the test part of the run in .*{source}"):
            run(split, out="o", start_from=source, **options)
    assert not Path("o").exists()
    assert run(split, out="o", start_from="held_out", **options).metrics["test_all"] is not None


def test_the_view_bank_holds_no_test_image(split, tiny_backbone, monkeypatch):
    tasks: list[Task] = []
    create_bank = loop.ViewBank
    monkeypatch.setattr(loop, "ViewBank", lambda task, *rest: tasks.append(task) or create_bank(task, *rest))
    run(split, "simgcd", out="o", backbone=tiny_backbone, **TRAINING_OPTIONS)
    assert [list(task.content_hashes) for task in tasks] == [
        list(load_manifest("toy").create_reader(split.ids).cache_keys)
    ]


class BatchDependent(KMeans):
    def assign(self, ctx):
        return torch.full_like(ctx.labels, len(ctx.labels))


def test_an_assign_hook_that_depends_on_the_batch_is_reported(split, caplog):
    result = run(split, BatchDependent, out="o", features=make_features(split).reset_index(names="id"))
    assert "not inductive" in result.warnings[0] and "not inductive" in caplog.text


class DefaultAssignment(Method):
    def predict(self, ctx):
        return self.embed(ctx).argmax(1)


class BatchStandardised(DefaultAssignment):
    def embed(self, ctx):
        features = ctx.embed()
        return (features - features.mean(0)) / features.std(0).clamp_min(1e-6)


@pytest.mark.parametrize(("method", "expected"), [(BatchStandardised, True), (DefaultAssignment, False)])
def test_an_embed_hook_is_reported_if_it_depends_on_the_batch(method, expected, split):
    result = run(split, method, out="o", features=make_features(split).reset_index(names="id"))
    assert any("not inductive" in warning for warning in result.warnings) == expected


class SmallNovelty(Method):
    def predict(self, ctx):
        return ctx.embed().argmax(1)

    def score_novelty(self, ctx):
        return 1e-9 * ctx.embed()[:, 0]


def test_small_novelty_scores_are_not_rounded_to_zero(split):
    features = make_features(split)
    run(split, SmallNovelty, out="o", features=features.reset_index(names="id"))
    table = read_table()
    np.testing.assert_allclose(table["novelty"], 1e-9 * features["f0"][table.index], rtol=1e-5)
