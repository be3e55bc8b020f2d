"""Executing, resuming and skipping one run."""

import json
import random
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from filelock import FileLock
from safetensors import safe_open

from gbd_bench import Split, evaluate, load_manifest, load_split, run
from gbd_bench.methods.registry import list_methods
from gbd_bench.training import loop
from gbd_bench.training.checkpoint import read_checkpoint
from gbd_bench.training.learner import Learner
from tests.runs.helpers import read_predictions_text
from tests.toy import make_toy_image

FROZEN_METHODS = {"constant", "known_only", "kmeans", "scout"}
VARIANTS = [(name, scan) for name in list_methods() for scan in (False, True) if not (scan and name in FROZEN_METHODS)]


def permute_hidden_labels(split):
    """Return `split` with the same images and visible labels but shuffled hidden labels, and update its manifest."""
    hidden = random.Random(0).sample(split.unlabelled_ids, len(split.unlabelled_ids))
    classes = [item.model_dump() | {"unlabelled": [hidden.pop() for _ in item.unlabelled]} for item in split.classes]
    permuted = Split(**split.model_dump() | {"classes": classes, "fingerprint": ""})
    manifest = load_manifest(split.dataset)
    manifest.images["class"] = manifest.images["id"].map(permuted.labels)
    manifest.save()
    return permuted


@pytest.mark.parametrize(("method", "scan"), VARIANTS)
def test_every_method_resumes_exactly_and_ignores_hidden_labels(method, scan, toy, tiny_backbone, device, monkeypatch):
    is_trainable = method not in FROZEN_METHODS
    options = {"backbone": tiny_backbone, "device": device}
    if is_trainable:
        options |= {"epochs": 2, "scan": scan, "settings": {"batch_size": 18}}
        original = Learner.train_step

        def interrupt_second_epoch(self, step_index, *batch):
            if (self.epoch, step_index) == (1, 1):
                raise KeyboardInterrupt
            original(self, step_index, *batch)

        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Learner, "train_step", interrupt_second_epoch)
            run(toy, method, out="resumed", **options)
        assert len(read_checkpoint(Path("resumed")).log) == 1 and not Path("resumed/result.json").exists()
    result = run(toy, method, out="resumed", **options)
    assert result.metrics == evaluate("resumed/predictions.csv", toy).metrics
    assert result.extra_supervision == (method == "seal")

    permuted = permute_hidden_labels(load_split(toy))
    assert run(permuted, method, out="uninterrupted", **options).split.fingerprint != result.split.fingerprint
    if device == "cpu":  # A GPU's reductions are not deterministic.
        assert read_predictions_text("uninterrupted") == read_predictions_text("resumed")
        if is_trainable:
            checkpoints = [read_checkpoint(Path(name)).tensors for name in ("uninterrupted", "resumed")]
            torch.testing.assert_close(*checkpoints, atol=0, rtol=0)


def test_a_killed_process_resumes_to_the_same_predictions(toy, tiny_backbone, cli):
    arguments = ["run", toy, "--method", "simgcd", "--backbone", tiny_backbone, "--views", 2, "--epochs", 30]
    arguments += ["--set", "batch_size=16"]
    process = subprocess.Popen([sys.executable, "-m", "gbd_bench", *map(str, arguments), "--out", "killed"])
    while not Path("killed/checkpoint.safetensors").exists() and process.poll() is None:
        time.sleep(0.01)
    process.kill()
    assert process.wait() != 0
    assert "of 30 epochs are already done" in cli(*arguments, "--out", "killed").stderr
    cli("cache", "clear")
    cli(*arguments, "--out", "uninterrupted")
    assert read_predictions_text("killed") == read_predictions_text("uninterrupted")
    assert not list(Path("killed").glob("*.part"))


def test_a_run_writes_its_options_log_snapshots_and_embeddings(toy, tiny_backbone, cli):
    Path("run.toml").write_text('method = "simgcd"\npredict-every = 1\nepochs = 9\nlr = 1\n[scan]\nslots = 4\n')
    flags = ["--config", "run.toml", "--epochs", 2, "--scan", "--set", "lr=0.05", "--save-embeddings"]
    result = cli("run", toy, *flags, "--backbone", tiny_backbone, "--clusters", 5, "--out", "o", "--json").json
    assert result == json.loads(Path("o/result.json").read_text())
    assert result["overrides"] == {"lr": 0.05, "scan.slots": 4}
    assert [result[name] for name in ("epochs", "layer", "clusters", "clusters_from")] == [2, "scan", 5, "user"]
    assert result["backbone"] == "tiny.safetensors" and not result["split"]["frozen"]
    assert Path("o/epochs/0002.csv").read_text() == read_predictions_text("o")
    log = pd.read_json("o/log.jsonl", lines=True)
    assert log["epoch"].tolist() == [1, 2] and {"total", "surprise", "knownness", "gate"} <= set(log)
    with safe_open("o/embeddings.safetensors", "pt") as file:
        assert file.get_tensor("embeddings").shape == (36, 32)
        assert file.metadata()["ids"].split() == load_split(toy).ids


def test_an_estimated_class_count_is_marked(toy, tiny_backbone):
    result = run(toy, "kmeans", out="o", backbone=tiny_backbone, clusters="auto")
    assert result.clusters_from == "estimate" and result.clusters >= 2


def test_a_finished_run_is_skipped_and_replaced_only_with_overwrite(toy, tiny_backbone, cli):
    arguments = ["run", toy, "--method", "kmeans", "--backbone", tiny_backbone, "--out", "o", "--json"]
    first = cli(*arguments).json
    assert first["metrics"]["all"] > 90
    assert cli(*arguments).json == first
    assert "differs in seed" in cli(*arguments, "--seed", 1, code=2).stderr
    with FileLock("o/.lock"):
        assert "Another process" in cli(*arguments, code=2).stderr
    assert cli(*arguments, "--seed", 1, "--overwrite").json["seed"] == 1


def test_changed_images_are_refused(toy, tiny_backbone, cli):
    make_toy_image(3, 99).save(toy.parents[2] / "images/amber/0.png")
    assert "changed" in cli("run", toy, "--method", "kmeans", "--backbone", tiny_backbone, "--out", "o", code=2).stderr


def test_constant_needs_no_images_and_no_torch():
    script = (
        "import sys, gbd_bench; result = gbd_bench.run('derm12345/longtail', 'constant', out='o');"
        "print(round(result.metrics['all'], 1), result.split.frozen, 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["41.1", "True", "False"]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--method kmeans --scan", "trains nothing"),
        ("--method constant --views 4", "trains nothing"),
        ("--method lagcd --views 4", "Drop --views"),
        ("--method simgcd --adapter linear --views 4", "Drop --views"),
        ("--method simgcd --scan-variant released --no-scan", "Drop one"),
        ("--method simgcd --views 1", "views"),
        ("--method simgdc", "Did you mean 'simgcd'"),
        ("--method simgcd --set weight_dekay=0", "Did you mean 'weight_decay'"),
        ("--method simgcd --set lr=fast", "lr"),
        ("--method simgcd --set scan.slots=4", "without --scan"),
        ("--method simgcd --set blocks=4", "only 3 blocks"),
        ("--method simgcd --clusters 1", "known classes"),
        ("--method simgcd --device tpu", "no device"),
        ("--method nothing.py:Method", "does not exist"),
    ],
)
def test_invalid_options_exit_with_the_cause(flags, expected, toy, tiny_backbone, cli):
    assert expected in cli("run", toy, *flags.split(), "--backbone", tiny_backbone, "--out", "o", code=2).stderr


@pytest.mark.parametrize(("estimate", "warning_count"), [(2, 1), (3, 0)])
def test_an_estimate_without_novel_classes_is_reported(estimate, warning_count, toy, tiny_backbone, cli, monkeypatch):
    monkeypatch.setattr(loop, "estimate_class_count", lambda *_: estimate)
    arguments = ["run", toy, "--method", "kmeans", "--backbone", tiny_backbone, "--clusters", "auto", "--out", "o"]
    for _ in range(2):  # The finished run repeats the warning.
        outcome = cli(*arguments, "--json")
        assert " ".join(outcome.stderr.split()).count("no novel cluster") == warning_count
        assert len(outcome.json["warnings"]) == warning_count
    cli("report", "o")
    assert Path("o/report.html").read_text().count("no novel cluster") == warning_count
