"""Initialise a run from the final weights of another run."""

import re

from torch import Tensor

from gbd_bench.core.errors import GbdError, format_items

_BLOCK_PREFIX = re.compile(r"^encoder\.blocks\.(\d+)")
_KIND_BY_SUBSTRING = {".adapter.": "adapters", "encoder.layer.": "layer", "encoder.prompt.": "prompt", "": "blocks"}


def map_initial_weights(source: dict[str, Tensor], target: dict[str, Tensor], block_count: int) -> dict[str, Tensor]:
    """Return all encoder tensors of `source`, and its method tensors that fit `target`, under the keys of `target`.

    Each encoder numbers its blocks from 0, so they are aligned at the last. That of `target` has `block_count`.
    """
    block_indices = [int(match[1]) for name in source if (match := _BLOCK_PREFIX.match(name))]
    shift = block_count - 1 - max(block_indices, default=-1)
    renamed = {
        _BLOCK_PREFIX.sub(lambda match: f"encoder.blocks.{int(match[1]) + shift}", name): value
        for name, value in source.items()
        if name.startswith(("encoder.", "method."))
    }
    matched = {name: value for name, value in renamed.items() if name in target and target[name].shape == value.shape}
    if unmatched := [name for name in renamed if name.startswith("encoder.") and name not in matched]:
        kinds = [next(kind for pattern, kind in _KIND_BY_SUBSTRING.items() if pattern in name) for name in unmatched]
        raise GbdError(
            f"This run cannot load all that --start-from trained: {format_items(dict.fromkeys(kinds))}. Give it at "
            "least as many blocks and adapters, and the same layer and prompt."
        )
    return matched
