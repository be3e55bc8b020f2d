"""Wrap timm's plain vision transformers, so that they can be split between any two blocks."""

from typing import Any

import torch
from timm.models.eva import Eva
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from gbd_bench.models.backbones.base import DEFAULT_IMAGE_SIZE, Backbone, require_whole_patches
from gbd_bench.models.backbones.introspection import copy_without_children
from gbd_bench.models.loading.presets import CLASS_TOKEN, MEAN_PATCH, TOKEN_AND_MEAN, Normalisation

_POOLING_BY_GLOBAL_POOL = {"token": CLASS_TOKEN, "avg": MEAN_PATCH, "map": "attention pool"}


class TimmViT(Backbone):
    """A `VisionTransformer` or an `Eva`, built for `image_size`. Its feature is the input of timm's classifier.

    `normalisation` defaults to the one in the model's configuration. With `concatenate_mean`, the feature is the
    class token followed by the mean patch token, as Virchow's authors define it.
    """

    def __init__(
        self,
        vit: Any,
        normalisation: Normalisation | None = None,
        image_size: int = DEFAULT_IMAGE_SIZE,
        concatenate_mean: bool = False,
    ) -> None:
        super().__init__(vit, normalisation or get_timm_normalisation(vit), image_size)
        require_whole_patches(vit.patch_embed.patch_size[0], image_size)
        if not vit.global_pool:  # Without pooling, the model would return all its tokens.
            vit.global_pool = "avg" if vit.cls_token is None else "token"
        self.prefix_token_count = vit.num_prefix_tokens
        self.width, self.patch_width = vit.embed_dim * (2 if concatenate_mean else 1), vit.embed_dim
        self.norm = nn.Sequential(vit.norm, vit.fc_norm)  # One of the two is the identity.
        self.pooling = TOKEN_AND_MEAN if concatenate_mean else _describe_pooling(vit)
        self.pool = None if self.pooling == CLASS_TOKEN else _Pool(vit, concatenate_mean)
        self.layers = blocks = list(vit.blocks)
        _, rope = self._embed_patches(self.make_sample_pixels())
        if rope is not None:
            ropes = rope if getattr(vit, "rope_mixed", False) else [rope] * len(blocks)
            blocks = list(map(_RotaryBlock, blocks, ropes, strict=True))
        self.blocks = nn.ModuleList(blocks)
        block = vit.blocks[0]
        traits = (block.attn.num_heads, type(getattr(block.mlp, "act", None)).__name__, block.norm1.eps)
        self._set_digests(traits, "" if self._has_default_pooling() else self.pooling)

    def forward(self, pixels: Tensor) -> Tensor:
        tokens = self.forward_stem(pixels)
        for block in self.blocks:
            tokens = block(tokens)
        return self.norm(tokens)[:, 0] if self.pool is None else self.pool(tokens)

    def forward_stem(self, pixels: Tensor) -> Tensor:
        return self.model.norm_pre(self._embed_patches(pixels)[0])

    def _embed_patches(self, pixels: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the tokens [B, N, D], and the rotary position embedding if the model has one."""
        embedded = self.model._pos_embed(self.model.patch_embed(pixels))
        return embedded if isinstance(embedded, tuple) else (embedded, None)

    def _has_default_pooling(self) -> bool:
        """Return whether the feature is the normalised class token or, if there is none, the mean normalised patch."""
        is_mean_after_norm = self.pooling == MEAN_PATCH and isinstance(self.model.fc_norm, nn.Identity)
        return self.pooling == CLASS_TOKEN or (is_mean_after_norm and self.model.cls_token is None)


def get_timm_normalisation(model: nn.Module) -> Normalisation:
    """Return the normalisation in `model.pretrained_cfg`. Missing values default to ImageNet's."""
    config = getattr(model, "pretrained_cfg", {})
    return Normalisation(**{key: config[key] for key in Normalisation._fields if key in config})


def _describe_pooling(vit: Any) -> str:
    """Return the description of the pooling of `vit`. Stored digests include this text."""
    if type(vit).forward_head not in (VisionTransformer.forward_head, Eva.forward_head):
        return f"head of {type(vit).__name__}"
    global_pool = "map" if vit.attn_pool is not None else vit.global_pool
    return _POOLING_BY_GLOBAL_POOL.get(global_pool, global_pool)


class _Pool(nn.Module):
    """The part of `vit` that maps the last block's tokens [B, N, D] to features."""

    def __init__(self, vit: Any, concatenate_mean: bool) -> None:
        super().__init__()
        self.rest = copy_without_children(vit, {"blocks"})
        self.concatenate_mean = concatenate_mean

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.rest.norm(tokens)
        if self.concatenate_mean:
            return torch.cat([tokens[:, 0], tokens[:, self.rest.num_prefix_tokens :].mean(1)], 1)
        return self.rest.forward_head(tokens, pre_logits=True)


class _RotaryBlock(nn.Module):
    """A block with its rotary position embedding, which is constant for a fixed image size."""

    def __init__(self, block: nn.Module, rope: Tensor) -> None:
        super().__init__()
        self.block = block
        self.rope = nn.Buffer(rope, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.block(tokens, rope=self.rope)
