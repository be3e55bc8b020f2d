"""Define `Learner`, which holds one run's model, optimiser and log."""

import json
import math
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from gbd_bench.core.atomic import write_file
from gbd_bench.core.errors import GbdError
from gbd_bench.methods.base import Batch, Context, Prediction, Problem
from gbd_bench.models.encoder import Encoder
from gbd_bench.models.runtime.cost_meter import CostMeter, exclude_from_cost
from gbd_bench.training import LOG_FILE
from gbd_bench.training.checkpoint import Checkpoint, read_checkpoint, write_checkpoint
from gbd_bench.training.checks import validate_batch_rows, validate_loss_terms, validate_prediction, validate_scalar
from gbd_bench.training.cuda_graph import GraphedStep
from gbd_bench.training.inference import add_novelty, fit_centres
from gbd_bench.training.optimiser import Optimiser, update_ema
from gbd_bench.training.randomness import seed_global_generators
from gbd_bench.training.resolved_run import ResolvedRun
from gbd_bench.training.warm_start import map_initial_weights

_OPTIMISER_KEY = "optimiser"  # Only the checkpoint of an unfinished run has it.
_MAX_CHECKPOINT_TIME_FRACTION = 0.03


@dataclass(frozen=True, eq=False)
class Job:
    """A run to train. It resumes only from a checkpoint with the same `identity`."""

    resolved_run: ResolvedRun
    run_directory: Path
    identity: str = ""
    on_snapshot: Callable[[int, Prediction], None] | None = None  # Gets the epoch count, every `predict_every` epochs.


def write_log(run_directory: Path, entries: list[dict[str, Any]]) -> None:
    write_file(run_directory / LOG_FILE, "".join(json.dumps(entry) + "\n" for entry in entries))


class Learner(nn.Module):
    """One run's model and training steps. The attribute names `method`, `encoder` and `teacher` are checkpoint keys."""

    def __init__(self, job: Job, problem: Problem, inference_meter: CostMeter | None = None) -> None:
        super().__init__()
        self.job = job
        run = self.resolved_run = job.resolved_run
        self.method = run.build_method(problem)
        self._seed_generators("layer")
        layer = run.build_module("layer", problem.width) if "layer" in run.components else None
        self._seed_generators("adapters")
        build_adapter = partial(run.build_module, "adapter", problem.width) if "adapter" in run.components else None
        prompt = run.build_module("augment") if run.has_prompt else None
        settings = run.training_settings
        self.encoder = Encoder(run.backbone, settings.blocks, run.adapter_count, build_adapter, layer, prompt)
        # Unmodified copies of the backbone's parameters, which checkpoints omit.
        self._pretrained_keys = {
            f"{module_name}.{name}"
            for name in self.encoder.list_pretrained_parameters()
            for module_name in ("encoder", "teacher")
            if not self.encoder.get_parameter(name).requires_grad
        }
        if run.initial_weights:
            self._load_tensors(map_initial_weights(run.initial_weights, self.state_dict(), len(self.encoder.blocks)))
        self.teacher = None if self.method.teacher_momentum is None else deepcopy(self.encoder).requires_grad_(False)
        self.to(run.hardware.device)
        self.trainable_parameters = {name: value for name, value in self.named_parameters() if value.requires_grad}
        if not self.trainable_parameters:
            raise GbdError("Nothing would train. Set `blocks` or `adapters` to 1 or more.")
        self.optimiser = Optimiser(self.trainable_parameters, self.method, settings)
        self.encode: Callable[[Tensor], Tensor] = self.encoder.forward
        self.log: list[dict[str, Any]] = []
        self.step_count = 0  # The steps in this process.
        self.training_meter = CostMeter(run.hardware.device)
        self.inference_meter = inference_meter or CostMeter(run.hardware.device)
        self._graphed_step: GraphedStep | None = None
        self._metric_sums: dict[str, Tensor] = {}
        self._next_checkpoint_time = 0.0

    @property
    def epoch(self) -> int:
        """The number of finished epochs, which is the index of the next."""
        return len(self.log)

    def enable_acceleration(self, use_compile: bool, memory_pool: tuple[int, int] | None) -> None:
        """With `use_compile`, compile the encoder. With a `memory_pool`, replay the steps as CUDA graphs."""
        if use_compile:
            self.encode = torch.compile(self.encoder.forward, dynamic=False)
        # A plug-in may read tensor values on the host, which a graph cannot capture.
        if memory_pool is not None and not self.resolved_run.plugins:
            self._graphed_step = GraphedStep(self._run_step, memory_pool)

    def start_epoch(self, ctx: Context) -> None:
        self.call_hook(self.method.before_epoch, ctx)
        self.optimiser.update_learning_rates(self.epoch, self.resolved_run.epochs)
        self._enter_training_mode()
        for metric_sum in self._metric_sums.values():
            metric_sum.zero_()
        if self._graphed_step:
            self._graphed_step.invalidate()

    def sample_batches(self, ctx: Context, default_rows: Tensor) -> Tensor:
        """Return the epoch's rows [steps, B] from the method's sampler, or `default_rows` if it has none."""
        rows = self.call_hook(self.method.sample_batches, ctx, *default_rows.shape)
        self._enter_training_mode()
        return default_rows if rows is None else validate_batch_rows(rows, default_rows.shape, len(ctx.labels))

    def train_step(self, step_index: int, tokens: Tensor, labels: Tensor, rows: Tensor) -> None:
        """Update the parameters from the trunk's `tokens` [2B, N, D], with their `labels` and `rows` [2B]."""
        self._seed_generators("step", self.epoch, step_index)
        if self.resolved_run.plugins:  # A plug-in could modify them, and the stream's other runs read them too.
            labels, rows = labels.clone(), rows.clone()
        (self._graphed_step or self._run_step)(tokens, labels, rows)
        self.step_count += 1

    def finish_epoch(self, ctx: Context, step_count: int) -> dict[str, float]:
        """Run the closing hooks, and return the mean losses and statistics in the epoch's only device-to-host copy."""
        means = (torch.stack(list(self._metric_sums.values())) / step_count).tolist()
        entry = dict(zip(self._metric_sums, means, strict=True))
        if not math.isfinite(entry["total"]):
            raise GbdError(f"The loss is not finite in epoch {self.epoch + 1}. Try a lower --set lr=0.01.")
        self.call_hook(self.method.after_epoch, ctx)
        interval = self.resolved_run.predict_every
        if interval and self.job.on_snapshot and (self.epoch + 1) % interval == 0:
            with exclude_from_cost():
                prediction = validate_prediction(self.call_hook(self.method.predict, ctx), len(ctx.labels))
                get_centres = partial(fit_centres, self.method, ctx, prediction.clusters)
                self.job.on_snapshot(self.epoch + 1, add_novelty(prediction, self.method, ctx, get_centres))
        logged_values = self.method.scalar_log.pop_means()
        if names := sorted(entry.keys() & logged_values.keys()):
            raise GbdError(f"`log` cannot use the name {names[0]!r}, which is a loss term or a statistic.")
        return entry | logged_values

    def record_epoch(self, entry: dict[str, float]) -> None:
        """Append `entry` to the log, write a checkpoint unless the last one is too recent, and run the callbacks."""
        self.log.append({"epoch": self.epoch + 1, **entry})
        write_log(self.job.run_directory, self.log)
        start_time = time.monotonic()
        is_finished = self.epoch == self.resolved_run.epochs
        if is_finished or start_time >= self._next_checkpoint_time:
            tensors = {name: value for name, value in self.state_dict().items() if name not in self._pretrained_keys}
            if not is_finished:
                tensors[_OPTIMISER_KEY] = self.optimiser.serialise_state()
            write_checkpoint(self.job.run_directory, Checkpoint(self.job.identity, self.log, tensors))
            self._next_checkpoint_time = start_time + (time.monotonic() - start_time) / _MAX_CHECKPOINT_TIME_FRACTION
        for callback in self.resolved_run.callbacks:
            callback(self.job.run_directory, dict(self.log[-1]))

    def load_checkpoint(self) -> None:
        """Resume from the checkpoint in the run directory, if it has the job's identity."""
        checkpoint = read_checkpoint(self.job.run_directory)
        if checkpoint is None or checkpoint.identity != self.job.identity:
            return
        state, device = self.state_dict(), self.resolved_run.hardware.device
        for name, value in checkpoint.tensors.items():
            if name == _OPTIMISER_KEY:
                self.optimiser.load_state(value)
            elif name not in state or (state[name].shape, state[name].dtype) != (value.shape, value.dtype):
                # The method created or resized this buffer after its construction.
                module_name, _, buffer_name = name.rpartition(".")
                self.get_submodule(module_name).register_buffer(buffer_name, value.to(device, copy=True))
        self._load_tensors(checkpoint.tensors)
        self.log = checkpoint.log
        self.method.scalar_log.pop_means()  # The first epoch's entry already has the values from the constructor.

    def count_state_bytes(self) -> int:
        """Return the size of the model and of the optimiser's state."""
        return sum(value.nbytes for value in (*self.parameters(), *self.buffers())) + self.optimiser.count_state_bytes()

    def call_hook(self, hook: Callable[..., Any], ctx: Context, *arguments: object) -> Any:
        """Call one of the method's hooks in evaluation mode, with the generators seeded by the hook's name."""
        self.eval()
        self._seed_generators(hook.__name__, ctx.epoch)
        with torch.no_grad():
            return hook(ctx, *arguments)

    def _enter_training_mode(self) -> None:
        self.train()
        if self.teacher is not None:
            self.teacher.eval()

    def _load_tensors(self, tensors: dict[str, Tensor]) -> None:
        self.load_state_dict(tensors, strict=False)
        self._pretrained_keys -= {*tensors, *(name.replace("encoder.", "teacher.", 1) for name in tensors)}

    def _encode_tokens(self, encoder: Encoder, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the features, and the patches only if the method reads them: the last block is cheaper without."""
        with self.resolved_run.hardware.autocast():
            if self.method.reads_patches:
                features, patches = encoder.forward_with_patches(tokens)
                return features.float(), patches.float()
            return (self.encode if encoder is self.encoder else encoder)(tokens).float(), None

    def _run_step(self, tokens: Tensor, labels: Tensor, rows: Tensor) -> None:
        features, patches = self._encode_tokens(self.encoder, tokens)
        teacher_outputs = () if self.teacher is None else self._encode_tokens(self.teacher, tokens)
        batch = Batch(features, labels, rows, self.epoch, patches, *teacher_outputs)
        terms = validate_loss_terms(self.method.loss(batch))
        self.optimiser.minimise_loss(terms["total"])
        with torch.no_grad():
            if self.teacher is not None:
                update_ema(self.teacher, self.encoder, self.method.teacher_momentum or 0.0)
            self.method.after_step()
        for name, value in (terms | self._collect_statistics()).items():
            if name not in self._metric_sums:
                self._metric_sums[name] = tokens.new_zeros((), dtype=torch.float32)
            self._metric_sums[name] += value.detach()

    def _collect_statistics(self) -> dict[str, Tensor]:
        """Return the `statistics` of the layer and the adapters, averaged over those with the same name."""
        values_by_name: dict[str, list[Tensor]] = {}
        for module in self.encoder.modules():
            for name, value in getattr(module, "statistics", {}).items():
                values_by_name.setdefault(name, []).append(validate_scalar(value, f"The statistic {name!r}").float())
        return {name: torch.stack(values).mean() for name, values in values_by_name.items()}

    def _seed_generators(self, *purpose: object) -> None:
        seed_global_generators(self.resolved_run.hardware.device, self.resolved_run.seed, *purpose)
