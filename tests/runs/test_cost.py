"""A run's cost excludes caches and other runs. A fake clock makes the attribution exact."""

import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from gbd_bench import Method, run, sweep
from gbd_bench.features.cache.store import ArrayStore
from gbd_bench.features.trunk import Trunk
from gbd_bench.methods.kmeans import KMeans
from gbd_bench.methods.simgcd import SimGCD
from gbd_bench.models.runtime import cost_meter
from gbd_bench.training.checkpoint import read_checkpoint
from gbd_bench.training.compilation import exclude_compilation_from_cost
from gbd_bench.training.learner import Learner

BATCH_SIZE = 32  # One step per epoch on the 36 images.


@pytest.fixture
def clock(monkeypatch):
    """Advance only in a cache look-up (1000), a frozen block (10), a step (1) and k-means (0.5)."""
    clock = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(cost_meter, "time", SimpleNamespace(perf_counter=lambda: clock.seconds))

    def add_duration(cls, name, get_seconds):
        function = getattr(cls, name)

        def call_and_advance(self, *arguments):
            clock.seconds += get_seconds(*arguments)
            return function(self, *arguments)

        monkeypatch.setattr(cls, name, call_and_advance)

    add_duration(ArrayStore, "get_or_compute", lambda *_: 1000)
    add_duration(Trunk, "compute_tokens", lambda pixels, block_index: 10 * block_index)
    add_duration(Trunk, "advance_tokens", lambda tokens, start, stop: 10 * (stop - start))
    add_duration(Learner, "train_step", lambda *_: 1)
    add_duration(KMeans, "predict", lambda ctx: 0.5)
    return clock


def get_times(result):
    return result.training_seconds, result.inference_seconds, result.seconds


@pytest.mark.parametrize(("views", "training_seconds"), [(None, 2 * (20 + 1)), (2, 2 * 1)])
def test_times_are_equal_alone_and_in_a_sweep(views, training_seconds, clock, toy, tiny_backbone):
    settings = {"batch_size": BATCH_SIZE, "restarts": 1}
    options = {"backbone": tiny_backbone, "device": "cpu", "epochs": 2, "views": views, "settings": settings}
    expected = (training_seconds, 0.5, training_seconds + 0.5)
    assert get_times(run(toy, "gcd", out="cold", **options)) == expected
    results = sweep([toy], methods=["gcd", "lagcd", "kmeans", "constant"], out="sweep", **options).results.values()
    by_method = {result.method: result for result in results}
    assert get_times(by_method["gcd"]) == expected
    assert get_times(by_method["lagcd"]) == (2, 0, 2)  # It has no frozen block.
    assert get_times(by_method["kmeans"]) == (0, 0.5, 0.5)
    assert all(result.peak_memory_bytes >= 4 * result.parameters for result in results)
    assert by_method["gcd"].parameters > 0 == by_method["kmeans"].parameters


def test_a_resumed_run_counts_each_epoch_once(clock, toy, tiny_backbone):
    def interrupt(run_directory, entry):
        raise KeyboardInterrupt

    options = {"backbone": tiny_backbone, "device": "cpu", "epochs": 3, "settings": {"batch_size": BATCH_SIZE}}
    with pytest.raises(KeyboardInterrupt):
        run(toy, "simgcd", out="o", callbacks=[interrupt], **options)
    assert len(read_checkpoint(Path("o")).log) == 1
    assert run(toy, "simgcd", out="o", **options).training_seconds == 3 * 21


def test_compilation_is_excluded(clock):
    def compile_slowly(graph, inputs):
        clock.seconds += 100
        return graph

    exclude_compilation_from_cost()
    meter = cost_meter.CostMeter(torch.device("cpu"))
    with meter.measure():
        torch.compile(lambda x: x + 1, backend=compile_slowly)(torch.zeros(2))
        clock.seconds += 1
    assert (clock.seconds, meter.pop_seconds()) == (101, 1)


class LargeAllocation(Method):
    def predict(self, ctx):
        buffer = torch.ones(300_000_000, dtype=torch.uint8, device=ctx.labels.device)
        time.sleep(0.2)  # The host's memory is sampled.
        return ctx.labels + buffer[0]


def test_peak_memory_includes_a_temporary_allocation_of_this_run_only(toy, tiny_backbone, device):
    options = {"backbone": tiny_backbone, "device": device}
    large, small = run(toy, LargeAllocation, out="large", **options), run(toy, "kmeans", out="small", **options)
    assert large.peak_memory_bytes - small.peak_memory_bytes == pytest.approx(300e6, rel=0.2)


@pytest.mark.parametrize("method", ["constant", "kmeans", "simgcd"])
def test_host_peak_memory_excludes_earlier_allocations(method, toy, tiny_backbone):
    options = {"backbone": tiny_backbone, "device": "cpu"}
    options |= {"epochs": 1, "settings": {"batch_size": BATCH_SIZE}} if method == "simgcd" else {}
    expected = run(toy, method, out="before", **options).peak_memory_bytes
    buffer = torch.ones(400_000_000, dtype=torch.uint8)
    actual = run(toy, method, out="after", **options).peak_memory_bytes
    assert actual == pytest.approx(expected, abs=buffer.nbytes / 8)


def test_an_incremental_meter_sums_its_blocks_and_excludes_cache_building():
    meter, buffers = cost_meter.CostMeter(torch.device("cpu"), is_incremental=True), []
    with meter.measure():
        buffers.append(torch.ones(50_000_000, dtype=torch.uint8))
        with cost_meter.exclude_from_cost():
            buffers.append(torch.ones(200_000_000, dtype=torch.uint8))
        buffers.append(torch.ones(50_000_000, dtype=torch.uint8))
    assert meter.peak_memory_bytes == pytest.approx(100e6, rel=0.2)


class LargeTrainingAllocation(SimGCD):
    def loss(self, batch):
        buffer = torch.ones(400_000_000, dtype=torch.uint8)
        time.sleep(0.2)  # The host's memory is sampled.
        del buffer
        return super().loss(batch)


def test_host_peak_memory_includes_a_temporary_allocation_in_a_training_step(toy, tiny_backbone):
    options = {"backbone": tiny_backbone, "device": "cpu", "epochs": 1, "settings": {"batch_size": BATCH_SIZE}}
    assert 400e6 < run(toy, LargeTrainingAllocation, out="o", **options).peak_memory_bytes < 600e6
