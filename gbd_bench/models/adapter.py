"""Define LAGCD's residual adapter (Ye et al., "Sparsity Hurts", 2026)."""

from typing import Literal

from pydantic import Field
from torch import Tensor, nn

from gbd_bench.core.settings import Settings
from gbd_bench.models.runtime.linear import Linear, linear


class AdapterSettings(Settings):
    """The settings of `Adapter`.

    Attributes:
        activation: The function after the down-projection. LAGCD reports that `none` is best.
        slope: The slope of `leaky_relu` below zero.
        threshold: `threshold_relu` sets the values up to this threshold to zero.
        elu_scale: The alpha of `elu`, whose lower bound is `-elu_scale`.
    """

    bottleneck: int = Field(default=64, ge=1)
    scale: float = Field(default=0.1, gt=0)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    activation: Literal["none", "relu", "leaky_relu", "threshold_relu", "elu"] = "none"
    slope: float = 0.01
    threshold: float = 1.0
    elu_scale: float = Field(default=1.0, ge=0)


class Adapter(nn.Module):
    """A bottleneck parallel to a block's MLP. Its initial output is zero, which preserves the pretrained function.

    In training mode, `forward` stores the fraction of zero activations, before dropout, in `statistics`.
    """

    settings: AdapterSettings

    def __init__(self, width: int, settings: AdapterSettings | None = None) -> None:
        super().__init__()
        self.settings = settings = settings or AdapterSettings()
        self.statistics: dict[str, Tensor] = {}
        self.norm = nn.LayerNorm(width)
        self.down = Linear(width, settings.bottleneck)
        self.activation = {
            "none": nn.Identity(),
            "relu": nn.ReLU(),
            "leaky_relu": nn.LeakyReLU(settings.slope),
            "threshold_relu": nn.Threshold(settings.threshold, 0.0),
            "elu": nn.ELU(settings.elu_scale),
        }[settings.activation]
        self.dropout = nn.Dropout(settings.dropout)
        self.up = Linear(settings.bottleneck, width)
        nn.init.normal_(self.down.weight, std=(3 * width) ** -0.5)
        for parameter in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(parameter)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map the tokens [..., D] after attention to the residual [..., D] that is added to the block's output."""
        hidden = self.activation(self.down(self.norm(tokens)))
        if self.training:
            self.statistics = {"zero_share": (hidden == 0).float().mean()}
        scale = self.settings.scale  # Scaling the weights instead of the output saves a pass over the tokens.
        return linear(self.dropout(hidden), scale * self.up.weight, scale * self.up.bias)
