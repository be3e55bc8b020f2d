"""Wrap timm's convolutional networks, and its transformers that are not plain ViTs, such as Swin."""

from typing import Any

from torch import Tensor, nn

from gbd_bench.models.backbones.base import require_whole_patches
from gbd_bench.models.backbones.generic import GenericBackbone
from gbd_bench.models.backbones.introspection import copy_without_children, find_stacks
from gbd_bench.models.backbones.timm_vit import get_timm_normalisation
from gbd_bench.models.loading.presets import Normalisation


class TimmCNN(GenericBackbone):
    """A timm model without its classifier. Its `layers` are the stages listed in its `feature_info`."""

    def __init__(self, model: Any, normalisation: Normalisation | None, image_size: int) -> None:
        if patch_size := getattr(getattr(model, "patch_embed", None), "patch_size", None):
            require_whole_patches(patch_size if isinstance(patch_size, int) else patch_size[0], image_size)
        pool = getattr(getattr(model, "head", model), "global_pool", getattr(model, "global_pool", None))
        traits = (getattr(model, "pretrained_cfg", {}).get("architecture"), getattr(pool, "pool_type", str(pool)))
        super().__init__(model, normalisation or get_timm_normalisation(model), image_size, traits)

    def _find_candidate_layers(self) -> list[nn.Module]:
        modules = dict(self.model.named_modules())
        stages = getattr(self.model, "feature_info", [])
        names = [stage.get("module") for stage in getattr(stages, "info", stages)]
        return [modules[name] for name in names if name and name in modules] or super()._find_candidate_layers()

    def _build_readouts(self) -> list[nn.Module]:
        return [_TimmHead(self.model)]


class _TimmHead(nn.Module):
    """The `forward_head` method of a timm model, as a module that excludes the model's stages."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.rest = copy_without_children(model, {name.partition(".")[0] for name in find_stacks(model)})

    def forward(self, feature_maps: Tensor) -> Tensor:
        return self.rest.forward_head(feature_maps)
