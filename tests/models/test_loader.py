"""Test that weights are loaded correctly or rejected."""

import json
import re

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

from gbd_bench import GbdError
from gbd_bench.models.loading.loader import load_backbone
from tests.models.helpers import (
    CUSTOM_NORMALISATION,
    IMAGENET_NORMALISATION,
    TINY_VIT,
    assert_features_match,
    make_normalised_pixels,
    perturb_weights,
    save_timm_model,
)

VIT = "vit_base_patch32_224"


def save_plain_vit(path, **metadata):
    vit = perturb_weights(timm.create_model(VIT, num_classes=0, **TINY_VIT))
    path.parent.mkdir(exist_ok=True)
    save_file(vit.state_dict(), path, {"num_heads": "2", **metadata})
    return vit


def test_cached_weights_load_without_a_request_to_the_hub(hub, httpserver):
    name = "test_resnet.r160_in1k"
    registry_model = perturb_weights(timm.create_model(name))
    save_file(registry_model.state_dict(), hub(f"timm/{name}") / "model.safetensors")
    registry_model.reset_classifier(0)
    assert_features_match(load_backbone(name), registry_model(make_normalised_pixels([(0.5,) * 3] * 2)))
    custom_model = save_timm_model(hub("lab/custom"), VIT, **TINY_VIT)
    for alias in ("hf-hub:lab/custom", "hf_hub:lab/custom", "lab/custom", "lab/custom@main"):
        assert_features_match(load_backbone(alias), custom_model(make_normalised_pixels(CUSTOM_NORMALISATION)))
    assert not httpserver.log


@pytest.mark.parametrize("name", ["uni", "hf-hub:lab/closed", "lab/closed", "retfound"])
def test_the_error_for_a_gated_model_names_the_login_command(name, hub, httpserver):
    httpserver.expect_request(re.compile(".*")).respond_with_data("", 401, {"X-Error-Code": "GatedRepo"})
    with pytest.raises(GbdError, match=r"is gated\. Ask .*`hf auth login`"):
        load_backbone(name)


@pytest.mark.parametrize(
    ("edit_state", "extra_arguments", "message"),
    [
        (lambda state: {f"encoder.{key}": value for key, value in state.items()}, {}, "lacks blocks.0.attn"),
        (lambda state: {key: state[key] for key in state if key != "norm.bias"}, {}, "lacks norm.bias"),
        (dict, {"init_values": 0.1}, "also holds blocks.0.ls1.gamma"),
    ],
)
def test_weights_that_do_not_match_their_configuration_are_rejected(edit_state, extra_arguments, message, tmp_path):
    save_timm_model(tmp_path, VIT, edit_state=edit_state, extra_arguments=extra_arguments, **TINY_VIT)
    with pytest.raises(GbdError, match=message):
        load_backbone(f"local-dir:{tmp_path}")


def test_a_classifier_may_be_missing(tmp_path):
    vit = save_timm_model(
        tmp_path, VIT, edit_state=lambda state: {key: state[key] for key in state if "head" not in key}, **TINY_VIT
    )
    for name in (f"local-dir:{tmp_path}", tmp_path, tmp_path / "model.safetensors"):
        assert_features_match(load_backbone(name), vit(make_normalised_pixels(CUSTOM_NORMALISATION)))


def test_normalisation_comes_from_the_preset_the_processor_file_or_the_metadata(tmp_path, caplog):
    vit = save_plain_vit(tmp_path / "a/plain.safetensors")
    assert_features_match(
        load_backbone(tmp_path / "a/plain.safetensors"), vit(make_normalised_pixels(IMAGENET_NORMALISATION))
    )
    assert "ImageNet" in caplog.text and caplog.records[-1].levelname == "WARNING"
    assert_features_match(
        load_backbone(f"kaiko:{tmp_path}/a/plain.safetensors"), vit(make_normalised_pixels([(0.5,) * 3] * 2))
    )
    (tmp_path / "a/preprocessor_config.json").write_text(
        json.dumps({"image_mean": CUSTOM_NORMALISATION[0], "image_std": CUSTOM_NORMALISATION[1]})
    )
    assert_features_match(
        load_backbone(tmp_path / "a/plain.safetensors"), vit(make_normalised_pixels(CUSTOM_NORMALISATION))
    )
    vit = save_plain_vit(
        tmp_path / "stated.safetensors",
        mean=json.dumps(CUSTOM_NORMALISATION[0]),
        std=json.dumps(CUSTOM_NORMALISATION[1]),
    )
    assert_features_match(
        load_backbone(tmp_path / "stated.safetensors"), vit(make_normalised_pixels(CUSTOM_NORMALISATION))
    )


@pytest.mark.parametrize(
    ("file", "name"), [("backbone_compatible.safetensors", "rad-dino"), ("Kaiko/b16.safetensors", "kaiko")]
)
def test_a_filename_that_suggests_a_preset_does_not_default_to_imagenet(file, name, tmp_path):
    save_plain_vit(tmp_path / file)
    with pytest.raises(GbdError, match=f"--backbone {name}:"):
        load_backbone(tmp_path / file)


def test_a_file_of_another_architecture_needs_its_name(tmp_path):
    model = perturb_weights(timm.create_model("test_resnet"))
    torch.save(model.state_dict(), tmp_path / "custom.pth")
    with pytest.raises(GbdError, match="Name the model"):
        load_backbone(tmp_path / "custom.pth")
    model.reset_classifier(0)
    assert_features_match(
        load_backbone(f"test_resnet:{tmp_path}/custom.pth"), model(make_normalised_pixels([(0.5,) * 3] * 2))
    )


def test_patches_must_divide_the_image(tmp_path, tiny_backbone):
    save_timm_model(tmp_path, VIT, patch_size=30, img_size=240, **TINY_VIT)
    with pytest.raises(GbdError, match="--image-size 210 or 240"):
        load_backbone(tmp_path)
    with pytest.raises(GbdError, match=r"--image-size 56\."):
        load_backbone(tiny_backbone, image_size=32)


@pytest.mark.parametrize(
    ("architecture", "arguments"), [("vit_base_patch16_siglip_224", TINY_VIT), ("test_convnext", {})]
)
def test_an_exported_file_equals_the_model_at_any_image_size(architecture, arguments, cli, tmp_path):
    model = save_timm_model(tmp_path / "model", architecture, **arguments)
    output_path = tmp_path / "out.safetensors"
    for _ in range(2):  # A file that gbd-bench exported may be replaced.
        cli("cache", "fetch", tmp_path / "model", "--out", output_path)
    assert_features_match(load_backbone(output_path), model(make_normalised_pixels(CUSTOM_NORMALISATION)))
    assert load_backbone(output_path, image_size=64).digest == load_backbone(tmp_path / "model", image_size=64).digest
    user_file = tmp_path / "model/model.safetensors"
    assert "left alone" in cli("cache", "fetch", output_path, "--out", user_file, code=2).stderr
    assert "head.weight" in "".join(load_file(user_file)).replace("head.fc.", "head.")


@pytest.mark.parametrize(
    ("name", "layers_digest", "has_new_digest"),
    [
        ("vit_base_patch32_clip_224", "0992f987570c8b7123ed717846aefc0b", False),
        ("vit_base_patch16_siglip_gap_224", "9143c2895eac542552cfb1c4563d973f", False),
        ("vit_base_patch16_siglip_224", "734447a26583dd2029bfbcefc7235ca6", True),
        ("eva02_tiny_patch14_224", "d9906a44486b903816768f65d91587fb", True),
    ],
)
def test_digests_are_those_of_0_1_0_unless_the_pooling_was_corrected(name, layers_digest, has_new_digest):
    vit = timm.create_model(name, num_classes=0, **TINY_VIT)
    for parameter in vit.parameters():
        parameter.data.fill_(0.25)
    backbone = load_backbone(vit)
    assert (backbone.layers_digest, backbone.digest != layers_digest) == (layers_digest, has_new_digest)


def test_the_error_for_an_invalid_backbone_names_the_cause(tmp_path):
    (tmp_path / "invalid.safetensors").write_text("invalid")
    (tmp_path / "invalid.pth").write_text("invalid")
    for name, message in [
        ("vit_smol", "neither"),
        ("resnet50.a9_in1k", "Choose from: resnet50.a1_in1k"),
        (f"uni3:{tmp_path}/invalid.pth", "Did you mean 'uni'"),
        ("moved/weights.pth", "no file or directory"),
        ("kaiko", "kaiko:FILE"),
        ("module:Net-0123", "Pass it again"),
        (tmp_path, "no config.json"),
        (tmp_path / "invalid.safetensors", "does not hold"),
        (tmp_path / "invalid.pth", "does not hold"),
        (3, "not int"),
    ]:
        with pytest.raises(GbdError, match=message):
            load_backbone(name)
