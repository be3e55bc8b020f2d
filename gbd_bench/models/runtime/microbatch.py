"""Split a batch of tokens into microbatches that suit the device."""

from torch import Tensor

_MIN_VIEW_COUNT, _TARGET_TOKEN_COUNT = 8, 2100  # Per microbatch on a CPU.


def split_microbatches(batch: Tensor, tokens_per_view: int = _TARGET_TOKEN_COUNT) -> tuple[Tensor, ...]:
    """Split `batch` into groups of a few views on a CPU. On a GPU, return the whole batch as one group.

    Microbatches fit in the CPU's cache and reuse memory. A whole batch would map new pages for every activation.
    """
    return batch.split(max(_MIN_VIEW_COUNT, _TARGET_TOKEN_COUNT // tokens_per_view)) if batch.is_cpu else (batch,)
