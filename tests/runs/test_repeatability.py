"""Seeding of the global generators, and which runs count as seeds of one entry."""

import random
from pathlib import Path

import numpy as np
import pytest
import torch

from gbd_bench import assign, run, submit
from gbd_bench.datasets.manifest import load_manifest
from gbd_bench.leaderboard.board import verify
from gbd_bench.training.checkpoint import read_checkpoint

PLUGINS = """
import random
import numpy as np
import torch
from gbd_bench import Method
from gbd_bench.methods.simgcd import SimGCD

OFFSET = random.randrange(100) + np.random.randint(100)

class Frozen(Method):
    def predict(self, ctx):
        return [OFFSET + random.randrange(100) + np.random.randint(100) for _ in ctx.labels]

    assign = predict

class Trained(SimGCD):
    def loss(self, batch):
        return super().loss(batch) | {"python": random.random(), "numpy": np.random.rand()}

class Noise(torch.nn.Module):
    def forward(self, pixels):
        return pixels * random.random() * np.random.rand()
"""


@pytest.fixture
def run_plugin(toy, tiny_backbone):
    Path("m.py").write_text(PLUGINS)

    def run_class(class_name, out, **options):
        return run(toy, f"m.py:{class_name}", out=out, backbone=tiny_backbone, device="cpu", **options)

    return run_class


def seed_globals(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def draw_globals():
    return random.random(), np.random.rand(), torch.rand(()).item()


def test_global_generators_follow_the_runs_seed_and_are_restored(run_plugin):
    predictions, assignments = [], []
    for caller_seed, run_seed in enumerate([0, 0, 1]):
        Path("m.py").write_text(f"{PLUGINS}# {caller_seed}")  # The module is executed again.
        seed_globals(caller_seed)
        expected = draw_globals()
        seed_globals(caller_seed)
        run_plugin("Frozen", f"o{caller_seed}", seed=run_seed)
        assignments.append(assign(f"o{caller_seed}", load_manifest("toy").root, trust=True)["cluster"].tolist())
        assert draw_globals() == expected
        predictions.append(Path(f"o{caller_seed}/predictions.csv").read_text())
    assert predictions[0] == predictions[1] != predictions[2]
    assert assignments[0] == assignments[1] != assignments[2]


def test_a_resumed_run_draws_the_same_numbers(run_plugin):
    def interrupt(run_directory, entry):
        raise KeyboardInterrupt

    def read_draws(run_directory):
        log = read_checkpoint(Path(run_directory)).log
        return [entry[name] for entry in log for name in ("python", "numpy", "total")]

    options = {"epochs": 2, "augment": "m.py:Noise"}
    run_plugin("Trained", "uninterrupted", **options)
    seed_globals(1)
    with pytest.raises(KeyboardInterrupt):
        run_plugin("Trained", "resumed", callbacks=[interrupt], **options)
    run_plugin("Trained", "resumed", **options)
    assert read_draws("resumed") == read_draws("uninterrupted")
    assert len(set(read_draws("resumed"))) == 6


@pytest.mark.parametrize("bf16_seed", [0, 1])
def test_fp32_and_bf16_runs_are_separate_entries(bf16_seed, toy, tiny_backbone, cli):
    for precision, seed in (("fp32", 0), ("bf16", bf16_seed)):
        run(toy, "kmeans", out=f"runs/{precision}", backbone=tiny_backbone, precision=precision, seed=seed)
    assert [entry["seeds"] for entry in cli("leaderboard", "show", "runs", "--json").json] == [1, 1]
    submit("runs", "lab")
    assert sorted(entry.description.notes for entry in verify()) == ["precision=bf16", "precision=fp32"]
