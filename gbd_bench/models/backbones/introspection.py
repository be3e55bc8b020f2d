"""Inspect a network of unknown architecture, and wrap its modules as functions of tokens."""

import copy
from collections.abc import Container
from typing import Any, Self

from torch import Size, Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten


def get_first_output(output: Any) -> Tensor:
    """Return a block's activations. Some blocks return a tuple that also holds their attention weights."""
    return output[0] if isinstance(output, tuple) else output


def flatten_to_tokens(output: Tensor, channels_first: bool) -> Tensor:
    """Reshape a feature map [B, D, H, W] or [B, H, W, D] to tokens [B, H * W, D]. Return other tensors unchanged."""
    if output.ndim != 4:
        return output
    return output.flatten(2).mT if channels_first else output.flatten(1, 2)


def is_close(actual: Tensor, expected: Tensor) -> bool:
    """Return whether the tensors are equal up to rounding. The tolerance is relative, to suit very small values."""
    return actual.shape == expected.shape and bool((actual - expected).norm() <= 1e-4 * expected.norm())


def find_stacks(model: nn.Module) -> dict[str, Any]:
    """Return, by name and in declaration order, the stacks of `model`: sequences of composite modules of one class."""
    return {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.Sequential | nn.ModuleList)
        and len({type(child) for child in module}) == 1
        and next(module[0].children(), None) is not None
    }


def copy_without_children(model: nn.Module, names: Container[str]) -> Any:
    """Return a shallow copy of `model` without the children in `names`, which a run can deep-copy cheaply."""
    remainder = copy.copy(model)
    remainder._modules = {name: child for name, child in model._modules.items() if name not in names}
    return remainder


class TokenBlock(nn.Module):
    """Wraps `block`, whose input is a batch of feature maps or tokens of `shape`, as a function of tokens [B, N, D].

    `extras` holds the block's other `(args, kwargs)`, such as rotary position embeddings. The block stays in
    evaluation mode even when its weights train, so that batch normalisation keeps its running statistics.
    """

    def __init__(self, block: nn.Module, shape: Size, channels_first: bool, extras: Any = ((), {})) -> None:
        super().__init__()
        self.block, self.shape, self.channels_first = block, shape, channels_first
        self.extras, self.extras_spec = tree_flatten(extras)
        for index, value in enumerate(self.extras):
            if isinstance(value, Tensor):  # A buffer moves with the module to another device.
                self.register_buffer(f"extra{index}", value, persistent=False)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def call_block(self, tokens: Tensor) -> Tensor:
        """Return the block's output for `tokens` [B, N, D] in the block's native layout."""
        extras = [getattr(self, f"extra{index}", value) for index, value in enumerate(self.extras)]
        args, kwargs = tree_unflatten(extras, self.extras_spec)
        inputs = (tokens.mT if self.channels_first else tokens).reshape(-1, *self.shape)
        return get_first_output(self.block(inputs, *args, **kwargs))

    def forward(self, tokens: Tensor) -> Tensor:
        return flatten_to_tokens(self.call_block(tokens), self.channels_first)


class Readout(nn.Module):
    """The final reduction to a feature, which networks usually write in `forward` and not as a module."""

    KINDS = ("flatten", "first token", "token mean", "spatial mean")

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def forward(self, output: Tensor) -> Tensor:
        if self.kind == "flatten":
            return output.flatten(1)
        if self.kind == "first token":
            return output[:, 0]
        return output.mean(1 if self.kind == "token mean" else (2, 3))
