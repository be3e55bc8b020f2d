"""Load and wrap the vision models of the `transformers` library, which is an optional dependency."""

import inspect
import re
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gbd_bench.core.errors import GbdError
from gbd_bench.models.backbones.base import Backbone, require_whole_patches
from gbd_bench.models.backbones.generic import GenericBackbone
from gbd_bench.models.backbones.introspection import is_close
from gbd_bench.models.backbones.timm_vit import TimmViT
from gbd_bench.models.loading.presets import Normalisation
from gbd_bench.models.loading.resolve import WeightsSource
from gbd_bench.models.loading.weights import SWIGLU_ARGUMENTS, build_vit, require_matching_keys

_PLAIN_VIT_TYPES = ("vit", "dinov2", "dinov2_with_registers")
_UNUSED_KEY = re.compile(r"pooler\.dense|mask_token")
_TRAIT_NAMES = ("model_type", "num_attention_heads", "num_heads", "hidden_act", "layer_norm_eps")


def load_transformers_model(source: WeightsSource, state: dict[str, Tensor]) -> Any:
    """Build the model without a task head, and load `state` strictly. No code from its repository is executed."""
    try:
        import transformers
    except ImportError:
        raise GbdError("This backbone needs transformers. Run: pip install 'gbd-bench[transformers]'") from None
    model_type = source.config["model_type"]
    needs_remote_code = "AutoModel" in source.config.get("auto_map", {}) and not source.preset
    if model_type not in transformers.CONFIG_MAPPING or needs_remote_code:
        raise GbdError(
            f"transformers itself cannot build this {model_type!r} model, and gbd-bench runs no code that comes "
            "with weights. Build it in Python and pass the module as `backbone=`, or pass its --features."
        )
    config = transformers.CONFIG_MAPPING[model_type].from_dict(source.config)
    logging = transformers.utils.logging
    verbosity, had_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()  # The library would list the classifier's keys, which are dropped on purpose.
    logging.disable_progress_bar()
    try:
        model_class: Any = transformers.MODEL_MAPPING[type(config)]
        model, keys = model_class.from_pretrained(
            None, config=config, state_dict=state, dtype=torch.float32, output_loading_info=True
        )
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bar:
            logging.enable_progress_bar()
    # The keys of a task head may be left over, but not keys inside one of the encoder's modules.
    roots = ("", f"{model.base_model_prefix}.")
    prefixes = tuple(f"{root}{name}." for name, _ in model.named_children() for root in roots)
    missing = [key for key in keys["missing_keys"] if not _UNUSED_KEY.search(key)]
    unexpected = [key for key in keys["unexpected_keys"] if key.startswith(prefixes) and not _UNUSED_KEY.search(key)]
    require_matching_keys(missing, unexpected, source.files, type(model).__name__)
    return model


def is_vision_model(model: Any) -> bool:
    return "pixel_values" in inspect.signature(model.forward).parameters


def wrap_transformers_model(model: Any, normalisation: Normalisation, image_size: int) -> Backbone:
    """Return the backbone for `model`. A plain ViT is converted to timm, which adapters and int8 inference need."""
    model = model.base_model if is_vision_model(model.base_model) else model
    model = getattr(model, "vision_model", model).float().eval().requires_grad_(False)
    if not is_vision_model(model):
        raise GbdError(f"{type(model).__name__} does not read images. Choose a vision model as --backbone.")
    if isinstance(patch_size := getattr(model.config, "patch_size", None), int):
        require_whole_patches(patch_size, image_size)
    if model.config.model_type in _PLAIN_VIT_TYPES:
        with suppress(ValueError, RuntimeError, AttributeError):  # A variant with another structure is not converted.
            converted = TimmViT(_convert_to_timm(model, image_size), normalisation, image_size)
            pixels = converted.make_sample_pixels()
            if is_close(converted(pixels), _compute_features(model, pixels)):
                return converted
    traits = [getattr(model.config, name, None) for name in _TRAIT_NAMES]
    return TransformersBackbone(model, normalisation, image_size, traits)


class TransformersBackbone(GenericBackbone):
    """Any vision model of `transformers`. Its feature is the pooled output, unless a dense layer computes that."""

    def _call_model(self, pixels: Tensor) -> Tensor:
        return _compute_features(self.model, pixels)


def _compute_features(model: Any, pixels: Tensor) -> Tensor:
    can_interpolate = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    output = model(pixel_values=pixels, **({"interpolate_pos_encoding": True} if can_interpolate else {}))
    pooled = getattr(output, "pooler_output", None)
    # The pooler's dense layer is untrained in most checkpoints, and the library's classifiers bypass it.
    if pooled is not None and not hasattr(getattr(model, "pooler", None), "dense"):
        return pooled.flatten(1)
    hidden = output.last_hidden_state
    if hidden.ndim == 4:
        return hidden.mean((2, 3))
    return hidden[:, 0] if any("cls_token" in name for name, _ in model.named_parameters()) else hidden.mean(1)


def _convert_to_timm(model: Any, image_size: int) -> nn.Module:
    """Return the equivalent timm model. Submodules are identified by order, since their names vary between versions."""
    config, embeddings = model.config, model.embeddings
    tokens = torch.empty(1, (image_size // config.patch_size) ** 2 + 1, config.hidden_size)
    positions = embeddings.interpolate_pos_encoding(tokens, image_size, image_size)
    state = {"cls_token": embeddings.cls_token + positions[:, :1], "pos_embed": positions[:, 1:]}
    state |= embeddings.patch_embeddings.projection.state_dict(prefix="patch_embed.proj.")
    state |= model.layernorm.state_dict(prefix="norm.")
    if getattr(config, "num_register_tokens", 0):
        state["reg_token"] = embeddings.register_tokens
    layers: Any = next(module for module in model.modules() if isinstance(module, nn.ModuleList))
    for index, layer in enumerate(layers):
        *qkv, projection = (module for module in layer.attention.modules() if isinstance(module, nn.Linear))
        *fc1, fc2 = [module for module in layer.modules() if isinstance(module, nn.Linear)][4:]
        norm1, norm2 = (module for module in layer.modules() if isinstance(module, nn.LayerNorm))
        linears = {"attn.qkv": qkv, "attn.proj": [projection], "mlp.fc1": fc1, "mlp.fc2": [fc2]}
        for name, modules in (linears | {"norm1": [norm1], "norm2": [norm2]}).items():
            for key in modules[0].state_dict():
                state[f"blocks.{index}.{name}.{key}"] = torch.cat([getattr(module, key) for module in modules])
        scales = [value for name, value in layer.named_parameters() if name.endswith("lambda1")]
        state |= {f"blocks.{index}.ls{number}.gamma": value for number, value in enumerate(scales, 1)}
    norm_layer = partial(nn.LayerNorm, eps=config.layer_norm_eps)
    mlp_arguments = SWIGLU_ARGUMENTS if getattr(config, "use_swiglu_ffn", False) else {}
    with torch.device("meta"):
        vit = build_vit(state, image_size, num_heads=config.num_attention_heads, norm_layer=norm_layer, **mlp_arguments)
    vit.load_state_dict({key: value.contiguous() for key, value in state.items()}, assign=True)
    return vit
