"""Estimate a run's time and disk space on this machine, by profiling it on random pixels."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from gbd_bench.core.task import Task
from gbd_bench.features.rotations import get_rotation_count
from gbd_bench.features.trunk import Trunk
from gbd_bench.methods.base import Probe, Problem, View
from gbd_bench.training.learner import Job, Learner
from gbd_bench.training.randomness import create_generator
from gbd_bench.training.resolved_run import ResolvedRun
from gbd_bench.training.stream import create_sampler

_MAX_PROFILED_STEP_SECONDS = 0.5  # A slower step is measured on a partial batch and extrapolated.


@dataclass(frozen=True)
class RunCosts:
    """The measured costs of a run, per view unless noted."""

    trunk_seconds: float
    token_bytes: int = 0
    step_seconds: float = 0.0
    embed_seconds: float = 0.0
    hook_seconds: float = 0.0  # Per image and epoch, excluding the embedding passes.
    pass_counts: Counter[str] = field(default_factory=Counter)  # The hooks' embedding passes per epoch, by view.
    checkpoint_bytes: int = 0  # Per run.
    draws_per_image: float = 1.0  # Per epoch. It exceeds 1 for a small dataset.

    def estimate_seconds(self, run: ResolvedRun) -> tuple[float, float, float]:
        """Return the seconds per image for the cached views, the online views that a stream shares, and the rest."""
        if not run.is_trainable:
            return get_rotation_count(run.components["method"].settings) * self.trunk_seconds, 0.0, 0.0
        online_seconds = 0.0 if run.views else run.epochs * self.trunk_seconds
        pass_seconds = self.pass_counts.total() * self.embed_seconds
        epoch_seconds = 2 * self.draws_per_image * self.step_seconds + self.hook_seconds + pass_seconds
        run_seconds = run.epochs * epoch_seconds + self.pass_counts["train"] * online_seconds + self.embed_seconds
        return ((run.views or 0) + 1) * self.trunk_seconds, 2 * self.draws_per_image * online_seconds, run_seconds


@dataclass
class ProfilingContext:
    """A `Context` that returns random features and counts the embedding passes."""

    labels: Tensor
    features: Tensor
    pass_counts: Counter[str] = field(default_factory=Counter)
    epoch: int = 0
    seed: int = 0

    def embed(self, view: View = "eval", draw: int = 0) -> Tensor:
        self.pass_counts[view] += 1
        return self.features

    def patches(self, summarise: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        return summarise(self.embed(), self.features[:, None])

    def probe(self, probe: Probe) -> Tensor:
        return self.features

    def generator(self, purpose: str) -> torch.Generator:
        return create_generator(purpose)


def measure_costs(run: ResolvedRun, task: Task) -> RunCosts:
    """Time the stages of `run`, without reading an image or writing a file."""
    hardware, backbone = run.hardware, run.backbone
    trunk = Trunk(backbone, hardware)

    def time_call(function: Callable[[], object]) -> float:
        start_time = time.perf_counter()
        function()
        if hardware.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - start_time

    with hardware.use_device():
        pixels = torch.rand(hardware.chunk_size, 3, backbone.image_size, backbone.image_size, device=hardware.device)
        if run.is_trainable:
            run_trunk = partial(trunk.compute_tokens, pixels, run.first_trainable_block)
        else:
            run_trunk = partial(trunk.run_frozen, trunk.backbone, pixels)
        tokens = run_trunk()
        trunk_seconds = time_call(run_trunk) / len(pixels)
        if not run.is_trainable:
            return RunCosts(trunk_seconds)
        class_count = task.class_count or task.known_class_count
        problem = Problem(backbone.width, task.known_class_count, class_count, run.epochs, task.hierarchy)
        learner = Learner(Job(run, Path()), problem)
        labels = torch.from_numpy(task.labels).to(hardware.device)
        ctx = ProfilingContext(labels, torch.randn(len(task), backbone.width, device=hardware.device))
        hook_seconds = time_call(lambda: learner.call_hook(learner.method.after_epoch, ctx))
        hook_seconds += time_call(lambda: learner.start_epoch(ctx))

        def time_step(batch_size: int) -> float:
            rows = (torch.arange(batch_size, device=hardware.device) % len(task)).repeat(2)
            batch = tokens[torch.arange(2 * batch_size) % len(tokens)]
            return time_call(lambda: learner.train_step(0, batch + torch.rand_like(batch[:, :1]), labels[rows], rows))

        sampler = create_sampler(run)
        batch_size, full_batch_size = 2, sampler.get_batch_size(len(task))
        time_step(batch_size)  # Warm-up.
        while (step_seconds := time_step(batch_size)) < _MAX_PROFILED_STEP_SECONDS and batch_size < full_batch_size:
            batch_size = min(4 * batch_size, full_batch_size)
        with torch.no_grad(), hardware.autocast():
            embed_seconds = time_call(lambda: learner.eval().encode(tokens))
        return RunCosts(
            trunk_seconds=trunk_seconds,
            token_bytes=2 * tokens[0].numel(),
            step_seconds=step_seconds / (2 * batch_size),
            embed_seconds=embed_seconds / len(tokens),
            hook_seconds=hook_seconds / len(task),
            pass_counts=ctx.pass_counts,
            checkpoint_bytes=sum(parameter.nbytes for parameter in learner.trainable_parameters.values()),
            draws_per_image=sampler.count_steps(len(task)) * full_batch_size / len(task),
        )
