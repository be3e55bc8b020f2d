"""A custom adapter: `gbd-bench run SPLIT --method simgcd --adapter examples/my_adapter.py:Gated`."""

from torch import Tensor, nn


class Gated(nn.Module):
    """A gated bottleneck. One is built for each block, and its output is added to the MLP's."""

    def __init__(self, width: int):
        super().__init__()
        self.down = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 32), nn.GLU())
        self.up = nn.Linear(16, width, bias=False)
        nn.init.zeros_(self.up.weight)  # Training starts from the pretrained function.

    def forward(self, tokens: Tensor) -> Tensor:
        """Map tokens [B, N, D] to the term [B, N, D] that is added to them."""
        return 0.1 * self.up(self.down(tokens))
