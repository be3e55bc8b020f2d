"""Run the frozen part of the backbone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import lru_cache

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gbd_bench.core.task import Task
from gbd_bench.features.transforms import format_transform_key, stream_pixels
from gbd_bench.models.backbones.base import Backbone
from gbd_bench.models.encoder import PIXEL_INPUT
from gbd_bench.models.runtime.device import Hardware


def _run_block(block: nn.Module, tokens: Tensor) -> Tensor:
    return block(tokens)


@lru_cache(maxsize=1)
def _copy_backbone(backbone: Backbone, device: torch.device) -> Backbone:
    return deepcopy(backbone).to(device)


def apply_in_chunks(function: Callable[[Tensor], Tensor], batch: Tensor, chunk_size: int) -> Tensor:
    """Apply a `function` that treats rows independently to chunks of `batch` that are padded to `chunk_size`.

    Rounding depends on the shape. A fixed shape makes a row's output independent of its batch, and avoids recompiling.
    """
    outputs = [function(_pad_batch(chunk, chunk_size))[: len(chunk)] for chunk in batch.split(chunk_size)]
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def _pad_batch(batch: Tensor, size: int) -> Tensor:
    """Extend `batch` to `size` rows with copies of its first, in the same memory layout.

    The layout selects the convolution kernel, and so the rounding. `torch.cat` would not preserve it.
    """
    if len(batch) == size:
        return batch
    padded = batch[:1].expand(size, *batch.shape[1:]).clone(memory_format=torch.preserve_format)
    padded[: len(batch)] = batch
    return padded


def iterate_host_rows(batches: Iterable[Tensor]) -> Iterator[NDArray]:
    """Yield the rows of `batches` on the host, one batch late, so that the GPU computes while the caller writes."""
    previous_rows: Iterable[NDArray] = ()
    for batch in batches:
        host_batch = batch.to("cpu", non_blocking=True)
        yield from previous_rows
        if batch.is_cuda:
            torch.cuda.current_stream().synchronize()
        previous_rows = host_batch.numpy()
    yield from previous_rows


class Trunk:
    """Runs the leading blocks of a backbone without gradients. On MPS, `backbone` is a copy of `source_backbone`."""

    def __init__(self, backbone: Backbone, hardware: Hardware, use_compile: bool = False) -> None:
        self.source_backbone, self.hardware = backbone, hardware
        self.backbone = _copy_backbone(backbone, hardware.frozen_device) if hardware.uses_mps else backbone
        # All blocks have the same structure, so they share one compiled function.
        self._run_block = torch.compile(_run_block, dynamic=False) if use_compile else _run_block

    @property
    def cache_metadata(self) -> dict[str, str]:
        """What the cached outputs depend on, besides the image and the view."""
        return {
            **self.backbone.cache_key_fields,
            "transform": format_transform_key(self.backbone.image_size),
            "precision": self.hardware.precision,
            "device": self.hardware.frozen_device.type,
        }

    def stream_pixels(self, task: Task, rows: Sequence[int], views: Tensor) -> Iterator[Tensor]:
        """Yield chunks of the `views` [n, 3] of `rows` at the backbone's image size."""
        return stream_pixels(task.read_image, rows, views, self.hardware, self.backbone.image_size)

    def compute_tokens(self, pixels: Tensor, block_index: int) -> Tensor:
        """Map `pixels` [B, 3, S, S] in [0, 1] to the tokens [B, N, D] that enter block `block_index`."""
        if block_index == PIXEL_INPUT:
            return pixels
        stem, normalise = self.backbone.forward_stem, self.backbone.normalise_pixels
        return self.run_frozen(lambda chunk: self._run_blocks(stem(normalise(chunk)), 0, block_index), pixels)

    def advance_tokens(self, tokens: Tensor, start: int, stop: int) -> Tensor:
        """Map the `tokens` that enter block `start` to those that enter block `stop`."""
        return tokens if start == stop else self.run_frozen(lambda chunk: self._run_blocks(chunk, start, stop), tokens)

    def run_frozen(self, function: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
        """Apply `function` to `batch` in chunks, without gradients and in the run's precision."""
        with torch.no_grad(), self.hardware.autocast():
            if self.hardware.uses_mps:
                return apply_in_chunks(function, batch.to(self.hardware.frozen_device), self.hardware.chunk_size).cpu()
            return apply_in_chunks(function, batch, self.hardware.chunk_size)

    def _run_blocks(self, tokens: Tensor, start: int, stop: int) -> Tensor:
        tokens = tokens.float()
        for index in range(start, stop):
            tokens = self._run_block(self.backbone.blocks[index], tokens)
        return tokens
