from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gbd_bench import GbdError, assign, embed, load_manifest, run
from gbd_bench.clustering.assignment import find_known_clusters
from gbd_bench.methods.kmeans import KMeans
from tests.discovery.helpers import get_paths_by_cohort


@pytest.mark.parametrize(
    ("method", "options"),
    [("scout", {}), ("kmeans", {}), ("simgcd", {"epochs": 2}), ("gcd", {"epochs": 1, "save_embeddings": True})],
)
def test_the_images_of_a_run_are_assigned_to_their_predicted_clusters(method, options, toy, tiny_backbone):
    run(toy, method, out="o", backbone=tiny_backbone, **options)
    manifest = load_manifest("toy")
    table = assign("o", manifest.root, "new.csv").set_index("path")
    predicted = pd.read_csv("o/predictions.csv").merge(manifest.images, on="id").set_index("key")
    assert table["cluster"][predicted.index].tolist() == predicted["prediction"].tolist()
    assert set(table["cohort"]) <= {"amber", "blue", "novel-1", "novel-2"}
    assert (table["cohort"] == "amber").equals(table["cluster"] == 0)
    assert len(pd.read_csv("new.csv")) == 36


def test_edited_assignments_are_not_overwritten(toy, tiny_backbone, cli):
    run(toy, "kmeans", out="o", backbone=tiny_backbone)
    arguments = ["assign", "o", load_manifest("toy").root, "--out", "new.csv"]
    for _ in range(2):
        cli(*arguments)
    Path("new.csv").write_text(Path("new.csv").read_text().replace("novel-1", "blasts"))
    assert "new.csv exists" in cli(*arguments, code=2).stderr and "blasts" in Path("new.csv").read_text()


def test_a_run_that_read_no_image_is_rejected(toy, cli):
    run(toy, "constant", out="o")
    assert "read no image" in cli("assign", "o", ".", code=2).stderr


class ReversedKMeans(KMeans):
    """Numbers its clusters arbitrarily, as CMS and most clustering libraries do."""

    def predict(self, ctx):
        return 9 - super().predict(ctx)


def test_assign_names_known_classes_regardless_of_cluster_numbering(toy, tiny_backbone):
    for method in ("kmeans", ReversedKMeans):
        result = run(toy, method, out="o", backbone=tiny_backbone, overwrite=True)
        table = assign("o", load_manifest("toy").root, trust=True)
        truth = table["path"].str.partition("/")[0]
        assert table["known"].equals(truth.isin(["amber", "blue"]))
        assert (table["cohort"] == truth)[table["known"]].all() and table["cohort"].nunique() == 4
    assert result.known_clusters == [9, 8]


def test_discover_names_known_classes_regardless_of_cluster_numbering(run_discovery):
    cohorts = get_paths_by_cohort(run_discovery(method=ReversedKMeans))
    for name in ("red", "green"):
        assert cohorts[name] == {f"{name}/{name} {n}.png" for n in range(12)}
    assert len(cohorts) == 5


@pytest.mark.parametrize(
    ("clusters", "labels", "expected"),
    [([7, 7, 7, 3], [0, 0, 1, -1], [7, None]), ([0, 1, 0, 1], [0, 0, 1, 1], [0, 1]), ([0, 1], [-1, -1], [])],
)
def test_known_classes_are_matched_to_clusters_by_labelled_images_only(clusters, labels, expected):
    assert find_known_clusters(np.array(clusters), np.array(labels)) == expected


def test_a_run_on_precomputed_features_requires_compatible_features(toy, tiny_backbone):
    directory = load_manifest("toy").root
    first, other = (embed(directory, backbone=tiny_backbone, image_size=size) for size in (56, 112))
    run(toy, "kmeans", out="o", features=first)
    table = assign("o", directory, features=first[::-1])
    assert set(table["path"][table["cohort"] == "blue"].str.partition("/")[0]) == {"blue"}
    with pytest.raises(GbdError, match="not the kind of features"):
        assign("o", directory, features=other)
