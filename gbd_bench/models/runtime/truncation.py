"""Truncate a backbone to fewer blocks and a smaller image size, where the cost in accuracy has been measured."""

import copy
from pathlib import Path
from typing import NamedTuple

import xxhash

from gbd_bench.models.backbones.base import Backbone
from gbd_bench.models.backbones.timm_vit import TimmViT
from gbd_bench.models.loading.presets import Normalisation


class TruncationConfig(NamedTuple):
    blocks_digest: str  # The value of `digest_blocks`, which identifies the backbone in a weights file.
    block_count: int
    image_size: int


# docs/performance.md reports the accuracy of each configuration.
TRUNCATION_CONFIGS = {"vit_small_patch14_dinov2.lvd142m": TruncationConfig("9b405051e3d2a99e", 8, 168)}


def find_truncation_config(name: str, backbone: Backbone) -> TruncationConfig | None:
    """Return the configuration for `backbone`, whose `name` is a timm name or a file with the same weights."""
    if isinstance(backbone, TimmViT) and Path(name).is_file():
        digest = digest_blocks(backbone)
        return next((config for config in TRUNCATION_CONFIGS.values() if config.blocks_digest == digest), None)
    return TRUNCATION_CONFIGS.get(name)


def digest_blocks(backbone: Backbone) -> str:
    """Return a digest of the blocks' weights. Unlike `Backbone.digest`, it does not depend on the image size."""
    digest = xxhash.xxh3_64()
    for weight in backbone.blocks.parameters():
        digest.update(weight.cpu().contiguous().numpy().data)
    return digest.hexdigest()


def truncate_backbone(backbone: Backbone, block_count: int, image_size: int) -> TimmViT:
    """Return a copy of a timm ViT that has only its first `block_count` blocks and takes images of `image_size`."""
    vit = copy.deepcopy(backbone.model).cpu()
    vit.blocks = vit.blocks[:block_count]
    vit.set_input_size((image_size, image_size))
    normalisation = Normalisation(backbone.mean.flatten().tolist(), backbone.std.flatten().tolist())
    return TimmViT(vit, normalisation, image_size).to(backbone.mean.device)
