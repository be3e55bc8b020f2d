"""Plug-in methods, layers, adapters and augmentations, and errors in them."""

from pathlib import Path

import pytest
import torch

from gbd_bench import GbdError, run, sweep
from gbd_bench.methods.registry import list_methods
from gbd_bench.training.checkpoint import read_checkpoint
from tests.runs.helpers import EXAMPLES, read_clusters


@pytest.fixture
def run_briefly(toy, tiny_backbone, device):
    def run_with_defaults(method="simgcd", out="o", **options):
        return run(toy, method, out=out, backbone=tiny_backbone, device=device, **{"epochs": 2} | options)

    return run_with_defaults


def test_the_example_method_learns_with_scan_and_the_view_bank(run_briefly):
    method = f"{EXAMPLES}/my_method.py:SelfTraining"
    result = run_briefly(method, scan=True, views=2, epochs=20, settings={"balance": 1, "batch_size": 12})
    assert (result.method, result.layer, result.views) == ("my_method.py:SelfTraining", "scan", 2)
    assert result.overrides["balance"] == 1 and result.metrics["old"] > 90


def test_the_example_layer_trains_and_logs(run_briefly):
    result = run_briefly("legogcd", layer=f"{EXAMPLES}/my_layer.py:AttentionPool", settings={"layer.weight": 1})
    checkpoint = read_checkpoint(Path("o"))
    assert result.overrides == {"layer.weight": 1} and "peak_attention" in checkpoint.log[0]
    assert "encoder.layer.score.weight" in checkpoint.tensors


def test_the_example_adapter_trains_in_every_frozen_block(run_briefly):
    run_briefly(adapter=f"{EXAMPLES}/my_adapter.py:Gated")
    tensors = read_checkpoint(Path("o")).tensors
    assert all(tensors[f"encoder.blocks.{block}.adapter.up.weight"].any() for block in range(3))
    assert not [name for name in tensors if ".block." in name]


def test_the_example_augmentation_changes_the_loss_and_disables_the_view_bank(run_briefly):
    assert run_briefly(augment=f"{EXAMPLES}/my_augmentation.py:Stain", views=2).views is None
    run_briefly(out="plain")
    assert read_checkpoint(Path("o")).log[0]["total"] != read_checkpoint(Path("plain")).log[0]["total"]


def test_editing_a_plugins_helper_changes_the_identity(run_briefly):
    Path("toy_helper.py").write_text("SCALE = 1\n")
    Path("mine.py").write_text("import toy_helper\n" + (EXAMPLES / "my_method.py").read_text())
    run_briefly("mine.py:SelfTraining")
    Path("toy_helper.py").write_text("SCALE = 2\n")
    with pytest.raises(GbdError, match="holds another run"):
        run_briefly("mine.py:SelfTraining")


LATE_BUFFER = """
from gbd_bench.methods.simgcd import SimGCD

class Late(SimGCD):
    def after_epoch(self, ctx):
        self.register_buffer("visits", getattr(self, "visits", 0 * ctx.labels) + 1)

    def predict(self, ctx):
        return self.visits
"""


def test_a_buffer_registered_during_training_is_resumed(run_briefly):
    Path("late.py").write_text(LATE_BUFFER)
    run_briefly("late.py:Late")
    Path("o/predictions.csv").unlink()
    run_briefly("late.py:Late")
    assert read_clusters("o") == {"2"}


def test_an_entry_point_adds_a_method(run_briefly, tmp_path, monkeypatch):
    (tmp_path / "lab_methods.py").write_text((EXAMPLES / "my_method.py").read_text())
    dist_info = tmp_path / "lab_methods-1.0.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Metadata-Version: 2.1\nName: lab-methods\nVersion: 1.0\n")
    (dist_info / "entry_points.txt").write_text("[gbd_bench.methods]\nlab = lab_methods:SelfTraining\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert "lab" in list_methods() and run_briefly("lab").method == "lab"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--method mine.py:NoSettings", "would not train"),
        ("--method mine.py:NoPredict", "must define `predict`"),
        ("--method mine.py:PlainSettings", "subclass of gbd_bench.Settings"),
        ("--method mine.py:NoTotal", "under `total`"),
        ("--method mine.py:NoMean", "one number"),
        ("--method mine.py:Typo", "return batch.featrues"),
        ("--method mine.py:NoReturn", "not None"),
        ("--method mine.py:Column", "an unreserved name"),
        ("--method :Nameless", "cannot be loaded"),
        ("--method simgcd --layer mine.py:Narrow", "its input's shape"),
        ("--method simgcd --adapter mine.py:Narrow", "its input's shape"),
        ("--method simgcd --augment mine.py:Narrow", "its input's shape"),
        ("--method simgcd --augment mine.py:Counting", "must be stateless"),
        ("--method simgcd --layer mine.py:Counting", "positional argument"),
    ],
)
def test_an_invalid_plugin_exits_with_the_cause(flags, expected, run_cli):
    assert expected in " ".join(run_cli(flags, code=2).stderr.split())
    assert not Path("o/result.json").exists()


def test_a_method_needs_neither_settings_nor_training(run_cli):
    assert run_cli("--method mine.py:Untrained --json").json["epochs"] == 0


def test_a_parameter_that_changes_without_gradients_is_resumed(run_cli):
    run_cli("--method mine.py:Teacher --epochs 2")
    uninterrupted = Path("o/predictions.csv").read_text()
    Path("o/predictions.csv").unlink()
    run_cli("--method mine.py:Teacher --epochs 2")
    assert Path("o/predictions.csv").read_text() == uninterrupted


def test_a_method_that_mutates_its_batch_does_not_affect_other_runs(run_cli, toy, tiny_backbone):
    options = {"backbone": tiny_backbone, "epochs": 1, "device": "cpu"}
    assert not sweep(toy, methods=["mine.py:Relabelling", "simgcd"], out="all", **options).failures
    run(toy, "simgcd", out="one", **options)
    checkpoints = [read_checkpoint(Path(name)).tensors for name in ("one", "all/toy/longtail/simgcd/seed0")]
    torch.testing.assert_close(*checkpoints, atol=0, rtol=0)


def test_a_probes_cache_key_includes_the_methods_settings(run_cli):
    for block in (1, 2):
        run_cli(f"--method mine.py:Probing --set block={block} --overwrite")
        assert read_clusters("o") == {str(block)}


def test_plugins_in_different_directories_import_different_helpers(run_cli):
    for cluster in (1, 2):
        Path(f"v{cluster}").mkdir()
        Path(f"v{cluster}/constants.py").write_text(f"CLUSTER = {cluster}\n")
        Path(f"v{cluster}/m.py").write_text(
            "import gbd_bench, constants\nclass M(gbd_bench.Method):\n"
            "    def predict(self, ctx): return 0 * ctx.labels + constants.CLUSTER\n"
        )
        run_cli(f"--method v{cluster}/m.py:M --overwrite")
        assert read_clusters("o") == {str(cluster)}
