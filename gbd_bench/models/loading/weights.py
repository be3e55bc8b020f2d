"""Load weights into a timm model strictly: every value that affects the features must come from the file."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import timm
from timm.layers import SwiGLUPacked
from timm.models.vision_transformer import VisionTransformer, checkpoint_filter_fn
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.models.backbones.base import require_whole_patches
from gbd_bench.models.loading.names import CONFIG_FILE
from gbd_bench.models.loading.presets import MEAN_PATCH, PRESETS
from gbd_bench.models.loading.resolve import WeightsSource

SWIGLU_ARGUMENTS: dict[str, Any] = {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
# The number of attention heads cannot be inferred from the weights. These are the values of ViT-Ti to ViT-g.
_HEAD_COUNT_BY_WIDTH = {192: 3, 384: 6, 768: 12, 1024: 16, 1280: 16, 1536: 24}
_CLASSIFIER_PREFIXES = ("head.", "head_dist.", "fc.", "classifier.", "AuxLogits.")


def read_state_dict(files: Sequence[Path]) -> dict[str, Tensor]:
    """Return the tensors in `files`. For a DINO training checkpoint, return those of the teacher's backbone."""
    state: dict[str, Any] = {}
    for file in files:
        try:
            state |= timm.models.load_state_dict(str(file))
        except Exception as error:  # Each file format raises different exceptions.
            raise GbdError(f"{file} does not hold weights that can be read safely: {error}") from error
    if isinstance(teacher := state.get("teacher"), dict):
        return {key.partition("backbone.")[2]: value for key, value in teacher.items() if "backbone." in key}
    return state


def require_matching_keys(missing: list[str], unexpected: list[str], files: Sequence[Path], model_name: str) -> None:
    """Raise if `files` have `missing` keys, which would leave parameters random, or `unexpected` keys."""
    mismatches = {"lacks": missing, "also holds": unexpected}
    if details := [f"{verb} {format_items(sorted(keys), 3)}" for verb, keys in mismatches.items() if keys]:
        raise GbdError(
            f"{format_items(files, 1)} does not hold the weights of {model_name}: it {', and '.join(details)}. Name "
            f"the model, as in --backbone resnet50.a1_in1k:FILE or uni2-h:FILE, or keep its {CONFIG_FILE} beside it."
        )


def load_timm_model(source: WeightsSource, image_size: int) -> Any:
    """Return the model that `source` describes, without its classifier."""
    preset = PRESETS.get(source.preset or "")
    arguments = dict(preset.arguments) if preset else {}
    with TemporaryDirectory() as directory:
        name = source.architecture
        if source.config:
            Path(directory, CONFIG_FILE).write_text(json.dumps(source.config))
            name = f"local-dir:{directory}"
        elif preset:
            name = preset.architecture
            arguments = {**preset.config_arguments, **arguments}
        if name is None:
            return _load_plain_vit(source, image_size, mean_pooling=bool(preset and preset.pooling == MEAN_PATCH))
        if arguments.pop("swiglu", False):
            arguments |= SWIGLU_ARGUMENTS
        if source.files:
            (file,) = source.files
            overlay = {"source": "", "file": str(file), "custom_load": file.suffix == ".npz"}
            arguments["pretrained_cfg_overlay"] = overlay
        with _check_loaded_keys(source):
            try:
                return timm.create_model(name, pretrained=True, num_classes=0, img_size=image_size, **arguments)
            except TypeError as error:
                if "img_size" not in str(error):  # Convolutional networks take no image size.
                    raise
            return timm.create_model(name, pretrained=True, num_classes=0, **arguments)


@contextmanager
def _check_loaded_keys(source: WeightsSource) -> Iterator[None]:
    """Check the keys that are loaded into a model built in this context.

    Hooks are needed because timm converts other layouts while loading, and is not strict if it drops a classifier.
    """
    incompatible_keys: tuple[list[str], list[str]] = ([], [])

    def record_keys(_module: nn.Module, keys: Any) -> None:
        nonlocal incompatible_keys
        incompatible_keys = keys  # Its lists are complete only after the whole model has been visited.

    def register_hook(parent: nn.Module, _name: str, _child: object) -> None:
        hooks.enter_context(parent.register_load_state_dict_post_hook(record_keys))

    model_name = source.preset or source.architecture or source.config["architecture"]
    try:
        with ExitStack() as hooks, register_module_module_registration_hook(register_hook):
            yield
    finally:
        missing, unexpected = incompatible_keys
        unexpected = [] if source.curated else [key for key in unexpected if not key.startswith(_CLASSIFIER_PREFIXES)]
        require_matching_keys(missing, unexpected, source.files, model_name)


def build_vit(state: dict[str, Tensor], image_size: int, **arguments: Any) -> VisionTransformer:
    """Return an uninitialised ViT whose architecture is inferred from `state`, in timm's or DINOv2's layout."""
    width, _, patch_size, _ = state["patch_embed.proj.weight"].shape
    registers = state.get("reg_token", state.get("register_tokens"))
    position_count = state["pos_embed"].shape[1]
    return VisionTransformer(
        img_size=image_size,
        patch_size=patch_size,
        embed_dim=width,
        depth=len({key.split(".")[1] for key in state if key.startswith("blocks.")}),
        mlp_ratio=(len(state["blocks.0.mlp.fc1.weight"]) + 0.5) / width,  # timm rounds the hidden width down.
        qkv_bias="blocks.0.attn.qkv.bias" in state,
        init_values=1.0 if "blocks.0.ls1.gamma" in state else None,
        reg_tokens=0 if registers is None else registers.shape[1],
        no_embed_class="register_tokens" in state or math.isqrt(position_count) ** 2 == position_count,
        num_classes=0,
        weight_init="skip",
        **arguments,
    )


def _load_plain_vit(source: WeightsSource, image_size: int, mean_pooling: bool) -> VisionTransformer:
    state = read_state_dict(source.files)
    required_keys = ("patch_embed.proj.weight", "pos_embed", "blocks.0.mlp.fc1.weight")
    require_matching_keys([key for key in required_keys if key not in state], [], source.files, "a plain ViT")
    width, _, patch_size, _ = state["patch_embed.proj.weight"].shape
    require_whole_patches(patch_size, image_size)
    if not source.heads and width not in _HEAD_COUNT_BY_WIDTH:
        raise GbdError(
            f"{source.files[0]} has the non-standard width {width}, so its number of attention heads is unknown. "
            "Save it as .safetensors with `num_heads` in the metadata."
        )
    head_count = source.heads or _HEAD_COUNT_BY_WIDTH[width]
    vit = build_vit(state, image_size, num_heads=head_count, global_pool="avg" if mean_pooling else "token")
    state = checkpoint_filter_fn(state, vit)
    if mean_pooling:  # As in MAE fine-tuning, a new norm after the mean replaces the final norm and the decoder.
        state = vit.fc_norm.state_dict(prefix="fc_norm.") | state
    ignored_prefixes = (*_CLASSIFIER_PREFIXES, "norm.", "decoder_") if mean_pooling else _CLASSIFIER_PREFIXES
    missing, unexpected = vit.load_state_dict(state, strict=False)
    unexpected = [key for key in unexpected if not key.startswith(ignored_prefixes)]
    require_matching_keys(missing, unexpected, source.files, "a plain ViT")
    return vit
