"""Planning, estimating and executing sweeps."""

import json
from pathlib import Path

import pytest
import torch

from gbd_bench import run, sweep
from gbd_bench.features.trunk import Trunk
from gbd_bench.runs.sweeps.sweep import plan_run_groups
from gbd_bench.training.checkpoint import read_checkpoint
from tests.runs.helpers import EXAMPLES

FAILING_METHODS = """
import os, pathlib
from gbd_bench.methods.simgcd import SimGCD

class Broken(SimGCD):
    def after_epoch(self, ctx):
        raise ZeroDivisionError("my bug")

class KilledOnce(SimGCD):
    def before_epoch(self, ctx):
        with open("epochs.txt", "a") as file:
            file.write(str(ctx.epoch))
        if ctx.epoch == 1 and not pathlib.Path("killed").exists():
            pathlib.Path("killed").touch()
            os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("views", [None, 2])
def test_a_run_is_the_same_alone_and_in_a_sweep(views, toy, tiny_backbone, cli):
    options = {"backbone": tiny_backbone, "epochs": 2, "views": views, "settings": {"batch_size": 16}}
    methods = ["seal", "simgcd+scan", "legogcd"] + ([] if views else ["lagcd"])
    outcome = sweep(toy, methods=methods, out="all", device="cpu", **options)
    assert len(outcome.results) == len(methods)
    cli("cache", "clear")
    for run_directory, result in outcome.results.items():
        run(toy, result.method, scan=bool(result.layer), out="one", overwrite=True, device="cpu", **options)
        checkpoints = [read_checkpoint(path).tensors for path in (run_directory, Path("one"))]
        torch.testing.assert_close(*checkpoints, atol=0, rtol=0)
        assert (run_directory / "predictions.csv").read_text() == Path("one/predictions.csv").read_text()


def test_runs_share_each_pass_through_the_trunk(toy, tiny_backbone, monkeypatch, device):
    batch_sizes, run_frozen = [], Trunk.run_frozen

    def record_batch_size(self, function, inputs):
        batch_sizes.append(len(inputs))
        return run_frozen(self, function, inputs)

    monkeypatch.setattr(Trunk, "run_frozen", record_batch_size)
    options = {"backbone": tiny_backbone, "epochs": 2, "device": device, "settings": {"batch_size": 36}}
    outcome = sweep(toy, methods=["simgcd", "legogcd"], scan=[False, True], out="o", **options)
    assert len(outcome.results) == 4
    assert sum(batch_sizes) == 36 * (2 * 2 + 1)  # Two views per epoch, and the evaluation view.


def test_a_sweep_continues_after_a_failure_and_skips_finished_runs(toy, tiny_backbone, cli):
    Path("failing.py").write_text(FAILING_METHODS)
    methods = [f"--method={name}" for name in ("constant", "kmeans", "failing.py:Broken", "simgcd")]
    arguments = ["sweep", toy, *methods, "--seed=0", "--seed=1", "--epochs=1", "--backbone", tiny_backbone]
    first = cli(*arguments, "--out", "o", "--json", code=1).json
    assert len(first["runs"]) == 6 and all("my bug" in message for message in first["failures"].values())
    assert list(first["failures"]) == [f"o/toy/longtail/failing.Broken/seed{seed}" for seed in (0, 1)]
    second = cli(*arguments, "--out", "o", code=1)
    assert second.stderr.count("already finished") == 6 and "±" in second.stdout


def test_validation_chooses_the_grid_point(toy, tiny_backbone, cli):
    Path("sweep.toml").write_text(
        f"splits = '{toy}'\nmethods = ['kmeans', 'simgcd']\nbackbone = '{tiny_backbone}'\nepochs = 3\n"
        "select = 'validation'\n[grid]\nlr = [1e-9, 0.05, 1e30]\n"
    )
    outcome = cli("sweep", "--config", "sweep.toml", "--out", "o", "--json", code=1).json
    trials = [json.loads(path.read_text()) for path in Path("o/validation").rglob("result.json")]
    kmeans, simgcd = outcome["runs"]
    assert len(trials) == 2 and len(outcome["failures"]) == 1 and kmeans["method"] == "kmeans"
    scores = {trial["overrides"]["lr"]: trial["metrics"]["all"] for trial in trials}
    assert scores[simgcd["overrides"]["lr"]] == max(scores.values()) and simgcd["selection"] == "validation"


def test_the_paper_preset_is_seven_variants_on_twelve_splits_with_three_seeds():
    groups = plan_run_groups(out="o", preset="paper")
    assert len(groups) == 12 and {len(group.runs) for group in groups} == {21}
    assert Path("o/mll23/normal/selex+scan/seed2") in {path for group in groups for path in group.runs}


def test_a_dry_run_needs_no_images_and_counts_the_view_bank_once(tiny_backbone, cli):
    splits = ["gastrovision/longtail", "gastrovision/normal"]
    flags = ["--method=simgcd", "--views=4", "--backbone", tiny_backbone, "--out=o", "--dry-run", "--json"]
    first, second = cli("sweep", *splits, *flags).json["runs"]
    assert first["bytes"] - second["bytes"] == 8000 * 5 * (19 * 32 * 2)
    assert first["seconds"] > second["seconds"] > 0 and not Path("o").exists()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--method simgcd --method kmeans --set lrr=1", "Did you mean 'lr'"),
        ("--method kmeans --scan", "supports --scan"),
        ("--method lagcd --views 2", "supports --views"),
        ("--method simgcd --select validation", "--grid"),
        ("--method simgcd --method kmeans+scan", "trains nothing"),
        ("--method constant --seed -1", "seeds"),
        ("--preset papers", "Did you mean 'paper'"),
    ],
)
def test_invalid_sweeps_are_rejected_before_any_run(flags, expected, cli):
    assert expected in cli("sweep", "mll23/normal", *flags.split(), "--out", "o", code=2).stderr


@pytest.mark.parametrize("text", ["splits = 3", "preset = ['paper']", "splits = [['mll23/normal']]"])
def test_wrong_types_in_a_sweep_file_are_named(text, cli):
    Path("sweep.toml").write_text(text)
    assert text.split()[0] in cli("sweep", "--config", "sweep.toml", "--out", "o", code=2).stderr


def test_a_layer_can_be_swept_against_scan():
    layer = f"{EXAMPLES}/my_layer.py:AttentionPool"
    (group,) = plan_run_groups("mll23/normal", out="o", methods=["simgcd", "simgcd+scan"], layer=layer)
    assert [options.layer_name for options in group.runs.values()] == [layer, "scan"]


def test_a_dry_run_reports_only_an_identical_run_as_finished(toy, tiny_backbone, cli):
    arguments = ["sweep", toy, "--method=kmeans", "--backbone", tiny_backbone, "--out=o", "--json"]
    cli(*arguments)
    assert cli(*arguments, "--dry-run").json["runs"][0]["finished"]
    assert not cli(*arguments, "--dry-run", "--set=restarts=1").json["runs"][0]["finished"]


def test_a_sweep_through_submitit_survives_a_killed_job(toy, tiny_backbone, cli):
    Path("failing.py").write_text(FAILING_METHODS)
    flags = ["--method=failing.py:KilledOnce", "--epochs=2", "--backbone", tiny_backbone, "--executor=local"]
    outcome = cli("sweep", toy, *flags, "--out=o", "--json")
    assert "died" in outcome.stderr and len(outcome.json["runs"]) == 1
    assert Path("epochs.txt").read_text() == "011"  # The first epoch was not repeated.
