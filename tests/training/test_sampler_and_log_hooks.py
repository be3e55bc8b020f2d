"""A plug-in's sampler, logged values and display name."""

from pathlib import Path

import pandas as pd
import pytest
import torch

from gbd_bench import GbdError, Method, report, results, run, sweep
from gbd_bench.methods.simgcd import SimGCD
from gbd_bench.runs.result import read_result
from gbd_bench.training.checkpoint import read_checkpoint
from tests.runs.helpers import EXAMPLES

EXAMPLE = f"{EXAMPLES}/my_sampler.py:BalancedSimGCD"


@pytest.fixture
def options(tiny_backbone):
    return {"backbone": tiny_backbone, "device": "cpu", "epochs": 2, "views": 2, "settings": {"batch_size": 16}}


def read_log(run_directory):
    return pd.read_json(Path(run_directory, "log.jsonl"), lines=True).drop(columns="seconds", errors="ignore")


def assert_runs_equal(first, second):
    pd.testing.assert_frame_equal(read_log(first), read_log(second), check_exact=True)
    torch.testing.assert_close(*(read_checkpoint(Path(path)).tensors for path in (first, second)), atol=0, rtol=0)


class EveryHook(SimGCD):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.log(from_constructor=0.1)

    def before_epoch(self, ctx):
        self.log(from_before_epoch=ctx.epoch)
        self.step_index = 0

    def sample_batches(self, ctx, step_count, batch_size):
        return torch.full((step_count, batch_size), 3 + ctx.epoch)

    def loss(self, batch):
        assert self.training
        self.log(mean_row=batch.rows.float().mean())
        return super().loss(batch)

    def after_step(self):
        self.log(from_after_step=self.step_index)
        self.step_index += 1

    def after_epoch(self, ctx):
        self.log(from_after_epoch=torch.rand(1))

    def predict(self, ctx):
        self.log(from_predict=7)
        return super().predict(ctx)


def test_every_hook_logs_and_the_sampler_chooses_the_rows(toy, options):
    run(toy, EveryHook, out="o", **options)
    log = read_log("o").fillna(-1)
    assert log["mean_row"].tolist() == [3, 4] and log["from_before_epoch"].tolist() == [0, 1]
    assert log["from_after_step"].tolist() == [0.5, 0.5] and log["from_after_epoch"].nunique() == 2
    assert log["from_constructor"].tolist() == [0.1, -1] and log["from_predict"].tolist() == [-1, 7]
    html = report("o").read_text()
    assert "From after epoch" in html and "From predict" in html


@pytest.mark.parametrize("method", [EXAMPLE, EveryHook])
def test_resuming_is_exact(method, toy, options):
    def interrupt(run_directory, entry):
        raise KeyboardInterrupt

    run(toy, method, out="uninterrupted", **options)
    with pytest.raises(KeyboardInterrupt):
        run(toy, method, out="resumed", callbacks=[interrupt], **options)
    run(toy, method, out="resumed", **options)
    assert_runs_equal("uninterrupted", "resumed")


def test_runs_in_a_sweep_do_not_share_a_plugins_batches(toy, options):
    outcome = sweep([toy], methods=[EXAMPLE, "simgcd"], grid={"lr": [0.1, 1.0]}, out="sweep", **options)
    assert len(outcome.results) == 4
    for index, (path, result) in enumerate(outcome.results.items()):
        settings = options["settings"] | {"lr": result.settings["method"]["lr"]}
        method = "simgcd" if result.method == "simgcd" else EXAMPLE
        run(toy, method, out=f"alone{index}", **options | {"settings": settings})
        assert_runs_equal(path, f"alone{index}")
    assert set(results("sweep")["name"]) == {"Balanced SimGCD", "SimGCD"}


class FrozenLogger(Method):
    def predict(self, ctx):
        self.log(image_count=len(ctx.labels))
        return ctx.embed().argmax(1)


def test_a_method_that_does_not_train_logs(toy, tiny_backbone):
    run(toy, FrozenLogger, out="o", backbone=tiny_backbone)
    assert read_log("o")["image_count"].tolist() == [36] and "Image count" in report("o").read_text()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("def sample_batches(self, ctx, steps, size): return [0, 1]", r"integers of shape \[2, 16\] or \[32\]"),
        ("def sample_batches(self, ctx, steps, size): return [0.5] * 32", "not torch.float32"),
        ("def sample_batches(self, ctx, steps, size): return [-1] * 32", "rows from 0 to 35"),
        ("def before_epoch(self, ctx): self.log(labels=ctx.labels)", r"'labels'.*one number, not shape \[36\]"),
        ("def before_epoch(self, ctx): self.log(note='text')", "one number, not a str"),
        ("def before_epoch(self, ctx): self.log(seconds=1)", "cannot use the name 'seconds'"),
        ("def before_epoch(self, ctx): self.log(nce=1)", "'nce', which is a loss term"),
        ("def score_novelty(self, ctx): return [1.0]", "'novelty' of `score_novelty`"),
        ("display_name = 'two\\nlines'", "must be one line"),
        ("display_name = 'Known only'", "name of a built-in"),
    ],
)
def test_invalid_plugins_are_rejected(body, expected, toy, options):
    Path("mine.py").write_text(f"from gbd_bench.methods.simgcd import SimGCD\nclass Mine(SimGCD):\n    {body}\n")
    with pytest.raises(GbdError, match=expected):
        run(toy, "mine.py:Mine", out="o", **options | {"epochs": 1})


class Named(FrozenLogger):
    display_name = "Prior & OT"


class Derived(Named):
    pass


def test_a_display_name_is_stored_and_not_inherited(toy, tiny_backbone):
    run(toy, Named, out="o", backbone=tiny_backbone)
    assert read_result(Path("o")).get_conditions()["method"] == "Prior & OT"
    assert run(toy, Derived, out="derived", backbone=tiny_backbone).get_conditions()["method"] == "Derived"
