"""Test exporting features with `embed` and importing them with `--features`."""

import hashlib
import json

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

import gbd_bench
from gbd_bench import GbdError
from gbd_bench.models.loading.loader import load_backbone
from tests.discovery.helpers import COLOURS, get_paths_by_cohort
from tests.models.helpers import save_timm_model
from tests.toy import CLASS_SIZES


def make_separable_table(paths, classes):
    """Return features that separate the subdirectories more cleanly than those of a tiny random backbone."""
    centres = np.eye(len(classes), 8)[[classes.index(path.partition("/")[0]) for path in paths]]
    values = centres + np.random.default_rng(0).normal(0, 0.02, centres.shape)
    return pd.DataFrame({"path": paths, "features": list(values.astype(np.float32))})


@pytest.fixture
def table(toy):
    images = gbd_bench.load_manifest("toy").images
    return make_separable_table(images["path"].tolist(), list(CLASS_SIZES)).assign(id=images["id"].tolist())


def is_clustered_by_colour(discovery):
    colours = [sorted({path.partition("/")[0] for path in paths}) for paths in get_paths_by_cohort(discovery).values()]
    return sorted(colours) == [[name] for name in sorted(COLOURS)]


def test_embed_writes_the_pooled_feature_of_each_readable_image(cli, tiny_backbone, tmp_path):
    (tmp_path / "flat").mkdir()
    for name, colour in COLOURS.items():
        Image.new("RGB", (40, 30), colour).save(tmp_path / f"flat/{name}.png")
    (tmp_path / "flat/corrupt.png").write_text("corrupt")
    command = ("embed", tmp_path / "flat", "--backbone", tiny_backbone, "--image-size", 112, "--precision", "fp32")
    for _ in range(2):
        assert cli(*command, "--out", "a.parquet", "--json").json["images"] == 5
    written = pd.read_parquet("a.parquet")
    assert written.drop(columns="features").to_dict("list") == {"path": [f"{n}.png" for n in sorted(COLOURS)]}
    backbone = load_backbone(tiny_backbone, image_size=112)
    pixels = torch.tensor([COLOURS[name] for name in sorted(COLOURS)])[..., None, None].expand(5, 3, 112, 112)
    expected = backbone.model(backbone.normalise_pixels(pixels / 255))
    np.testing.assert_allclose(np.stack(written["features"]), expected, atol=1e-4)
    written.to_parquet("foreign.parquet")
    assert "left alone" in cli(*command, "--out", "foreign.parquet", code=2).stderr


@pytest.mark.parametrize(("method", "layers"), [("kmeans", False), ("scout", True)])
def test_a_run_on_embedded_features_has_their_width_and_digest(method, layers, toy, tiny_backbone, tmp_path):
    path = tmp_path / "toy.parquet"
    embedded = gbd_bench.embed("toy", path, backbone=tiny_backbone, layers=layers)
    assert len(embedded["features"][0]) == (12 * 32 if layers else 32)
    result = gbd_bench.run(toy, method, out="run", features=path)
    assert (result.features, result.backbone) == (hashlib.sha256(path.read_bytes()).hexdigest(), None)
    embedded.to_parquet(path)
    with pytest.raises(GbdError, match="--overwrite"):
        gbd_bench.run(toy, method, out="run", features=path)


def test_rows_are_matched_by_path_or_id_in_any_order_and_format(toy, table, cli, tmp_path):
    shuffled = table.sample(frac=1, random_state=0)
    shuffled.drop(columns="id").to_parquet("by_path.parquet")
    np.savez("by_id.npz", id=shuffled["id"].tolist(), features=np.stack(shuffled["features"]))
    absolute = shuffled.assign(path=[tmp_path / "toy/images" / path for path in shuffled["path"]])
    for index, features in enumerate(["by_path.parquet", "by_id.npz", absolute, np.stack(table["features"])]):
        assert gbd_bench.run(toy, "kmeans", out=str(index), features=features).metrics["all"] == 100
    cli("sweep", toy, "--method", "kmeans", "--method", "scout", "--features", "by_id.npz", "--out", "sweep")
    results = [json.loads(path.read_text()) for path in tmp_path.cwd().glob("sweep/**/result.json")]
    assert [result["metrics"]["all"] for result in results] == [100, 100]
    assert "A t-SNE map of" in gbd_bench.report("0").read_text()


def test_missing_duplicate_and_non_finite_rows_are_reported(toy, table, tmp_path):
    rows = table.drop(columns="id").set_index("path")
    rows.at["coral/1.png", "features"] = np.full(8, np.inf, np.float32)
    invalid_table = pd.concat([rows.drop("amber/3.png"), rows.loc[["blue/2.png"]]])
    pattern = r"no row for 1 .*amber/3\.png.*more than one row for 1 .*blue/2\.png.*not finite for 1 .*coral/1\.png"
    with pytest.raises(GbdError, match=pattern):
        gbd_bench.run(toy, out="run", features=invalid_table)
    with pytest.raises(GbdError, match=pattern):
        gbd_bench.discover(tmp_path / "toy/images", out="discovery", features=invalid_table)
    with pytest.raises(GbdError, match="35 rows of features for 36 images"):
        gbd_bench.run(toy, out="run", features=np.ones((35, 4)))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"method": "simgcd"}, "cannot use --features"), ({"backbone": "uni"}, "Drop --backbone")],
)
def test_options_that_need_a_backbone_are_rejected(options, message, toy, table):
    with pytest.raises(GbdError, match=message):
        gbd_bench.run(toy, out="run", features=table, **options)


@pytest.mark.parametrize("method", ["scout", "kmeans"])
def test_discover_and_assign_accept_precomputed_features(method, image_directory, labels_path, cli):
    table = make_separable_table(
        sorted(f"{file.parent.name}/{file.name}" for file in image_directory.glob("*/*")), list(COLOURS)
    )
    discovery = gbd_bench.discover(
        image_directory, labels_path, out="discovery", clusters=5, method=method, features=table[::-1]
    )
    assert is_clustered_by_colour(discovery)
    table.to_parquet("precomputed.parquet")
    assigned = cli("assign", "discovery", image_directory, "--features", "precomputed.parquet", "--json").json
    assert [row["cohort"] for row in assigned] == discovery.cohorts["cohort"].tolist()
    assert "--features" in cli("assign", "discovery", image_directory, code=2).stderr
    with pytest.raises(GbdError, match="3 features"):
        gbd_bench.assign("discovery", image_directory, features=np.ones((60, 3)))


def test_assign_rejects_features_from_another_encoder(image_directory, tiny_backbone, run_discovery):
    first, second = (gbd_bench.embed(image_directory, backbone=tiny_backbone, image_size=size) for size in (56, 112))
    discovery = gbd_bench.discover(image_directory, out="discovery", clusters=5, features=first)
    assert gbd_bench.assign("discovery", image_directory, features=first)["cohort"].equals(discovery.cohorts["cohort"])
    for run_directory in ("discovery", run_discovery().report.parent):
        with pytest.raises(GbdError, match="not the kind of features"):
            gbd_bench.assign(run_directory, image_directory, features=second)


def test_a_convolutional_network_at_a_custom_size_trains_clusters_and_assigns(
    toy, image_directory, run_discovery, tmp_path, monkeypatch
):
    save_timm_model(tmp_path / "net", "test_resnet")
    options = {"backbone": "net", "image_size": 64}
    monkeypatch.chdir(tmp_path)
    result = gbd_bench.run(toy, "simgcd", out="run", epochs=1, views=2, scan=True, **options)
    assert (result.backbone, result.image_size) == ("local-dir:net", 64) and result.parameters
    discovery = run_discovery(**options)
    monkeypatch.chdir(image_directory)
    assert is_clustered_by_colour(discovery)
    assigned = gbd_bench.assign(discovery.report.parent, image_directory)
    assert assigned["cohort"].equals(discovery.cohorts["cohort"]) and assigned["fits_none"].mean() < 0.2


def test_a_module_backbone_clusters_and_assigns(image_directory, run_discovery):
    module = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten())
    discovery = run_discovery(backbone=module)
    assert is_clustered_by_colour(discovery)
    assigned = gbd_bench.assign(discovery.report.parent, image_directory, backbone=module)
    assert assigned["cohort"].equals(discovery.cohorts["cohort"])
