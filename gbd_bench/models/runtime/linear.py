"""Compute linear layers with the fastest float32 kernel on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_MIN_CONV_ROW_COUNT = 200  # Below this, repacking the weights costs more than the faster kernel saves.


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear`, as a 1 x 1 convolution if `x` is a large float32 tensor on a CPU.

    PyTorch dispatches convolutions to oneDNN, which uses the widest vector instructions of any processor. Its BLAS
    does so only on Intel processors, and is about half as fast on AMD's.
    """
    row_count = x.numel() // x.shape[-1]
    if not x.is_cpu or x.dtype != torch.float32 or row_count < _MIN_CONV_ROW_COUNT or torch.is_autocast_enabled("cpu"):
        return F.linear(x, weight, bias)
    image = x.reshape(1, row_count, 1, -1).permute(0, 3, 1, 2)
    # Dilation does not affect a 1 x 1 kernel, but without it a single thread is dispatched to a slower implementation.
    output = F.conv2d(image, weight[:, :, None, None], bias, dilation=2)
    return output.permute(0, 2, 3, 1).reshape(*x.shape[:-1], -1)


class Linear(nn.Linear):
    """An `nn.Linear` that is computed by `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
