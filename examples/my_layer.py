"""A layer that replaces SCAN: `gbd-bench run SPLIT --method simgcd --layer examples/my_layer.py:AttentionPool`."""

from torch import Tensor, nn

from gbd_bench import Settings


class PoolSettings(Settings):
    weight: float = 0.5  # Change it with --set layer.weight=1.


class AttentionPool(nn.Module):
    """Adds a learnt average of the patches to the class token."""

    settings: PoolSettings

    def __init__(self, width: int, settings: PoolSettings):
        super().__init__()
        self.settings = settings
        self.score = nn.Linear(width, 1)

    def forward(self, cls: Tensor, patches: Tensor) -> Tensor:
        """Map the class token [B, D] and the patch tokens [B, N, D] to features [B, D]."""
        attention = self.score(patches).softmax(1)
        self.statistics = {"peak_attention": attention.detach().amax(1).mean()}  # Logged per epoch.
        return cls + self.settings.weight * (attention * patches).sum(1)
