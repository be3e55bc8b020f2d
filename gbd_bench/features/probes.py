"""Define probes, which read features from the frozen backbone."""

import math
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from gbd_bench.core.source_digest import digest_source
from gbd_bench.models.backbones.base import Backbone
from gbd_bench.models.runtime.int8_vit import QuantisedViT

PROBED_LAYER_COUNT = 3
POOLING_COUNT = 4
_CENTRE_POOLING_SIGMA = 0.15  # The standard deviation of the Gaussian weights, as a fraction of the image size.


class Probe(Protocol):
    """Reads one row of features per image from the frozen backbone."""

    @property
    def key(self) -> str:
        """A part of the cache key. Change it whenever the features change."""

    def __call__(self, model: Any, pixels: Tensor, /) -> Tensor:
        """Map normalised centre crops [B, 3, S, S] to features [B, F], using the backbone's `model`.

        A probe with the attribute `reads_backbone = True` gets the `Backbone` instead, to support every family.
        """


class PooledProbe:
    """The backbone's pooled feature, which for a transformer is usually the class token."""

    key = "class token"
    reads_backbone = True

    def __call__(self, backbone: Backbone, pixels: Tensor) -> Tensor:
        return backbone(pixels)


class LayerProbe:
    """Scout's features: four poolings of the tokens of three evenly spaced layers, from one forward pass.

    Early layers retain colour and texture, which distinguish cells and tissues but which the last layer discards.
    """

    key = "scout 2"
    reads_backbone = True

    def __call__(self, backbone: Backbone, pixels: Tensor) -> Tensor:
        """Map normalised images [B, 3, S, S] to [B, 12 * D], or to the pooled feature if there are no layers."""
        return extract_layer_and_pooled_features(backbone, pixels)[:, : -backbone.width]


def extract_layer_and_pooled_features(backbone: Backbone | QuantisedViT, pixels: Tensor) -> Tensor:
    """Concatenate the features of `LayerProbe` and `PooledProbe`, from one forward pass."""
    layer_features, pooled = backbone.extract_layers(pixels, select_probed_layers(len(backbone.layers)), pool_tokens)
    return torch.cat([*(layer_features or [pooled]), pooled], dim=1)


def select_probed_layers(layer_count: int) -> list[int]:
    steps = range(1, PROBED_LAYER_COUNT + 1)
    return [math.ceil(layer_count * step / PROBED_LAYER_COUNT) - 1 for step in steps] if layer_count else []


def pool_tokens(tokens: Tensor, prefix_token_count: int) -> Tensor:
    """Pool [B, N, D] to [B, 4 * D]: the first token, and the patches' mean, centre-weighted mean and deviation."""
    with torch.autocast(tokens.device.type, enabled=False):
        tokens = F.layer_norm(tokens.float(), tokens.shape[-1:])
        patches = tokens[:, prefix_token_count:]
        grid_size = math.isqrt(patches.shape[1])
        offsets = (torch.arange(grid_size, device=tokens.device) + 0.5) / grid_size - 0.5
        weights = (-0.5 * (offsets / _CENTRE_POOLING_SIGMA).square()).softmax(0)
        mean = patches.mean(1)
        deviation = (patches - mean[:, None]).square_().mean(1).sqrt()
        centre_mean = weights.outer(weights).flatten() @ patches
        return torch.cat([tokens[:, 0] if prefix_token_count else mean, mean, centre_mean, deviation], 1)


PROBE = LayerProbe()
# A change to this file's code changes a run's identity, so it must also invalidate the cached features.
COMBINED_PROBE_KEY = f"{PROBE.key}, then the backbone's own, {digest_source(Path(__file__).read_bytes())[:16]}"
