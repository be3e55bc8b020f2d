"""Extend timm's transformer block with an adapter, and with a fast path that computes only the class token."""

from typing import Any

import torch
from timm.layers import Attention
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F

from gbd_bench.models.runtime.linear import linear
from gbd_bench.models.runtime.microbatch import split_microbatches


class AdaptedBlock(nn.Module):
    """A timm `Block` with an optional adapter parallel to its MLP. It maps tokens [B, N, D] to tokens."""

    def __init__(self, block: Block, adapter: nn.Module | None = None) -> None:
        super().__init__()
        self.block: Any = block
        self.adapter = adapter

    def forward(self, tokens: Tensor) -> Tensor:
        return self._apply_mlp(tokens + self.block.ls1(self._apply_attention(self.block.norm1(tokens))))

    @property
    def has_plain_attention(self) -> bool:
        """Whether keys and values are linear in the normalised tokens, which `forward_class_token` requires."""
        attention = self.block.attn
        extras = (getattr(attention, name, None) for name in ("q_norm", "k_norm", "norm", "gate"))
        has_extras = any(not isinstance(extra, nn.Identity | None) for extra in extras)
        return type(attention) is Attention and isinstance(self.block.norm1, nn.LayerNorm) and not has_extras

    def forward_class_token(self, tokens: Tensor) -> Tensor:
        """Return `forward(tokens)[:, 0]` [B, D], without a D x D matrix product for any other token.

        A head's score for token x is q·(W_k LN(x)) = (W_kᵀ q)·LN(x), and its output Σ a W_v LN(x) is W_v Σ a LN(x).
        The gain and bias of LN are folded into those two vectors as well. The key bias and the bias of LN add a
        constant to all of a head's scores, to which the softmax is invariant.
        """
        attention, norm = self.block.attn, self.block.norm1
        head_count, width = attention.num_heads, tokens.shape[-1]
        query_weight, key_weight, value_weight = attention.qkv.weight.chunk(3)
        query_bias, _, value_bias = (None, None, None) if attention.qkv.bias is None else attention.qkv.bias.chunk(3)
        class_token = tokens[:, 0].to(query_weight.dtype)
        queries = linear(norm(class_token), query_weight, query_bias).unflatten(1, (head_count, -1)) * attention.scale
        queries = torch.einsum("bhd,hdw->bhw", queries, key_weight.view(head_count, -1, width)) * norm.weight
        microbatches = zip(split_microbatches(queries), split_microbatches(tokens), strict=True)
        pooled = torch.cat([_pool_tokens(*microbatch, norm.eps) for microbatch in microbatches]) * norm.weight
        if norm.bias is not None:
            pooled = pooled + norm.bias
        values = torch.einsum("bhw,hdw->bhd", pooled, value_weight.view(head_count, -1, width)).flatten(1)
        attended = attention.proj(values if value_bias is None else values + value_bias)
        return self._apply_mlp((class_token + self.block.ls1(attended))[:, None])[:, 0]

    def _apply_attention(self, tokens: Tensor) -> Tensor:
        attention = self.block.attn
        if not (tokens.is_cpu and torch.is_autocast_enabled("cpu") and self.has_plain_attention):
            return attention(tokens)
        # On a CPU, fused attention's backward pass takes up to twice as long in bf16 as in float32.
        qkv = attention.qkv(tokens).float().unflatten(2, (3, attention.num_heads, -1))
        with torch.autocast("cpu", enabled=False):
            attended = F.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4))
        return attention.proj(attended.transpose(1, 2).flatten(2))

    def _apply_mlp(self, tokens: Tensor) -> Tensor:
        output = tokens + self.block.ls2(self.block.mlp(self.block.norm2(tokens)))
        return output if self.adapter is None else output + self.adapter(tokens)


def _pool_tokens(queries: Tensor, tokens: Tensor, eps: float) -> Tensor:
    """Return the attention output [B, H, D] of `queries` [B, H, D] over the standardised `tokens` [B, N, D]."""
    # As in fused attention, the scores stay in float32: bf16 rounds large scores too coarsely.
    with torch.autocast(tokens.device.type, enabled=False):
        standardised = F.layer_norm(tokens.to(queries.dtype), tokens.shape[-1:], eps=eps)
        return (queries @ standardised.mT).softmax(-1) @ standardised
