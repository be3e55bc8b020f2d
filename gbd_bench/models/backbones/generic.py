"""Wrap an arbitrary network as a backbone, and detect its layers and blocks with trial forward passes."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from gbd_bench.core.errors import GbdError
from gbd_bench.models.backbones.base import Backbone
from gbd_bench.models.backbones.introspection import Readout, TokenBlock, find_stacks, get_first_output, is_close
from gbd_bench.models.loading.presets import Normalisation


class StopForward(Exception):
    """Raised by a hook to abort a forward pass once the required activation is recorded."""


class GenericBackbone(Backbone):
    """A module whose output is the feature. A feature map is averaged, and of a token sequence the first is used."""

    def __init__(self, model: nn.Module, normalisation: Normalisation, image_size: int, traits: object) -> None:
        super().__init__(model, normalisation, image_size)
        pixels = self.make_sample_pixels(2)
        features = self(pixels)
        if features.ndim != 2 or len(features) != 2:
            raise GbdError(f"A backbone must return one row per image, but 2 images gave {list(features.shape)}.")
        self.width = features.shape[1]
        # The model's code can change while its weights do not, so the cache key also covers its output.
        self._output_digest = xxhash.xxh3_64_hexdigest(features.contiguous().numpy())
        self._set_digests(traits)
        self._detect_layers(pixels, features)
        stack_names = list(reversed(find_stacks(model)))
        # The last stack may be nested in one block, so the stacks that contain it are also tried.
        for name in (name for name in stack_names if f"{stack_names[0]}.".startswith(f"{name}.")):
            try:
                self._detect_blocks(name, pixels, features)
                break
            except Exception:  # Third-party code may raise any exception when its modules are called separately.
                self.blocks = nn.ModuleList()

    @property
    def cache_key_fields(self) -> dict[str, str]:
        return super().cache_key_fields | {"outputs": self._output_digest}

    def forward(self, pixels: Tensor) -> Tensor:
        output = self._call_model(pixels)
        if not isinstance(output, Tensor):
            raise GbdError(f"A backbone must return a tensor, not {type(output).__name__}.")
        if output.ndim == 4:
            return self._convert_to_tokens(output)[0].mean(1)
        return output[:, 0] if output.ndim == 3 else output

    def forward_stem(self, pixels: Tensor) -> Tensor:
        block_inputs = []

        def record_input(_module: object, inputs: tuple[Tensor, ...]) -> None:
            block_inputs.append(inputs[0])
            raise StopForward

        with self.blocks[0].get_submodule("block").register_forward_pre_hook(record_input), suppress(StopForward):
            self(pixels)
        return self._convert_to_tokens(block_inputs[0])[0]

    def _call_model(self, pixels: Tensor) -> Any:
        return self.model(pixels)

    def _find_candidate_layers(self) -> list[nn.Module]:
        """Return the modules of the stack with the most parameters."""
        stacks = find_stacks(self.model).values()
        return list(max(stacks, key=lambda stack: sum(map(torch.numel, stack.parameters())), default=[]))

    def _build_readouts(self) -> Sequence[nn.Module]:
        """Return the candidate functions from the output of the last module to the feature."""
        return [Readout(kind) for kind in Readout.KINDS]

    def _trace_calls(self, modules: Sequence[nn.Module], pixels: Tensor) -> tuple[list[Any], Tensor]:
        """Run a forward pass, and return `(args, kwargs, output)` for each call of `modules`, and the features."""
        calls: list[Any] = []
        with ExitStack() as hooks:
            for module in modules:
                hooks.enter_context(module.register_forward_hook(lambda _, *call: calls.append(call), with_kwargs=True))
            return calls, self(pixels)

    def _detect_layers(self, pixels: Tensor, features: Tensor) -> None:
        """Set `layers` to the candidate layers, if each runs once and returns a square grid of patches."""
        layers = self._find_candidate_layers()
        calls, repeated_features = self._trace_calls(layers, pixels)
        if not is_close(repeated_features, features):
            raise GbdError("The backbone returns non-finite features, or different features for the same image.")
        outputs = [get_first_output(output) for _, _, output in calls]
        if len(outputs) != len(layers) or any(output.ndim not in (3, 4) or len(output) != 2 for output in outputs):
            return
        if outputs and outputs[-1].ndim == 3:
            self.prefix_token_count = outputs[-1].shape[1] - math.isqrt(outputs[-1].shape[1]) ** 2
        patch_counts = [tokens.shape[1] - offset for tokens, offset in map(self._convert_to_tokens, outputs)]
        if all(count > 0 and math.isqrt(count) ** 2 == count for count in patch_counts):
            self.layers = layers

    def _detect_blocks(self, stack_name: str, pixels: Tensor, features: Tensor) -> None:
        """Set `blocks`, `norm` and `pool` from the stack `stack_name`. Raise if they do not reproduce `features`."""
        stack = self.model.get_submodule(stack_name)
        # The blocks' extra arguments are recorded for one image and reused for two, so they cannot depend on the batch.
        calls, _ = self._trace_calls(list(stack), pixels[:1])
        self.blocks = nn.ModuleList(
            TokenBlock(block, inputs.shape[1:], self._is_channels_first(inputs), (args, kwargs))
            for block, ((inputs, *args), kwargs, _) in zip(stack, calls, strict=True)
        )
        tokens = nn.Sequential(*self.blocks)(self.forward_stem(pixels))
        modules = _list_following_modules(self.model, stack_name)
        self.norm, self.pool = self._find_norm_and_pool(modules, get_first_output(calls[-1][2]), tokens, features)
        self.patch_width = self.norm(tokens).shape[-1]

    def _find_norm_and_pool(
        self, modules: list[nn.Module], block_output: Tensor, tokens: Tensor, features: Tensor
    ) -> tuple[nn.Module, nn.Module]:
        """Find the shortest prefix of `modules` that, with a readout, maps the last block's `tokens` to `features`."""
        shape, channels_first = block_output.shape[1:], self._is_channels_first(block_output)
        norm: nn.Module = nn.Identity()
        for module_count in range(len(modules) + 1):
            tail = TokenBlock(nn.Sequential(*modules[:module_count]), shape, channels_first)
            output = tail.call_block(tokens)
            if output.ndim > 2 and tail(tokens).shape[1] == tokens.shape[1]:
                norm = tail
            for readout in self._build_readouts():
                with suppress(RuntimeError, IndexError):
                    if is_close(readout(output), features):
                        return norm, TokenBlock(nn.Sequential(*modules[:module_count], readout), shape, channels_first)
        raise ValueError("No prefix of the modules after the blocks reproduces the features.")


def _list_following_modules(model: nn.Module, name: str) -> list[nn.Module]:
    """Return the modules declared after the submodule `name`: its siblings, then those of each ancestor."""
    modules: list[nn.Module] = []
    while name:
        name, _, child_name = name.rpartition(".")
        siblings = dict(model.get_submodule(name).named_children())
        modules += list(siblings.values())[list(siblings).index(child_name) + 1 :]
    return modules
