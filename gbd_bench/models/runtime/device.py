"""Select the device and the precision of a run."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger

# An entry of torch.cuda.get_arch_list(): binary code (sm_86, sm_90a, sm_100f) or PTX (compute_90).
_CUDA_TARGET = re.compile(r"(?P<kind>sm|compute)_(?P<major>\d+)(?P<minor>\d)(?P<suffix>[af]?)")
_CAPABILITY_ALIASES = {(10, 1): (11, 0)}  # CUDA 13 renamed sm_101 to sm_110.
_warn_once = cache(logger.warning)  # A sweep resolves the device again for every run.


@dataclass(frozen=True)
class Hardware:
    """A device and a precision. With `uses_mps`, only the frozen blocks run on Apple's GPU, which lacks float64."""

    device: torch.device
    precision: str
    uses_mps: bool = False

    @property
    def is_cuda(self) -> bool:
        return self.device.type == "cuda"

    @property
    def name(self) -> str:
        if self.is_cuda:
            return torch.cuda.get_device_name(self.device)
        return "mps" if self.uses_mps else f"cpu ({torch.get_num_threads()} threads)"

    @property
    def frozen_device(self) -> torch.device:
        """The device on which the frozen blocks run."""
        return torch.device("mps") if self.uses_mps else self.device

    @property
    def chunk_size(self) -> int:
        """The number of views per pass of the frozen trunk: enough to fill a GPU, or few enough for a CPU's cache."""
        return 256 if self.is_cuda else 32 if self.uses_mps else 8

    def autocast(self) -> torch.autocast:
        # A CUDA graph cannot rely on cached casts.
        return torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16", cache_enabled=False)

    def copy_to_device(self, tensor: Tensor) -> Tensor:
        """Copy `tensor` to the device without blocking the host."""
        if self.is_cuda and tensor.is_cpu:
            return tensor.contiguous().pin_memory().to(self.device, non_blocking=True)
        return tensor

    def has_free_memory(self, byte_count: int) -> bool:
        """Return whether the GPU can store `byte_count` bytes and leave as many free for training."""
        if not self.is_cuda:
            return False
        cached_bytes = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        return 2 * byte_count < torch.cuda.mem_get_info(self.device)[0] + cached_bytes

    @contextmanager
    def use_device(self) -> Iterator[None]:
        """Make this the current device, and restore the caller's random state on exit."""
        with torch.random.fork_rng([self.device] if self.is_cuda else []):
            if not self.is_cuda:
                yield
                return
            # CUDA graphs cannot be captured on the default stream.
            with torch.cuda.device(self.device), torch.cuda.stream(_get_stream(self.device)):
                try:
                    yield
                finally:
                    torch.cuda.synchronize()


# TF32 stays off on purpose: SelEx computes distances from inner products, which need full precision.
warnings.filterwarnings("ignore", "TensorFloat32 tensor cores")


@cache
def _get_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def choose_hardware(device: str = "auto", precision: str | None = None) -> Hardware:
    """Resolve `device` and `precision`. The default precision is bf16 on a CUDA device that has it.

    `auto` selects the first GPU that the installed torch supports, or else the CPU. It never selects MPS.
    """
    has_mps = torch.backends.mps.is_available()
    if device == "mps" and has_mps:
        if precision not in (None, "fp32"):
            raise GbdError("On mps the backbone runs in fp32. Drop --precision, or pass --device cpu.")
        return Hardware(torch.device("cpu"), "fp32", uses_mps=True)
    index = None if device == "cpu" else _select_gpu(device, has_mps)
    if index is None:
        return Hardware(torch.device("cpu"), precision or "fp32")
    # torch.cuda.is_bf16_supported describes the current device, which may not be the selected one.
    has_bf16 = bool(torch.version.hip) or torch.cuda.get_device_capability(index) >= (8, 0)
    return Hardware(torch.device("cuda", index), precision or ("bf16" if has_bf16 else "fp32"))


def find_unsupported_gpus() -> list[int]:
    """Return the indices of the visible GPUs for which the installed torch has no kernels."""
    # ROCm builds list `gfx` targets, which are unrelated to the compute capability that they report.
    if torch.version.hip or not torch.cuda.is_available():
        return []
    targets = [match for name in torch.cuda.get_arch_list() if (match := _CUDA_TARGET.fullmatch(name))]
    if not targets:
        return []
    return [
        index
        for index in range(torch.cuda.device_count())
        if not any(_is_compatible(target, torch.cuda.get_device_capability(index)) for target in targets)
    ]


def _is_compatible(target: re.Match[str], capability: tuple[int, int]) -> bool:
    """Return whether code compiled for `target` runs on a GPU with this compute capability."""
    compiled = int(target["major"]), int(target["minor"])
    compiled, capability = (_CAPABILITY_ALIASES.get(value, value) for value in (compiled, capability))
    if target["suffix"] == "a":  # Architecture-specific code runs on exactly one capability.
        return capability == compiled
    if target["kind"] == "compute" and not target["suffix"]:  # The driver compiles PTX for any later GPU.
        return capability >= compiled
    return capability[0] == compiled[0] and capability >= compiled


def _select_gpu(device: str, has_mps: bool) -> int | None:
    """Return the index of the GPU that `device` selects, or None if `auto` falls back to the CPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    if device in gpus:
        candidates = [gpus.index(device)]
    elif device == "auto" or (device == "cuda" and gpus):
        candidates = list(range(len(gpus)))
    else:
        choices = ["auto", "cpu", *gpus, "mps"] if has_mps else ["auto", "cpu", *gpus]
        raise GbdError(f"There is no device {device!r} on this machine. Choose from: {', '.join(choices)}.")
    unsupported = find_unsupported_gpus()
    if supported := [index for index in candidates if index not in unsupported]:
        return supported[0]
    if candidates:
        message = _describe_unsupported_gpu(candidates[0])
        if device != "auto":
            raise GbdError(message)
        _warn_once(f"Using the CPU. {message}")
    return None


def _describe_unsupported_gpu(index: int) -> str:
    capability = major, minor = torch.cuda.get_device_capability(index)
    if capability < (5, 0):
        hint = "No current build of torch supports this GPU. Use another GPU, or --device cpu."
    elif capability < (7, 5):  # CUDA 13 dropped Maxwell, Pascal and Volta.
        command = "pip install --force-reinstall torch torchvision --index-url https://download.pytorch.org/whl/cu126"
        hint = f"Install the CUDA 12.6 build: {command}"
    else:
        hint = f"Install a build that supports sm_{major}{minor}: https://pytorch.org/get-started/locally/"
    return (
        f"cuda:{index} ({torch.cuda.get_device_name(index)}) has compute capability {major}.{minor}, but "
        f"torch {torch.__version__} has kernels only for {', '.join(torch.cuda.get_arch_list())}. {hint}"
    )
