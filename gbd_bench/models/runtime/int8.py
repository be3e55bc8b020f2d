"""Compute linear layers in 8-bit integers, with the oneDNN kernels that PyTorch includes."""

from functools import cache

import torch
from torch import Tensor

_EXPECTED_ROW_COUNT = 1024  # oneDNN optimises the layout of the packed weights for inputs of this many rows.


class Int8Linear:
    """Computes `x @ weight.T + bias`, with `weight` quantised symmetrically to 255 levels per output channel.

    The input is uint8, and represents `(x - zero_point) * scale`. The kernel for int8 is thousands of times slower.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.bias = bias
        self.scales = weight.abs().amax(1).clamp_min(1e-20) / 127
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        quantised = (weight / self.scales[:, None]).round().to(torch.int8).contiguous()
        self.packed = torch.ops.onednn.qlinear_prepack(quantised, [_EXPECTED_ROW_COUNT, weight.shape[1]])

    def __call__(
        self, x: Tensor, zero_point: int, scale: float = 1.0, dtype: torch.dtype = torch.float32, gelu: bool = False
    ) -> Tensor:
        activation = ("gelu", (), "none") if gelu else ("none", (), "")
        return torch.ops.onednn.qlinear_pointwise(
            x, scale, zero_point, self.packed, self.scales, self.zero_points, self.bias, 1.0, 0, dtype, *activation
        )


def to_uint8(values: Tensor) -> Tensor:
    """Truncate `values` to integers modulo 256. Two casts are faster than the direct cast, which is not vectorised."""
    return values.to(torch.int16).to(torch.uint8)


@cache
def has_int8() -> bool:
    """Return whether the processor has fast and exact int8 products, which need x86's VNNI instructions."""
    features = torch.cpu.get_capabilities()
    if not (torch.backends.mkldnn.is_available() and (features.get("avx512_vnni") or features.get("avx_vnni"))):
        return False
    # ONEDNN_MAX_CPU_ISA can disable these instructions, and sums of large products then saturate.
    sums = Int8Linear(torch.ones(64, 64))(torch.full((64, 64), 255, dtype=torch.uint8), zero_point=0)
    return bool((sums - 64 * 255).abs().max() < 1)


@cache
def get_activation_dtype() -> torch.dtype:
    """Return the fastest floating-point type for the activations between integer products."""
    has_bf16 = torch.cpu.get_capabilities().get("avx512_bf16") and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.bfloat16 if has_bf16 else torch.float32
