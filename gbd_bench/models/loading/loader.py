"""Load the value of `--backbone` as a `Backbone` of the matching model family."""

from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import save
from timm.models import Eva, VisionTransformer

from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger
from gbd_bench.core.ownership import OutputKind, require_replaceable, write_output
from gbd_bench.core.references import InMemoryReference
from gbd_bench.models.backbones.base import DEFAULT_IMAGE_SIZE, Backbone
from gbd_bench.models.backbones.generic import GenericBackbone
from gbd_bench.models.backbones.timm_cnn import TimmCNN
from gbd_bench.models.backbones.timm_vit import TimmViT, get_timm_normalisation
from gbd_bench.models.backbones.transformers import is_vision_model, load_transformers_model, wrap_transformers_model
from gbd_bench.models.loading.names import MODULE_PREFIX, get_backbone_name, split_backbone_name
from gbd_bench.models.loading.presets import PRESETS, TOKEN_AND_MEAN, Normalisation
from gbd_bench.models.loading.resolve import WeightsSource, find_processor_normalisation, is_timm_config, resolve_source
from gbd_bench.models.loading.weights import load_timm_model, read_state_dict

__all__ = ["Backbone", "export_backbone", "load_backbone"]

_WEIGHTS = OutputKind("a weights file", rb'.{8}\{"__metadata__":\{"gbd-bench"')


def load_backbone(
    backbone: str | Path | torch.nn.Module, device: torch.device | str = "cpu", image_size: int | None = None
) -> Backbone:
    """Return the backbone for a name, file, directory or module. The result is cached and must not be modified."""
    name = get_backbone_name(backbone)
    signature = _get_files_signature(split_backbone_name(name)[1])
    return _build_backbone(name, signature, torch.device(device), image_size or DEFAULT_IMAGE_SIZE)


def export_backbone(name: str, path: Path) -> None:
    """Write the backbone `name` to `path` as a self-contained weights file, for use without a network."""
    if path.suffix != ".safetensors":
        raise GbdError(f"--out must be a file whose name ends in .safetensors, not {path}.")
    require_replaceable(path, _WEIGHTS)
    backbone, source = load_backbone(name), resolve_source(name)
    # Prefer the original tensors: those of the loaded model are resampled for one image size.
    has_original_tensors = source.files and source.files[0].suffix != ".npz"
    state = read_state_dict(source.files) if has_original_tensors else backbone.model.state_dict()
    content = save({key: value.contiguous().clone() for key, value in state.items()}, source.to_metadata())
    with TemporaryDirectory() as directory:
        (temporary_path := Path(directory, path.name)).write_bytes(content)
        reloaded = _build_backbone.__wrapped__(str(temporary_path), None, torch.device("cpu"), DEFAULT_IMAGE_SIZE)
    if reloaded.digest != backbone.digest:
        raise GbdError(f"One file cannot describe {name}. Copy the Hugging Face cache directory instead.")
    write_output(path, content, _WEIGHTS)


def _get_files_signature(path: Path | None) -> object:
    """Return a cache key that changes when the weights or the configuration files at `path` change."""
    if path is None or not path.exists():
        return None
    files = path.iterdir() if path.is_dir() else [path, *path.parent.glob("*config.json")]
    return frozenset((file.resolve(), file.stat().st_mtime_ns) for file in files if file.is_file())


@lru_cache(maxsize=2)
def _build_backbone(name: str, _signature: object, device: torch.device, image_size: int) -> Backbone:
    # Building a model draws random numbers. The caller's random state must not depend on whether the cache was hit.
    with torch.random.fork_rng([]), torch.no_grad():
        try:
            if name.startswith(MODULE_PREFIX):
                return _wrap_referenced_module(name, image_size).to(device)
            return _load_source(resolve_source(name), image_size).to(device)
        except GbdError:
            raise
        except Exception as error:  # Each library and each file format raises different exceptions.
            raise GbdError(
                f"{name} cannot be used as a backbone for images of {image_size} px "
                f"({type(error).__name__}: {str(error)[:400]}). Check the weights and the --image-size."
            ) from error


def _load_source(source: WeightsSource, image_size: int) -> Backbone:
    preset = PRESETS.get(source.preset or "")
    normalisation = preset.normalisation if preset else source.normalisation
    if source.config and not is_timm_config(source.config):
        state = read_state_dict(source.files)
        if "pos_embed" not in state:  # RAD-DINO's directory also holds a file in DINOv2's original layout.
            model = load_transformers_model(source, state)
            if normalisation is None and is_vision_model(model):
                raise GbdError(
                    f"No file in {source.files[0].parent} states how to normalise images. Add the model's "
                    "preprocessor_config.json, which its image processor's `save_pretrained` writes."
                )
            return wrap_transformers_model(model, normalisation or Normalisation(), image_size)
        source = replace(source, config={}, heads=source.heads or source.config.get("num_attention_heads"))
    model = load_timm_model(source, image_size)
    if normalisation is None and not hasattr(model, "pretrained_cfg"):
        logger.warning(f"{source.files[0].name} does not state how to normalise images, so ImageNet's values are used.")
    concatenate_mean = preset is not None and preset.pooling == TOKEN_AND_MEAN
    return _wrap_timm_model(model, normalisation, image_size, concatenate_mean)


def _wrap_timm_model(
    model: Any, normalisation: Normalisation | None, image_size: int, concatenate_mean: bool
) -> Backbone:
    if isinstance(model, VisionTransformer | Eva):
        return TimmViT(model, normalisation, image_size, concatenate_mean)
    return TimmCNN(model, normalisation, image_size)


def _wrap_referenced_module(name: str, image_size: int) -> Backbone:
    if not isinstance(name, InMemoryReference):
        raise GbdError(f"The backbone {name} was a module in another Python call. Pass it again as `backbone=`.")
    module = deepcopy(name.target)
    library = type(module).__module__.partition(".")[0]
    if library == "timm" and hasattr(module, "reset_classifier"):
        module.reset_classifier(0)
        input_size = getattr(getattr(module, "patch_embed", None), "img_size", None)
        if input_size and tuple(input_size) != (image_size, image_size):
            module.set_input_size(img_size=(image_size, image_size))
        return _wrap_timm_model(module, None, image_size, concatenate_mean=False)
    normalisation = get_timm_normalisation(module)
    if library != "transformers":
        return GenericBackbone(module, normalisation, image_size, traits=name)
    if module.name_or_path and not hasattr(module, "pretrained_cfg"):
        normalisation = find_processor_normalisation(module.name_or_path) or normalisation
    return wrap_transformers_model(module, normalisation, image_size)
