"""Replay a training step as one CUDA graph. Kernel launches otherwise dominate a step on cached tokens."""

from collections.abc import Callable

import torch
from torch import Tensor


class GraphedStep:
    """Calls `step(*tensors)` through a CUDA graph, in which Python values are constants until `invalidate` is called.

    Graphs that share a `memory_pool` need memory for the activations of only one of them.
    """

    def __init__(self, step: Callable[..., None], memory_pool: tuple[int, int]) -> None:
        self._step, self._memory_pool = step, memory_pool
        self._static_inputs: list[Tensor] = []
        self._graph: torch.cuda.CUDAGraph | None = None
        self._is_valid = False

    def invalidate(self) -> None:
        """Capture a new graph at the next call, because a scheduled value has changed."""
        self._is_valid = False

    def __call__(self, *tensors: Tensor) -> None:
        if not self._static_inputs:
            # The first step runs without capture, so that it can compile and libraries can allocate their workspaces.
            self._static_inputs = [tensor.clone() for tensor in tensors]
            self._step(*self._static_inputs)
            torch.cuda.empty_cache()
            return
        for static_input, tensor in zip(self._static_inputs, tensors, strict=True):
            static_input.copy_(tensor)
        if self._graph is None or not self._is_valid:
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(self._memory_pool, capture_error_mode="thread_local")  # type: ignore[arg-type]
            try:
                self._step(*self._static_inputs)
            finally:
                graph.capture_end()
            self._graph, self._is_valid = graph, True
        self._graph.replay()
