"""Define `Stream`, which trains several runs on one sequence of batches."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from gbd_bench.core.progress import track_progress
from gbd_bench.core.task import Task
from gbd_bench.features.trunk import Trunk
from gbd_bench.features.views import ViewSource
from gbd_bench.models.runtime.cost_meter import CostMeter
from gbd_bench.training.context import TrainingContext
from gbd_bench.training.learner import Job, Learner
from gbd_bench.training.randomness import seed_global_generators
from gbd_bench.training.resolved_run import ResolvedRun
from gbd_bench.training.sampler import Sampler

type ErrorHandler = Callable[[Job, Exception], None]


def create_sampler(run: ResolvedRun) -> Sampler:
    return Sampler(run.seed, run.training_settings.batch_size, run.training_settings.sampler, run.sampler_owner)


class Stream:
    """Trains runs that read the same views, so that each batch passes through the frozen trunk once.

    No run can affect another: they share only read-only tokens, and every random draw is keyed. Each run's cost
    includes, in full, the shared work that it would also do alone.
    """

    def __init__(
        self, task: Task, trunk: Trunk, views: ViewSource, learners: list[Learner], on_error: ErrorHandler
    ) -> None:
        self.task, self.trunk, self.views, self.on_error = task, trunk, views, on_error
        self.learners = sorted(learners, key=lambda learner: learner.encoder.first_trainable_block)
        self.sampler = create_sampler(learners[0].resolved_run)
        self.step_count = self.sampler.count_steps(len(task))
        self.labels = torch.from_numpy(task.labels).to(trunk.hardware.device)
        # The shared work, by the index of the block whose input it computes.
        self._trunk_meters: dict[int, CostMeter] = defaultdict(lambda: CostMeter(trunk.hardware.device))

    def train_all_epochs(self) -> None:
        """Train every run to its last epoch. A resumed run joins when the stream reaches its next epoch."""
        runs = [learner.resolved_run for learner in self.learners]
        epochs = range(min(learner.epoch for learner in self.learners), max(run.epochs for run in runs))
        names = ", ".join(dict.fromkeys(run.components["method"].name for run in runs))
        with track_progress(f"Training {names}", len(epochs) * self.step_count) as advance_progress:
            for epoch in epochs:
                self.train_epoch(epoch, advance_progress)

    def train_epoch(self, epoch: int, advance_progress: Callable[[float], None]) -> None:
        """Train the runs whose next epoch is `epoch`."""
        sampling_meter = self._trunk_meters[self.views.block_index]
        with sampling_meter.measure():
            rows, draws = self.sampler.sample_epoch(torch.from_numpy(self.task.labels >= 0), epoch)
        for learner in self._get_active_learners(epoch):
            with self.isolate_failure(learner), learner.training_meter.measure():
                learner.start_epoch(ctx := self.create_context(learner, epoch))
                if self.sampler.owner:  # Then this is the stream's only run.
                    rows = learner.sample_batches(ctx, rows)
        view_rows = self.trunk.hardware.copy_to_device(rows.repeat(1, 2))
        labels = self.labels[view_rows]
        for step in range(self.step_count):
            if not (learners := self._get_active_learners(epoch)):
                break
            with sampling_meter.measure():
                seed_global_generators(self.trunk.hardware.device, self.sampler.seed, "augment", epoch, step)
                tokens, block_index = self.views.sample_view_pairs(rows[step], draws[step]), self.views.block_index
            for learner in learners:
                if (next_index := learner.encoder.first_trainable_block) != block_index:
                    with self._trunk_meters[next_index].measure():
                        tokens, block_index = self.trunk.advance_tokens(tokens, block_index, next_index), next_index
                with self.isolate_failure(learner), learner.training_meter.measure():
                    learner.train_step(step, tokens, labels[step], view_rows[step])
            advance_progress(1)
        entries = {}
        for learner in self._get_active_learners(epoch):
            with self.isolate_failure(learner), learner.training_meter.measure():
                entries[learner] = learner.finish_epoch(self.create_context(learner, epoch), self.step_count)
        trunk_seconds = {index: meter.pop_seconds() for index, meter in self._trunk_meters.items()}
        for learner, entry in entries.items():
            last_index = learner.encoder.first_trainable_block
            shared_seconds = sum(seconds for index, seconds in trunk_seconds.items() if index <= last_index)
            with self.isolate_failure(learner):
                learner.record_epoch(entry | {"seconds": shared_seconds + learner.training_meter.pop_seconds()})

    def get_peak_memory(self, learner: Learner) -> int:
        """Return the peak bytes during the training steps of `learner`, including the models of the other runs."""
        last_index = learner.encoder.first_trainable_block
        trunk_meters = [meter for index, meter in self._trunk_meters.items() if index <= last_index]
        return max(meter.peak_memory_bytes for meter in [learner.training_meter, *trunk_meters])

    def create_context(self, learner: Learner, epoch: int) -> TrainingContext:
        run = learner.resolved_run
        labels = self.labels.clone()
        use_cache = len(self.learners) > 1 or epoch < run.epochs - 1 or run.save_embeddings
        return TrainingContext(
            epoch, run.seed, labels, self.task, self.trunk, run.probe_source, self.views, learner, use_cache
        )

    @contextmanager
    def isolate_failure(self, learner: Learner) -> Iterator[None]:
        """Remove `learner` from the stream if the block raises, so that the other runs continue."""
        try:
            yield
        except Exception as error:
            self.learners.remove(learner)
            self.on_error(learner.job, error)

    def _get_active_learners(self, epoch: int) -> list[Learner]:
        return [learner for learner in self.learners if learner.epoch == epoch < learner.resolved_run.epochs]
