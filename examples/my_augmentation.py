"""An augmentation: `gbd-bench run SPLIT --method simgcd --augment examples/my_augmentation.py:Stain`."""

import torch
from torch import Tensor, nn

from gbd_bench import Settings


class StainSettings(Settings):
    strength: float = 0.1  # Change it with --set augment.strength=0.2.


class Stain(nn.Module):
    """Varies each colour's density, as stains vary between laboratories."""

    settings: StainSettings

    def __init__(self, settings: StainSettings):
        super().__init__()
        self.settings = settings

    def forward(self, pixels: Tensor) -> Tensor:
        """Change cropped and flipped views [B, 3, 224, 224] in [0, 1]. The loop seeds torch's generator."""
        noise = torch.randn(len(pixels), 3, 1, 1, device=pixels.device)
        return pixels ** (self.settings.strength * noise).exp()
