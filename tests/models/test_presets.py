"""Test each preset against its authors' loading procedure, restated here, on a narrow and shallow model."""

import argparse
from dataclasses import replace

import pytest
import timm
import torch
import transformers as hf
from timm.layers import SwiGLUPacked
from torch import nn
from torch.nn import functional as F

from gbd_bench.models.loading.loader import load_backbone
from gbd_bench.models.loading.presets import PRESETS
from tests.models.helpers import (
    IMAGENET_NORMALISATION,
    TINY_VIT,
    assert_features_match,
    make_normalised_pixels,
    perturb_weights,
    save_timm_model,
    save_transformers_model,
)

SWIGLU = {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
LAYER_SCALE = {"init_values": 1e-5}
UNI2 = {"patch_size": 14, "mlp_ratio": 2.66667 * 2, "no_embed_class": True, "reg_tokens": 8}
VIRCHOW2 = {"reg_tokens": 4, "mlp_ratio": 5.3375, "global_pool": "", **LAYER_SCALE}
OPTIMUS_NORMALISATION = ((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))
RAD_DINO_NORMALISATION = ((0.5307,) * 3, (0.2583,) * 3)
NARROW_VIT = {"embed_dim": 192, "num_heads": 3, "depth": 1, "img_size": 224, "num_classes": 0}


@pytest.mark.parametrize(
    ("name", "repository", "architecture", "config_arguments", "call_arguments"),
    [
        ("UNI", "MahmoodLab/UNI", "vit_large_patch16_224", {}, LAYER_SCALE | {"dynamic_img_size": True}),
        ("UNI2-h", "MahmoodLab/UNI2-h", "vit_giant_patch14_224", {}, UNI2 | LAYER_SCALE | SWIGLU),
        ("Virchow2", "paige-ai/Virchow2", "vit_huge_patch14_224", VIRCHOW2, SWIGLU),
        ("H-optimus-0", "bioptimus/H-optimus-0", "vit_giant_patch14_reg4_dinov2", {}, LAYER_SCALE),
        ("Prov-GigaPath", "prov-gigapath/prov-gigapath", "vit_giant_patch14_dinov2", {"patch_size": 16}, {}),
    ],
)
def test_timm_presets_match_the_authors_procedure(
    name, repository, architecture, config_arguments, call_arguments, hub, tmp_path, monkeypatch
):
    preset, directory = PRESETS[name.lower()], hub(repository)
    monkeypatch.setitem(PRESETS, name.lower(), replace(preset, arguments={**preset.arguments, **TINY_VIT}))
    model = save_timm_model(
        directory,
        architecture,
        IMAGENET_NORMALISATION,
        extra_arguments=call_arguments,
        img_size=224,
        **config_arguments,
        **TINY_VIT,
    )
    expected = model(make_normalised_pixels(OPTIMUS_NORMALISATION if name == "H-optimus-0" else IMAGENET_NORMALISATION))
    if name == "Virchow2":
        expected = torch.cat([expected[:, 0], expected[:, 5:].mean(1)], dim=-1)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    for alias in (name, f"hf-hub:{repository}", f"{name}:{tmp_path}/pytorch_model.bin"):
        assert_features_match(load_backbone(alias), expected)


@pytest.mark.parametrize(
    ("name", "repository", "patch_size", "normalisation"),
    [
        ("Phikon-v2", "owkin/phikon-v2", 16, IMAGENET_NORMALISATION),
        ("RAD-DINO", "microsoft/rad-dino", 14, RAD_DINO_NORMALISATION),
    ],
)
def test_transformers_presets_match_the_authors_procedure(name, repository, patch_size, normalisation, hub):
    config = hf.Dinov2Config(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, patch_size=patch_size)
    model = save_transformers_model(hub(repository), hf.Dinov2Model(config), normalisation)
    assert_features_match(load_backbone(name), model(make_normalised_pixels(normalisation)).last_hidden_state[:, 0])


def test_files_in_the_dinov2_layout_are_loaded(hub, tmp_path):
    model = perturb_weights(timm.create_model("vit_base_patch14_dinov2", **NARROW_VIT))
    state = model.state_dict() | {"mask_token": torch.zeros(1, 192)}
    torch.save(state, hub("MarrLab/DinoBloom") / "pytorch_model_b.bin")
    assert_features_match(load_backbone("DinoBloom"), model(make_normalised_pixels(IMAGENET_NORMALISATION)))
    teacher = {f"backbone.{key}": value for key, value in state.items()} | {"dino_head.weight": torch.ones(1)}
    torch.save({"teacher": teacher}, tmp_path / "DinoBloom-B.pth")
    assert_features_match(
        load_backbone(f"dinobloom-b:{tmp_path}/DinoBloom-B.pth"), model(make_normalised_pixels(IMAGENET_NORMALISATION))
    )
    directory = hub("microsoft/rad-dino")
    save_transformers_model(
        directory, hf.Dinov2Model(hf.Dinov2Config(hidden_size=12, num_attention_heads=3)), RAD_DINO_NORMALISATION
    )
    torch.save(state, directory / "backbone_compatible.pth")
    assert_features_match(
        load_backbone(directory / "backbone_compatible.pth"), model(make_normalised_pixels(RAD_DINO_NORMALISATION))
    )


def test_retfound_feature_is_the_normalised_mean_patch_of_the_last_block(hub):
    model = perturb_weights(timm.create_model("vit_large_patch16_224", **NARROW_VIT))
    state = model.state_dict() | {"mask_token": torch.ones(1, 1, 8), "decoder_embed.bias": torch.ones(8)}
    file = hub("YukunZhou/RETFound_mae_natureCFP") / "RETFound_mae_natureCFP.pth"
    torch.save({"model": state, "args": argparse.Namespace(epochs=800)}, file)
    model.norm = nn.Identity()
    patches = model.forward_features(make_normalised_pixels(IMAGENET_NORMALISATION))[:, 1:]
    assert_features_match(load_backbone("RETFound"), F.layer_norm(patches.mean(1), (192,), eps=1e-6))


@pytest.mark.parametrize(
    ("name", "parameter_millions"),
    [("uni", 303), ("uni2-h", 681), ("virchow2", 631), ("h-optimus-0", 1135), ("prov-gigapath", 1135)],
)
def test_the_full_architectures_have_the_published_parameter_counts(name, parameter_millions):
    preset = PRESETS[name]
    arguments = {**preset.config_arguments, **preset.arguments}
    arguments |= SWIGLU if arguments.pop("swiglu", False) else {}
    with torch.device("meta"):
        model = timm.create_model(preset.architecture, img_size=224, num_classes=0, weight_init="skip", **arguments)
    assert sum(map(torch.numel, model.parameters())) / 1e6 == pytest.approx(parameter_millions, abs=1)
