"""Implement `Context`, through which a method's hooks access the task."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import get_args

import torch
from torch import Tensor

from gbd_bench.core.errors import GbdError
from gbd_bench.core.task import Task
from gbd_bench.features.extractor import FeatureExtractor
from gbd_bench.features.probes import PooledProbe, Probe
from gbd_bench.features.trunk import Trunk, apply_in_chunks
from gbd_bench.features.views import OnlineViews, ViewSource
from gbd_bench.methods.base import View
from gbd_bench.models.runtime.cost_meter import exclude_from_cost
from gbd_bench.training.checks import require_finite
from gbd_bench.training.learner import Learner
from gbd_bench.training.randomness import create_generator
from gbd_bench.training.resolved_run import ResolvedRun

_EMBEDDING_BATCH_SIZE = 256


@dataclass(frozen=True, repr=False)
class FrozenContext:
    """The `Context` of a method that does not train. `_probe_source` is `ResolvedRun.probe_source`."""

    epoch: int
    seed: int
    labels: Tensor
    _task: Task
    _trunk: Trunk
    _probe_source: str | None

    def __repr__(self) -> str:
        labelled_count = int((self.labels >= 0).sum())
        return f"Context(epoch={self.epoch}, seed={self.seed}, {len(self.labels)} images, {labelled_count} labelled)"

    def embed(self, view: View = "eval", draw: int = 0) -> Tensor:
        if view != "eval":
            raise GbdError("Only a method that trains has training views. Call ctx.embed() instead.")
        return self._extract_features(PooledProbe(), None)

    def patches(self, summarise: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        raise GbdError("A method that trains nothing reads patch tokens with ctx.probe, which caches them.")

    def probe(self, probe: Probe) -> Tensor:
        return self._extract_features(probe, self._probe_source)

    def generator(self, purpose: str) -> torch.Generator:
        return create_generator(self.seed, "method", purpose, self.epoch)

    @exclude_from_cost()
    def _extract_features(self, probe: Probe, source: str | None) -> Tensor:
        if self._task.features is None:
            extractor = FeatureExtractor(self._trunk.source_backbone, self._trunk.hardware)
            features = extractor.extract_features(self._task.read_image, self._task.content_hashes, probe, source)
        elif getattr(probe, "reads_backbone", False):
            features = torch.tensor(self._task.features)
        else:
            raise GbdError("With --features there is no backbone to probe. Call ctx.embed() instead.")
        return require_finite(features).to(self.labels.device)


@dataclass(frozen=True, repr=False)
class TrainingContext(FrozenContext):
    """The `Context` of a method that trains. `_cache_centre_views` is set if their tokens will be read again."""

    _views: ViewSource
    _learner: Learner
    _cache_centre_views: bool
    _features_by_step: dict[int, Tensor] = field(default_factory=dict)  # The latest result of `embed()`.

    def embed(self, view: View = "eval", draw: int = 0) -> Tensor:
        if view not in get_args(View):
            raise GbdError(f"ctx.embed takes 'eval', 'train' or 'teacher', not {view!r}.")
        encode = self._learner.teacher if view == "teacher" else self._learner.encode
        if encode is None:
            raise GbdError("There is no teacher to embed with. Give the method a `teacher_momentum`.")
        if view != "eval":
            return self._encode_images(encode, draw if view == "train" else None)
        if (step_count := self._learner.step_count) not in self._features_by_step:
            self._features_by_step.clear()
            self._features_by_step[step_count] = self._encode_images(encode, None)
        return self._features_by_step[step_count].clone()

    def patches(self, summarise: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        def encode_tokens(tokens: Tensor) -> Tensor:
            features, patches = self._learner.encoder.forward_with_patches(tokens)
            with torch.autocast(tokens.device.type, enabled=False):
                return summarise(features.float(), patches.float())

        return self._encode_images(encode_tokens, None)

    def _encode_images(self, encode: Callable[[Tensor], Tensor], draw: int | None) -> Tensor:
        """Encode every image's random view number `draw`, or its centre crop if `draw` is None."""
        hardware, block_index = self._trunk.hardware, self._learner.encoder.first_trainable_block
        generator = create_generator(self.seed, "embed", self.epoch)
        draws = torch.rand((draw or 0) + 1, len(self._task), 3, generator=generator)[-1]
        features = []
        for rows in torch.arange(len(self._task)).split(_EMBEDDING_BATCH_SIZE):
            if draw is None:
                with exclude_from_cost():  # They are cached or computed, depending on the other runs and the disk.
                    tokens = self._views.get_centre_views(rows, block_index, self._cache_centre_views)
            else:
                tokens = self._views.sample_views(rows, draws[rows], block_index)
            with torch.no_grad(), hardware.autocast():
                chunk_size = hardware.chunk_size if hardware.is_cuda else len(tokens)
                features.append(apply_in_chunks(encode, tokens, chunk_size).float())
        return require_finite(torch.cat(features))


def create_final_context(task: Task, run: ResolvedRun, learner: Learner | None = None) -> FrozenContext:
    """Return the context of any `task` after the last epoch of `learner`, or on the frozen backbone if it is None."""
    labels, trunk = torch.tensor(task.labels, device=run.hardware.device), Trunk(run.backbone, run.hardware)
    if learner is None:
        return FrozenContext(0, run.seed, labels, task, trunk, run.probe_source)
    views = OnlineViews(task, trunk, learner.encoder.first_trainable_block)
    return TrainingContext(run.epochs - 1, run.seed, labels, task, trunk, run.probe_source, views, learner, False)
