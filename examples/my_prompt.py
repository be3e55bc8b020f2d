"""A trained prompt: `gbd-bench run SPLIT --method simgcd --augment examples/my_prompt.py:Overlay`."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Overlay(nn.Module):
    """Adds a learnt pattern to every image. Since it has parameters, it is trained and also applied in prediction."""

    def __init__(self):
        super().__init__()
        self.pattern = nn.Parameter(torch.zeros(1, 3, 16, 16))

    def forward(self, pixels: Tensor) -> Tensor:
        """Change views [B, 3, S, S] in [0, 1]. Anything random belongs under `if self.training`."""
        return pixels + F.interpolate(self.pattern, pixels.shape[2:])
