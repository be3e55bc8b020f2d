"""Decide whether a run uses `torch.compile`, which needs a C++ compiler, and on a GPU Triton and a C compiler."""

from contextlib import ExitStack
from functools import cache

import torch

from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger
from gbd_bench.models.runtime.cost_meter import exclude_from_cost


def should_compile(requested: bool | None, is_worthwhile: bool, device: torch.device) -> bool:
    """Return `requested` or, if it is None, whether compiling `is_worthwhile` and works on `device`."""
    if requested is None:
        requested = is_worthwhile and _is_compiler_available(device)
    elif requested and not _is_compiler_available(device):
        raise GbdError("--compile does not work on this machine. Install a compiler, or drop the flag.")
    if requested:
        exclude_compilation_from_cost()
    return requested


@cache
def exclude_compilation_from_cost() -> None:
    """Suspend the active `CostMeter` whenever torch compiles, which the first step does unless its caches are warm."""
    from torch._dynamo import on_compile_end, on_compile_start

    exit_stack = ExitStack()
    on_compile_start(lambda _: exit_stack.enter_context(exclude_from_cost()))
    on_compile_end(lambda _: exit_stack.close())


@cache
def _is_compiler_available(device: torch.device) -> bool:
    try:
        torch.compile(lambda x: x.sin() + 1)(torch.zeros(8, device=device))
    except Exception as error:  # Each missing tool raises a different exception.
        logger.warning(f"Nothing can be compiled here: {str(error).strip().splitlines()[0][:200]}")
        return False
    return True
