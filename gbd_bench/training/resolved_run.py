"""Define `ResolvedRun`, the loop's complete input for one run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import cast

from torch import Tensor, nn

from gbd_bench.core.settings import Settings
from gbd_bench.methods.base import Method, Problem, TrainingSettings
from gbd_bench.models.backbones.base import Backbone
from gbd_bench.models.encoder import PIXEL_INPUT
from gbd_bench.models.runtime.device import Hardware
from gbd_bench.training.callbacks import Callback
from gbd_bench.training.checks import require_same_shape
from gbd_bench.training.component import Component
from gbd_bench.training.randomness import preserve_random_state, seed_global_generators


@dataclass(frozen=True)
class ResolvedRun:
    """A run's classes, validated settings and loaded weights. The remaining fields are the options of `run`."""

    components: dict[str, Component]  # By role: `method`, and optionally `layer`, `adapter` and `augment`.
    backbone: Backbone
    hardware: Hardware
    epochs: int = 0  # 0 for a method that does not train.
    views: int | None = None
    seed: int = 0
    clusters: int | str | None = None
    compile: bool | None = None
    predict_every: int | None = None
    save_embeddings: bool = False
    initial_weights: dict[str, Tensor] | None = None  # The checkpoint tensors of `--start-from`.
    callbacks: tuple[Callback, ...] = ()

    @property
    def method_class(self) -> type[Method]:
        return self.components["method"].cls

    @property
    def is_trainable(self) -> bool:
        return self.epochs > 0

    @property
    def training_settings(self) -> TrainingSettings:
        return cast(TrainingSettings, self.components["method"].settings)

    @property
    def adapter_count(self) -> int:
        return min(self.training_settings.adapters, len(self.backbone.blocks))

    @cached_property
    def has_prompt(self) -> bool:
        """Whether the augmentation has trainable parameters, which makes it part of the run's encoder."""
        if "augment" not in self.components:
            return False
        with preserve_random_state():
            return any(parameter.requires_grad for parameter in self.build_module("augment").parameters())

    @cached_property
    def sampler_owner(self) -> object:
        """A key unique to this run if its method samples its own batches, which may depend on its state; else None."""
        return None if self.method_class.sample_batches is Method.sample_batches else object()

    @property
    def first_trainable_block(self) -> int:
        if self.has_prompt:
            return PIXEL_INPUT
        return len(self.backbone.blocks) - max(self.training_settings.blocks, self.adapter_count)

    @property
    def plugins(self) -> list[Component]:
        return [component for component in self.components.values() if component.source_digest]

    @property
    def probe_source(self) -> str | None:
        """A plug-in method's code digest and settings, on which its probes may depend regardless of their keys."""
        component = self.components["method"]
        return component.source_digest and component.key

    @contextmanager
    def open_session(self) -> Iterator[None]:
        """Select the run's device, and restore the caller's global generators on exit."""
        with preserve_random_state(), self.hardware.use_device():
            yield

    def build_module(self, role: str, *arguments: object) -> nn.Module:
        """Build a layer, adapter or augmentation from `arguments`, followed by its settings if it declares any."""
        component = self.components[role]
        has_settings = type(component.settings) is not Settings
        module = component.cls(*arguments, component.settings) if has_settings else component.cls(*arguments)
        if component.source_digest:
            require_same_shape(module, component.name)
        return module

    def build_method(self, problem: Problem) -> Method:
        """Build the method on the device, initialised from the run's seed."""
        seed_global_generators(self.hardware.device, self.seed, "method")
        return self.method_class(cast(Settings, self.components["method"].settings), problem).to(self.hardware.device)
