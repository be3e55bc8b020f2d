"""Test the default and the published recipe."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from gbd_bench import discover, load_split, run
from gbd_bench.models.heads import WideHead
from gbd_bench.runs.options import parse_run_options
from gbd_bench.runs.resolve import resolve_components
from gbd_bench.runs.restore import RestoredRun
from gbd_bench.runs.result import read_result
from gbd_bench.runs.sweeps.plan import parse_plan
from gbd_bench.training.sampler import Sampler

COMMON_PUBLISHED_VALUES = {
    "batch_size": 128,
    "lr": 0.1,
    "backbone_share": 1,
    "clip": 0,
    "blocks": 1,
    "supervised_weight": 0.35,
}
PUBLISHED_VALUES = {
    "gcd": {"train_wide_layer": True},
    "simgcd": {"entropy_weight": 1},
    "legogcd": {"entropy_weight": 1, "ler_weight": 2, "confidence": 0.7},
    "selex": {"blocks": 2, "smoothing": 1, "train_wide_layer": True},
    "seal": {"blocks": 2, "entropy_weight": 2, "coarse_entropy_weight": 0.5, "smoothing": 0.5},
    "lagcd": {"blocks": 0, "adapters": 12, "entropy_weight": 2},
    "cms": {"lr": 0.05, "min_lr": 2.5e-4, "temperature": 0.25, "neighbours": 8, "shift": 0.5},
}


@pytest.mark.parametrize("method", PUBLISHED_VALUES)
def test_the_published_recipe_has_the_published_values(method):
    components = resolve_components(parse_run_options(method=method, recipe="published", scan=True))
    assert (
        components["method"].settings.model_dump().items()
        >= (COMMON_PUBLISHED_VALUES | PUBLISHED_VALUES[method]).items()
    )
    assert (components["layer"].settings.initial_gain, components["layer"].settings.warm_start) == (1, False)


def test_the_paper_preset_defaults_to_the_published_recipe():
    for arguments, expected in [({}, "published"), ({"recipe": "default"}, "default")]:
        variants = parse_plan("paper", **arguments)[1]
        assert {options.recipe for variant in variants for options in variant.points.values()} == {expected}


def test_a_result_records_its_recipe_and_its_overrides(cli, toy, tiny_backbone):
    Path("c.toml").write_text('recipe = "published"\nclip = 1\n')
    command = ["run", toy, "--method", "simgcd", "--backbone", tiny_backbone, "--epochs", 1, "--json"]
    result = cli(*command, "--config", "c.toml", "--out", "a").json
    assert (result["recipe"], result["overrides"]) == ("published", {"clip": 1})
    assert result["settings"]["method"]["batch_size"] == 128
    result = cli(*command, "--out", "b").json
    assert (result["recipe"], result["overrides"]) == ("default", {})
    assert "recipe" in cli(*command, "--recipe", "published", "--out", "b", code=2).stderr
    assert "published" in cli(*command, "--recipe", "paper", "--out", "c", code=2).stderr


def test_discovery_uses_the_recipe(toy, tiny_backbone, monkeypatch):
    batch_sizes = []
    monkeypatch.setattr(Sampler, "get_batch_size", lambda self, _: batch_sizes.append(self.batch_size) or 8)
    options = {"method": "simgcd", "backbone": tiny_backbone, "epochs": 1, "clusters": 3, "validate": False}
    discover(toy.parents[2] / "images", out="o", recipe="published", **options)
    assert set(batch_sizes) == {128}


def test_a_run_of_the_first_release_is_rebuilt_with_its_recorded_settings(toy, tiny_backbone):
    run_directory = Path(shutil.copytree(Path(__file__).parents[1] / "formats/run-1", "old"))
    result = read_result(run_directory)
    manifest = json.loads((run_directory / "run.json").read_text())
    # The run's plug-ins no longer exist, so built-in components with the same settings replace them.
    recorded_settings = {name: value for name, value in result.settings["method"].items() if name != "balance"}
    new_result = run(toy, "simgcd", out="new", backbone=tiny_backbone, epochs=2, recipe="published")
    manifest["options"] |= {"method": "simgcd", "layer": None, "settings": {}}
    Path("new/run.json").write_text(json.dumps(manifest))
    settings = {"method": recorded_settings | {"source": None, "blocks": 1, "lr": 0.07}}
    legacy_result = result.model_copy(
        update={"settings": settings, "identity": new_result.identity, "weights": new_result.weights}
    )
    restored_settings = RestoredRun(
        Path("new"), legacy_result, load_split(toy), tiny_backbone, trust=False
    ).resolved_run.training_settings
    assert legacy_result.recipe == "published"
    assert (
        restored_settings.lr,
        restored_settings.batch_size,
        restored_settings.clip,
        restored_settings.backbone_share,
    ) == (0.07, 128, 0, 1)


def test_a_fixed_wide_layer_matches_the_initial_trainable_one_and_is_not_stored():
    heads = []
    for is_trainable in (True, False):
        torch.manual_seed(0)
        heads.append(WideHead(8, 64, 16, 8, is_trainable))
    for features in torch.randn(2, 5, 8):
        torch.testing.assert_close(heads[1](features, [32, 16]), heads[0](features, [32, 16]))
    assert "directions" not in heads[1].state_dict()
