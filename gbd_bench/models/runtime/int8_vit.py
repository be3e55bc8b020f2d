"""Run a vision transformer's blocks with their large matrix products in int8, without calibration data.

Three measures keep the quantisation error small:

- A few channels of DINOv2's tokens are 18 times as large as the others. The blocks therefore work in a rotated basis,
  which spreads these outliers over all channels (Ashkboos et al., "QuaRot", 2024). A standardised token is then
  approximately Gaussian, so one static scale suits every block and image.
- The inputs of the other two products are quantised dynamically per token, so no image affects another.
- The class token varies little between images in early blocks, so its MLP output stays in floating point.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gbd_bench.models.backbones.base import Backbone, SummariseTokens
from gbd_bench.models.runtime.int8 import Int8Linear, get_activation_dtype, to_uint8
from gbd_bench.models.runtime.linear import linear

_ZERO_POINT = 128
_STATIC_SCALE = 1 / 32  # This clips standardised tokens at four standard deviations.
# GELU is at least -0.17. With 16 levels below zero and 238 above, the scale must be at least 0.17 / 15.6.
_GELU_ZERO_POINT, _GELU_POSITIVE_LEVEL_COUNT, _MIN_GELU_RANGE = 16, 238, 2.6
_MAX_ATTENTION_WEIGHT_SUM = 2.0**110
_SAME_SIZE_INTEGER_DTYPE = {torch.bfloat16: torch.int16, torch.float32: torch.int32}


class QuantisedViT:
    """An int8 replacement for a backbone that consists of timm's plain blocks with GELU. It is thread-safe."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        rotation = _create_rotation(backbone.patch_width)
        self.layers = [_QuantisedBlock(block, rotation, backbone.prefix_token_count) for block in backbone.blocks]
        self.rotation = rotation.to(get_activation_dtype())

    def extract_layers(
        self, pixels: Tensor, indices: Sequence[int], summarise: SummariseTokens
    ) -> tuple[list[Tensor], Tensor]:
        """See `Backbone.extract_layers`."""
        backbone, rotation = self.backbone, self.rotation
        with torch.autocast("cpu", enabled=rotation.dtype == torch.bfloat16):
            tokens = linear(backbone.forward_stem(pixels), rotation.T).float().contiguous()
        summaries = {}
        for index, block in enumerate(self.layers):
            block.add_attention(tokens)
            block.add_mlp(tokens)
            if index in indices or block is self.layers[-1]:
                unrotated = linear(tokens.to(rotation.dtype), rotation).float()
                summaries[index] = summarise(unrotated, backbone.prefix_token_count)
        features = backbone.norm(unrotated[:, 0]) if backbone.pool is None else backbone.pool(unrotated)
        return [summaries[index] for index in indices], features


def _create_rotation(width: int) -> Tensor:
    """Return a seeded orthogonal matrix [D, D] that fixes the vector of ones, and so commutes with standardisation."""
    matrices = torch.randn(2, width, width, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    matrices[:, :, 0] = 1
    first_basis, second_basis = torch.linalg.qr(matrices).Q
    return (first_basis @ second_basis.T).float()


class _QuantisedBlock:
    """The two residual branches of a timm `Block`. Each updates rotated float32 tokens [B, N, D] in place."""

    def __init__(self, block: Any, rotation: Tensor, prefix_token_count: int) -> None:
        self.prefix = slice(prefix_token_count)
        self.head_count = block.attn.num_heads
        self.dtype = get_activation_dtype()
        self.attention_eps, self.mlp_eps = block.norm1.eps, block.norm2.eps
        self.norm_gain = torch.full((len(rotation),), 1 / _STATIC_SCALE)
        self.norm_bias = torch.full((len(rotation),), _ZERO_POINT + 0.5)  # The 0.5 turns truncation into rounding.

        weight, bias = _fold_input_layer(block.norm1, block.attn.qkv, rotation)
        for values in (weight, bias):  # Scale the queries for scores in base 2, since exp2 is faster than exp.
            values.chunk(3)[0].mul_(block.attn.scale / math.log(2))
        bias.chunk(3)[1].zero_()  # The softmax is invariant to the key bias, which can be large.
        self.qkv = Int8Linear(weight, bias)
        weight, self.projection_bias = _fold_output_layer(block.attn.proj, block.ls1, rotation)
        self.projection = Int8Linear(weight)
        self.fc1 = Int8Linear(*_fold_input_layer(block.norm2, block.mlp.fc1, rotation))
        weight, self.fc2_bias = _fold_output_layer(block.mlp.fc2, block.ls2, rotation)
        self.fc2, self.fc2_weight = Int8Linear(weight), weight.to(self.dtype)

    def add_attention(self, tokens: Tensor) -> None:
        qkv = self.qkv(self._quantise_tokens(tokens, self.attention_eps), _ZERO_POINT, _STATIC_SCALE, self.dtype)
        queries, keys, values = qkv.unflatten(2, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4).contiguous()
        attended = _compute_attention(queries, keys, values).transpose(1, 2)
        attended = attended.to(torch.float32, memory_format=torch.contiguous_format).flatten(2)
        scales = _compute_row_maxima(attended.abs()).clamp_min(1e-20) / 127
        quantised = to_uint8(attended.div_(scales).add_(_ZERO_POINT + 0.5))
        tokens.addcmul_(self.projection(quantised, _ZERO_POINT), scales).add_(self.projection_bias)

    def add_mlp(self, tokens: Tensor) -> None:
        inputs = self._quantise_tokens(tokens, self.mlp_eps)
        hidden = self.fc1(inputs, _ZERO_POINT, _STATIC_SCALE, self.dtype, gelu=True)
        prefix_tokens = tokens[:, self.prefix] + F.linear(hidden[:, self.prefix].contiguous(), self.fc2_weight)
        inverse_scales = _GELU_POSITIVE_LEVEL_COUNT / _compute_row_maxima(hidden).clamp_min(_MIN_GELU_RANGE)
        quantised = to_uint8(hidden.mul_(inverse_scales).round_()).add_(_GELU_ZERO_POINT)
        tokens.addcdiv_(self.fc2(quantised, _GELU_ZERO_POINT), inverse_scales.float())
        tokens[:, self.prefix] = prefix_tokens
        tokens += self.fc2_bias

    def _quantise_tokens(self, tokens: Tensor, eps: float) -> Tensor:
        """Standardise `tokens` and quantise them with the static scale, in one layer norm."""
        return to_uint8(F.layer_norm(tokens, self.norm_gain.shape, self.norm_gain, self.norm_bias, eps).clamp_(0, 255))


def _compute_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Compute attention on tensors [B, H, N, d] with scores in base 2. The fused kernel takes three times as long."""
    # Subtracting one key from all keeps the scores small enough for bfloat16. It also gives every query one score of
    # zero, so its weights cannot all underflow, and its maximum score has to be subtracted only if they overflow.
    keys = keys - keys[..., -1:, :]
    weights = (queries @ keys.mT).exp2_()
    weight_sums = weights.sum(-1, keepdim=True)
    if (overflow_mask := weight_sums > _MAX_ATTENTION_WEIGHT_SUM).any():
        scores = queries @ keys.mT
        weights = scores.sub_(_compute_row_maxima(scores) * overflow_mask).exp2_()  # The other rows do not change.
        weight_sums = weights.sum(-1, keepdim=True)
    return (weights @ values).div_(weight_sums)


def _compute_row_maxima(values: Tensor) -> Tensor:
    """Return the row maxima [..., 1], exact where positive. Positive floats compare faster by their bit patterns."""
    return values.view(_SAME_SIZE_INTEGER_DTYPE[values.dtype]).amax(-1, keepdim=True).view(values.dtype)


def _fold_input_layer(norm: nn.LayerNorm, layer: nn.Linear, rotation: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weight and bias that compute `layer(norm(x))` from the rotated and standardised x."""
    gain = 1 if norm.weight is None else norm.weight
    return linear(layer.weight * gain, rotation.T), layer(norm(torch.zeros(len(rotation))))


def _fold_output_layer(layer: nn.Linear, layer_scale: nn.Module, rotation: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weight and bias that compute `layer_scale(layer(x))` in the rotated basis."""
    rotation = layer_scale(torch.ones(len(rotation)))[:, None] * rotation
    bias = layer(torch.zeros(layer.in_features)) @ rotation
    return linear(layer.weight.T, rotation.T).T.contiguous(), bias
