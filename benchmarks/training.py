"""Time training against the published recipes, in one process: `python -m benchmarks.training [CASE...]`.

Without a case, it runs the device's default cases. The weights are random, so it needs no network.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import cache, cached_property, partial
from pathlib import Path

import torch
from torch import nn

from benchmarks.published import Baseline
from benchmarks.workload import make_splits, write_random_backbone
from gbd_bench import load_manifest, run, sweep
from gbd_bench.models.runtime.device import choose_hardware
from gbd_bench.runs.options import parse_run_options
from gbd_bench.runs.resolve import resolve_run
from gbd_bench.runs.spec import BENCHMARK_BACKBONE
from gbd_bench.splits.masking import build_task
from gbd_bench.training.checkpoint import read_checkpoint
from gbd_bench.training.learner import Job
from gbd_bench.training.loop import create_stream, create_view_source

SWEEP_METHODS = ("simgcd", "legogcd", "gcd")
DEFAULT_CASES = {"cpu": ["simgcd", "selex", "scan", "sweep", "bank", "grid"], "cuda": ["simgcd", "selex_scan", "banks"]}
GPU_SPEEDUP_TARGETS = {"fp32": 8, "bf16": 2}  # By the precision of the published loop.
FULL_EPOCH_COUNT = 200


def record_measurement(path, text, **values):
    """Print `text`, and append it with `values` to the JSON Lines file `path`, unless that is None."""
    print(text, flush=True)
    if path:
        with path.open("a") as file:
            print(json.dumps({"text": text, **values}), file=file)


def format_method(method, scan):
    return f"{method}+scan" if scan else method


class IdentityLayer(nn.Module):
    """A layer whose only effect is that the last block computes every token."""

    def __init__(self, width):
        super().__init__()

    def forward(self, cls, patches):
        return cls


class TrainingBenchmark:
    """The dataset and backbone that the cases share. An exact epoch uses fresh views, not a view bank."""

    def __init__(self, directory, arguments):
        self.directory, self.arguments = directory, arguments
        self.hardware = choose_hardware(arguments.device)
        self.is_cuda = self.hardware.is_cuda
        image_count = arguments.images or (8000 if self.is_cuda else 256)
        self.splits = make_splits(directory, image_count, class_count=27 if self.is_cuda else 10)
        self.task, self.image_ids = build_task(self.splits[0])
        backbone = write_random_backbone(directory, arguments.backbone)
        # The published recipe does the same work as the baseline.
        self.run_options = {"backbone": backbone, "device": arguments.device, "recipe": "published"}
        self.record = partial(record_measurement, arguments.save)
        self.time_baseline = cache(self._time_baseline)
        self.record(f"{self.hardware.name}, torch {torch.__version__}, {arguments.backbone}, {image_count:,} images")

    def measure_epoch(self, method, scan=False):
        seconds = self._time_exact_epoch({"method": method, "scan": scan})
        for precision in ("fp32", "bf16") if self.is_cuda or self.arguments.bf16 else ("fp32",):
            baseline = self.time_baseline(method, scan, precision)
            speedup = baseline["total"] / seconds
            target = f" (target {GPU_SPEEDUP_TARGETS[precision]}x)" if self.is_cuda else ""
            text = (
                f"Exact {format_method(method, scan)} epoch: {seconds:.2f} s; "
                f"published in {precision} {baseline['total']:.2f} s = {speedup:.2f}x; "
                f"its steps alone {baseline['steps']:.2f} s = {baseline['steps'] / seconds:.2f}x{target}"
            )
            self.record(text, ours=seconds, published=baseline["total"], ratio=speedup)

    def measure_scan_overhead(self):
        """Alternate steps with and without SCAN on the same tokens, which excludes the trunk's timing noise."""
        with self.hardware.use_device():
            host_options = {"method": "simgcd", "layer": "benchmarks.training:IdentityLayer"}
            stream = self._create_stream(host_options, {"method": "simgcd", "scan": True})
            (rows, *_), (draws, *_) = stream.sampler.sample_epoch(stream.labels.cpu() >= 0, 0)
            tokens = stream.views.sample_view_pairs(rows, draws)
            trunk_seconds = self._time_call(stream.views.sample_view_pairs, rows, draws)
            view_rows = self.hardware.copy_to_device(rows.repeat(2))
            step_times = {learner: [] for learner in stream.learners}
            for _ in range(4):
                for learner, times in step_times.items():
                    learner.start_epoch(stream.create_context(learner, 0))
                    times.append(self._time_call(learner.train_step, 0, tokens, stream.labels[view_rows], view_rows))
        host_seconds, scan_seconds = (statistics.median(times[1:]) for times in step_times.values())
        overhead, step_seconds = scan_seconds - host_seconds, trunk_seconds + host_seconds
        self.record(f"SCAN per exact step: {overhead:.2f} s on {step_seconds:.2f} s = {overhead / step_seconds:.1%}")

    def measure_sweep_epoch(self):
        seconds = self._time_exact_epoch(*({"method": method} for method in SWEEP_METHODS))
        baseline = self._sum_baselines(SWEEP_METHODS)
        self.record(
            f"Exact epoch of {', '.join(SWEEP_METHODS)} as a sweep: {seconds:.1f} s; "
            f"published {baseline['total']:.1f} s = {baseline['total'] / seconds:.2f}x; "
            f"their steps alone {baseline['steps'] / seconds:.2f}x"
        )

    def measure_bank_run(self):
        options = {"out": self._create_run_directory(), "views": 4, **self.run_options}
        seconds = self._bank_seconds + self._time_call(run, self.splits[0], "simgcd", **options)
        self._record_extrapolation(f"simgcd, {FULL_EPOCH_COUNT} epochs", seconds, ["simgcd"])

    def measure_bank_grid(self):
        directory, epochs = self._create_run_directory(), 3
        options = {"methods": SWEEP_METHODS, "seeds": [0, 1, 2], "views": 4, "epochs": epochs, **self.run_options}
        seconds = self._bank_seconds + self._time_call(sweep, self.splits, out=directory, **options)
        logs = [read_checkpoint(path.parent).log for path in directory.rglob("result.json")]
        assert len(logs) == 27
        # Checkpoints add up to 3% to the logged time.
        seconds += 1.03 * (FULL_EPOCH_COUNT - epochs) / epochs * sum(entry["seconds"] for log in logs for entry in log)
        description = f"27 runs, {FULL_EPOCH_COUNT} epochs extrapolated from {epochs}"
        self._record_extrapolation(description, seconds, SWEEP_METHODS * 9)

    def measure_full_runs(self):
        """Time two whole runs. Their first trainable blocks differ, so each builds a separate view bank."""
        epochs = self.arguments.epochs
        for method, scan in [("simgcd", False), ("selex", True)]:
            directory = self._create_run_directory()
            options = {"out": directory, "scan": scan, "views": 4, "epochs": epochs, **self.run_options}
            seconds = self._time_call(run, self.splits[0], method, **options)
            epoch_seconds = statistics.median(entry["seconds"] for entry in read_checkpoint(directory).log)
            full_seconds = seconds + (FULL_EPOCH_COUNT - epochs) * epoch_seconds
            self.record(
                f"{format_method(method, scan)}, --views 4, {epochs} epochs, bank included: {seconds:.0f} s; "
                f"median epoch {epoch_seconds:.3f} s, so {FULL_EPOCH_COUNT} take {full_seconds:.0f} s"
            )

    @cached_property
    def _bank_seconds(self):
        return self._time_call(self._create_stream, {"method": "simgcd", "views": 4})

    def _create_run_directory(self):
        return Path(tempfile.mkdtemp(prefix="run", dir=self.directory))

    def _create_stream(self, *variants):
        runs = [resolve_run(parse_run_options(**self.run_options | variant)) for variant in variants]
        jobs = [Job(resolved_run, self._create_run_directory()) for resolved_run in runs]
        return create_stream(self.task, jobs, partial(create_view_source, self.task, runs))

    def _time_call(self, function: Callable[..., object], /, *arguments, **keywords) -> float:
        start_time = time.perf_counter()
        function(*arguments, **keywords)
        if self.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - start_time

    def _time_exact_epoch(self, *variants):
        """Return the seconds per epoch of a 200-epoch run: the first on a CPU, the mean of the next four on a GPU."""
        with self.hardware.use_device():
            stream = self._create_stream(*variants)
            epochs = range(5 if self.is_cuda else 1)
            times = [self._time_call(stream.train_epoch, epoch, lambda _: None) for epoch in epochs]
        if self.is_cuda:
            self.record(f"  (the first epoch, with caching and compiling: {times[0]:.1f} s)")
        return statistics.mean(times[-4:])

    def _time_baseline(self, method, scan, precision):
        paths = load_manifest("timing").create_reader(self.image_ids).files

        def create_baseline(image_count):
            return Baseline(
                method,
                paths[:image_count],
                self.task.labels[:image_count],
                self.task.class_count,
                self.task.known_class_count,
                self.arguments.backbone,
                pretrained=False,
                device=self.hardware.device,
                autocast=precision == "bf16",
                scan=scan,
                batch_size=min(128, image_count),
                worker_count=min(8, os.process_cpu_count()),
            )

        if self.is_cuda:
            create_baseline(512).run_epoch()  # Load the kernels.
        return create_baseline(len(paths)).run_epoch()

    def _sum_baselines(self, methods):
        baselines = [self.time_baseline(method, False, "fp32") for method in methods]
        return {key: sum(baseline[key] for baseline in baselines) for key in ("total", "steps")}

    def _record_extrapolation(self, description, seconds, methods):
        baseline = {key: FULL_EPOCH_COUNT * value for key, value in self._sum_baselines(methods).items()}
        self.record(
            f"--views 4, {description}: {seconds:.0f} s, of which the bank {self._bank_seconds:.0f} s; published, "
            f"extrapolated from one epoch, {baseline['total']:.0f} s = {baseline['total'] / seconds:.0f}x; "
            f"its steps alone {baseline['steps'] / seconds:.0f}x"
        )


CASES = {
    "simgcd": partial(TrainingBenchmark.measure_epoch, method="simgcd"),
    "selex": partial(TrainingBenchmark.measure_epoch, method="selex"),
    "selex_scan": partial(TrainingBenchmark.measure_epoch, method="selex", scan=True),
    "scan": TrainingBenchmark.measure_scan_overhead,
    "sweep": TrainingBenchmark.measure_sweep_epoch,
    "bank": TrainingBenchmark.measure_bank_run,
    "grid": TrainingBenchmark.measure_bank_grid,
    "banks": TrainingBenchmark.measure_full_runs,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help=f"Default: {DEFAULT_CASES}")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--backbone", default=BENCHMARK_BACKBONE, help="A timm architecture")
    parser.add_argument("--images", type=int, help="Default: 256 on a CPU, 8,000 on a GPU")
    parser.add_argument("--epochs", type=int, default=FULL_EPOCH_COUNT, help="For the case `banks`")
    parser.add_argument("--bf16", action="store_true", help="Time the baseline under bf16 on a CPU too")
    parser.add_argument("--save", type=Path, help="Append each measurement to this file")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        os.environ["GBD_HOME"] = directory
        benchmark = TrainingBenchmark(Path(directory), arguments)
        for case in arguments.cases or DEFAULT_CASES[benchmark.hardware.device.type]:
            CASES[case](benchmark)


if __name__ == "__main__":
    main()
