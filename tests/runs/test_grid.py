"""Split parameters and run options as axes of a sweep, and their columns in `results`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from gbd_bench import GbdError, load_manifest, load_split, make_split, results, sweep, write_split
from gbd_bench.runs.result import COST
from gbd_bench.runs.sweeps.sweep import plan_run_groups
from gbd_bench.scoring.metrics import METRICS
from tests.runs.helpers import EXAMPLES

PLUGIN = """
from gbd_bench import Method, Settings

class Weights(Settings):
    alpha: float = 1.0
    tail: int = 0

class Mine(Method):
    settings: Weights
    def predict(self, ctx): return ctx.embed().argmax(1)
"""


def list_directories(split="mll23/normal", **options):
    return [path.parent.name for group in plan_run_groups(split, out="o", **options) for path in group.runs]


def test_a_split_axis_draws_the_splits_of_the_split_command(cli):
    flags = ["--method=constant", "--grid", "rho=0.25,0.5,0.75", "--grid", "labelled-fraction=0.2,0.5"]
    runs = cli("sweep", "gastrovision/taxonomy", *flags, "--out=o", "--json").json["runs"]
    points = [(rho, fraction) for rho in (0.25, 0.5, 0.75) for fraction in (0.2, 0.5)]
    splits = [make_split("gastrovision", "taxonomy", rho=rho, labelled_fraction=fraction) for rho, fraction in points]
    assert {run["split"]["fingerprint"] for run in runs} == {split.fingerprint for split in splits}
    frame = results("o")
    assert sorted(zip(frame["rho"], frame["labelled_fraction"], strict=True)) == points
    assert {*METRICS, *COST, "name", "split", "seed", "backbone", "overrides", "seconds", "folder"} <= set(frame)
    assert "alpha" not in frame and "subsample" not in frame


def test_a_redrawn_split_keeps_its_other_parameters(toy):
    path = write_split(make_split("toy", "longtail", seed=3, labelled_fraction=0.4))
    groups = plan_run_groups(path, out="o", methods="constant", grid={"alpha": [0.25], "test_fraction": [0.2, 0.3]})
    expected = {"seed": 3, "labelled_fraction": 0.4, "alpha": 0.25}
    assert [group.split.parameters for group in groups] == [expected | {"test_fraction": f} for f in (0.2, 0.3)]


def test_a_split_that_its_parameters_do_not_reproduce_is_not_redrawn(toy):
    split = load_split(toy).model_copy(update={"parameters": {"alpha": 0.75, "seed": 0}})
    with pytest.raises(GbdError, match="cannot redraw"):
        plan_run_groups([split], out="o", methods="constant", grid={"labelled_fraction": [0.3]})


def test_values_that_draw_the_same_split_are_reported_and_keep_their_rows(toy, cli):
    outcome = cli("sweep", toy, "--method=constant", "--grid=alpha=0.3,0.4,0.75", "--out=o")
    assert "has the same classes and images" in " ".join(outcome.stderr.split())
    assert sorted(results("o")["alpha"]) == [0.3, 0.4, 0.75]
    cli("report", "o")


def test_run_options_are_axes_and_columns(toy, tiny_backbone, cli):
    shutil.copy(tiny_backbone, "other.safetensors")
    Path("sweep.toml").write_text(
        f"splits = '{toy}'\nmethods = ['constant', 'kmeans']\nrestarts = 1\nclusters = 9\n"
        f"[grid]\nbackbone = ['{tiny_backbone}', 'other.safetensors']\nimage_size = [112, 224]\n"
    )
    cli("sweep", "--config=sweep.toml", "--grid=clusters=3,none", "--out=o")
    frame = results("o").query("name != 'Constant'")
    assert len(frame) == 8 and len(results("o")) == 9
    assert set(frame["image_size"]) == {112, 224} and set(frame["clusters"].fillna(0)) == {0, 3}
    assert {name.partition(".")[0] for name in frame["backbone"]} == {"tiny", "other"}
    assert set(frame.query("clusters == 3")["class_count"]) == {3} and set(frame["restarts"]) == {1}
    assert Path("o/toy/longtail/kmeans,backbone=other.safetensors,image_size=112,clusters=none/seed0").is_dir()


def test_each_run_of_a_features_axis_reads_its_own_table(toy):
    images = load_manifest("toy").images
    tables = {"perfect": np.eye(4)[images["class"].factorize()[0]], "noise": np.random.default_rng(0).random((36, 4))}
    for name, features in tables.items():
        np.savez(name, ids=images["id"].to_numpy(str), features=features)
    outcome = sweep(toy, methods="kmeans", grid={"features": [f"{name}.npz" for name in tables]}, out="o")
    scores = {path.parent.name: result.metrics["all"] for path, result in outcome.results.items()}
    assert scores["kmeans,features=noise.npz"] < scores["kmeans,features=perfect.npz"] == 100
    assert outcome.to_frame()["features"].nunique() == 2


def test_an_axis_multiplies_only_the_methods_that_it_affects():
    grid = {"epochs": [1, 2], "recipe": ["published"], "views": ["none", 4]}
    assert list_directories(methods=["constant", "kmeans", "lagcd", "gcd"], grid=grid) == [
        "constant",
        "kmeans",
        *(f"lagcd,epochs={epochs},recipe=published" for epochs in (1, 2)),
        *(f"gcd,epochs={epochs},recipe=published,views={views}" for epochs in (1, 2) for views in ("none", 4)),
    ]


def test_clusters_does_not_multiply_a_method_that_discovers_no_classes():
    actual = list_directories(methods=["known_only", "kmeans"], grid={"clusters": [30, 40, "auto"]})
    assert actual == ["known_only", "kmeans,clusters=30", "kmeans,clusters=40", "kmeans,clusters=auto"]


def test_layers_methods_and_seeds_are_axes():
    grid = {"method": ["gcd"], "run.seed": [4], "layer": ["none", "scan", f"{EXAMPLES}/my_layer.py:AttentionPool"]}
    (group,) = plan_run_groups("mll23/normal", out="o", grid=grid)
    expected = ["gcd", "gcd+scan", "gcd+my_layer.AttentionPool"]
    assert list(group.runs) == [Path("o/mll23/normal", name, "seed4") for name in expected]


def test_files_with_equal_names_get_separate_directories():
    grid = {"backbone": ["/a/model.safetensors", "/b/model.safetensors"]}
    assert len(set(list_directories(methods="kmeans", grid=grid))) == 2


def test_a_prefix_resolves_an_ambiguous_name(toy, tiny_backbone):
    Path("mine.py").write_text(PLUGIN)
    options = {"methods": "mine.py:Mine", "backbone": tiny_backbone, "out": "o"}
    with pytest.raises(GbdError, match=r"ambiguous.*Write split\.alpha or method\.alpha"):
        sweep(toy, grid={"alpha": [0.25]}, **options)
    grid = {"split": {"alpha": [0.25, 0.75]}, "method.alpha": [1, 2], "tail": [7]}
    frame = sweep(toy, grid=grid, **options).to_frame()
    assert sorted(zip(frame["alpha"], frame["method.alpha"], strict=True)) == [
        (a, b) for a in (0.25, 0.75) for b in (1, 2)
    ]
    assert set(frame["method.tail"]) == {7}


def test_validation_chooses_a_setting_on_each_split_and_never_a_split(toy, tiny_backbone):
    grid = {"labelled_fraction": [0.5, 0.7], "restarts": [1, 2]}
    frame = sweep(toy, methods="kmeans", grid=grid, select="validation", backbone=tiny_backbone, out="o").to_frame()
    assert sorted(frame["labelled_fraction"]) == [0.5, 0.7] and set(frame["selection"]) == {"validation"}
    assert len(results("o/validation")) == 4


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--grid rho=0.5", "mll23/longtail has no parameter rho"),
        ("--grid alpha=0.5,2", "alpha: Input should be less than 1"),
        ("--grid alpah=0.5", "Did you mean 'alpha'"),
        ("--grid split.lr=1", "Unknown split axis"),
        ("--grid seed=0,1", "Write split.seed or run.seed"),
        ("--grid device=cpu,cuda", "no axis"),
        ("--grid epochs=1,2", "supports --epochs"),
        ("--grid recipe=default,published", "supports --recipe"),
        ("--grid clusters=0", "--clusters"),
        ("--grid clusters=20 --clusters 30", "a value of its own and values in --grid"),
        ("--grid restarts=1,2 --set restarts=3", "in both --set and --grid"),
        ("--grid alpha=0.25,0.5 --select validation", "never chooses among split parameters"),
        ("--grid clusters=20,30 --select validation", "cannot choose --clusters"),
    ],
)
def test_an_invalid_grid_is_rejected_before_any_run(flags, expected, cli):
    outcome = cli("sweep", "mll23/longtail", "--method=kmeans", *flags.split(), "--out=o", code=2)
    assert expected in " ".join(outcome.stderr.split()) and not Path("o").exists()


def test_a_dry_run_charges_each_cached_image_once_across_splits_of_different_sizes(toy, tiny_backbone, cli):
    flags = ["--grid=subsample=0.5,1", "--backbone", tiny_backbone, "--out=o", "--dry-run", "--json"]
    runs = cli("sweep", toy, "--method=simgcd", "--grid=views=2,4", *flags).json["runs"]
    view_bytes = 19 * 32 * 2
    checkpoint_bytes = runs[0]["bytes"] - len(make_split("toy", "longtail", subsample=0.5).ids) * 3 * view_bytes
    assert sum(run["bytes"] for run in runs) == 36 * 5 * view_bytes + 4 * checkpoint_bytes
    runs = cli("sweep", toy, "--method=kmeans", "--method=scout", *flags).json["runs"]
    assert [run["seconds"] > 0 for run in runs] == [True, False, True, False]
