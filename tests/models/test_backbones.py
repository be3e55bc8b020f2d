"""Test that each model family reproduces its library's features, as a frozen backbone and through `Encoder`."""

import pytest
import timm
import torch
import transformers as hf
from torch import nn

from gbd_bench import GbdError
from gbd_bench.methods.scout import PROBE
from gbd_bench.models.backbones.timm_vit import TimmViT
from gbd_bench.models.encoder import Encoder
from gbd_bench.models.loading.loader import load_backbone
from tests.models.helpers import (
    CUSTOM_NORMALISATION,
    IMAGENET_NORMALISATION,
    TINY_VIT,
    assert_features_match,
    make_normalised_pixels,
    perturb_weights,
    save_timm_model,
    save_transformers_model,
)

VIT = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 16}
VIT_WITH_MLP = VIT | {"intermediate_size": 48}
SWIN = {"embed_dim": 8, "depths": (1, 1, 1, 2), "num_heads": (1, 1, 1, 1)}


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("test_resnet", {}),
        ("test_convnext", {}),
        ("test_efficientnet", {}),
        ("swin_tiny_patch4_window7_224", SWIN),
        ("beit_base_patch16_224", TINY_VIT),
    ],
)
def test_timm_models_other_than_plain_vits_match_timm(architecture, arguments, tmp_path):
    model = save_timm_model(tmp_path, architecture, **arguments)
    backbone = load_backbone(tmp_path)
    assert_features_match(backbone, model(make_normalised_pixels(CUSTOM_NORMALISATION)))
    feature_maps = model.forward_intermediates(make_normalised_pixels(CUSTOM_NORMALISATION), intermediates_only=True)
    assert len(backbone.layers) == len(feature_maps)
    means, _ = backbone.extract_layers(
        make_normalised_pixels(CUSTOM_NORMALISATION),
        range(len(feature_maps)),
        lambda tokens, prefix_count: tokens[:, prefix_count:].mean(1),
    )
    torch.testing.assert_close(means, [feature_map.mean((2, 3)) for feature_map in feature_maps], atol=1e-4, rtol=1e-3)
    assert PROBE(backbone, make_normalised_pixels(CUSTOM_NORMALISATION)).isfinite().all()


@pytest.mark.parametrize("image_size", [224, 96])
@pytest.mark.parametrize(
    "build_model",
    [
        lambda: hf.ViTForImageClassification(hf.ViTConfig(**VIT_WITH_MLP)),
        lambda: hf.Dinov2Model(hf.Dinov2Config(**VIT, image_size=160)),
        lambda: hf.Dinov2Model(hf.Dinov2Config(**VIT, use_swiglu_ffn=True)),
        lambda: hf.Dinov2WithRegistersModel(hf.Dinov2WithRegistersConfig(**VIT)),
    ],
)
def test_plain_vits_of_transformers_are_converted_to_timm(build_model, image_size, tmp_path):
    model = save_transformers_model(tmp_path, build_model()).base_model
    backbone = load_backbone(tmp_path, image_size=image_size)
    options = {"interpolate_pos_encoding": True} if isinstance(model, hf.ViTModel) else {}
    assert_features_match(
        backbone, model(make_normalised_pixels(CUSTOM_NORMALISATION, image_size), **options).last_hidden_state[:, 0]
    )
    assert isinstance(backbone, TimmViT)


@pytest.mark.parametrize(
    "build_model",
    [
        lambda: hf.CLIPModel(hf.CLIPConfig(vision_config=VIT_WITH_MLP, text_config=VIT_WITH_MLP)),
        lambda: hf.SiglipVisionModel(hf.SiglipVisionConfig(**VIT_WITH_MLP)),
        lambda: hf.DINOv3ViTModel(hf.DINOv3ViTConfig(**VIT_WITH_MLP, num_register_tokens=4)),
        lambda: hf.ResNetForImageClassification(hf.ResNetConfig(hidden_sizes=[8, 16], depths=[1, 2])),
        lambda: hf.SwinModel(hf.SwinConfig(**SWIN)),
    ],
)
def test_other_transformers_models_return_their_pooled_output(build_model, tmp_path):
    model = save_transformers_model(tmp_path, build_model())
    vision = getattr(model, "vision_model", getattr(model, "resnet", model))
    backbone = load_backbone(tmp_path)
    assert_features_match(backbone, vision(make_normalised_pixels(CUSTOM_NORMALISATION)).pooler_output.flatten(1))
    assert backbone.layers
    assert PROBE(backbone, make_normalised_pixels(CUSTOM_NORMALISATION)).isfinite().all()


def test_a_sharded_vit_with_another_activation_matches_transformers(tmp_path):
    model = save_transformers_model(tmp_path, hf.ViTModel(hf.ViTConfig(**VIT_WITH_MLP, hidden_act="relu")))
    (tmp_path / "model.safetensors").unlink()
    model.save_pretrained(tmp_path, max_shard_size="60KB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 1
    assert_features_match(
        load_backbone(tmp_path), model(make_normalised_pixels(CUSTOM_NORMALISATION)).last_hidden_state[:, 0]
    )


@pytest.mark.parametrize(
    ("corrupt_model", "message"),
    [
        (lambda directory: hf.ViTConfig(**VIT_WITH_MLP | {"num_hidden_layers": 3}).save_pretrained(directory), "lacks"),
        (
            lambda directory: hf.ViTConfig(**VIT_WITH_MLP | {"num_hidden_layers": 1}).save_pretrained(directory),
            "also holds",
        ),
        (lambda directory: (directory / "preprocessor_config.json").unlink(), "preprocessor_config.json"),
        (lambda directory: (directory / "config.json").write_text('{"model_type": "custom"}'), "runs no code"),
        (
            lambda directory: hf.BertModel(hf.BertConfig(**VIT_WITH_MLP)).save_pretrained(directory),
            "does not read images",
        ),
        (
            lambda directory: hf.ViTMAEModel(hf.ViTMAEConfig(**VIT_WITH_MLP)).save_pretrained(directory),
            "the same image",
        ),
    ],
)
def test_an_unusable_transformers_model_is_rejected(corrupt_model, message, tmp_path):
    save_transformers_model(tmp_path, hf.ViTModel(hf.ViTConfig(**VIT_WITH_MLP)))
    corrupt_model(tmp_path)
    with pytest.raises(GbdError, match=message):
        load_backbone(tmp_path)


class ScaledConv(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale, self.conv, self.norm = 2.0, nn.Conv2d(3, 6, 16, 16), nn.BatchNorm2d(6)

    def forward(self, images):
        return self.scale * self.norm(self.conv(images)).mean((2, 3))


def test_a_custom_module_is_used_without_being_modified():
    module = ScaledConv()
    backbone = load_backbone(module)
    assert module.training and module.conv.weight.requires_grad and not module.norm.num_batches_tracked
    expected = module.eval()(make_normalised_pixels(IMAGENET_NORMALISATION))
    assert_features_match(backbone, expected, trainable=False)
    torch.testing.assert_close(PROBE(backbone, make_normalised_pixels(IMAGENET_NORMALISATION)), expected)
    with pytest.raises(GbdError, match=r"\(ScaledConv\) has no blocks.*scout or kmeans"):
        Encoder(backbone, 1)
    module.scale = 3.0
    assert load_backbone(module).digest != backbone.digest


def test_block_detection_uses_a_relative_tolerance_for_small_features():
    model = timm.create_model("test_efficientnet", num_classes=0).eval()
    model.bn2.weight.data *= 1e-5
    backbone, images = load_backbone(model), make_normalised_pixels(IMAGENET_NORMALISATION)
    encoder = Encoder(backbone, len(backbone.blocks))
    torch.testing.assert_close(encoder(backbone.forward_stem(images)), model(images), atol=1e-10, rtol=1e-3)


def test_a_modified_module_is_not_served_from_the_cache():
    module = ScaledConv()
    for value in (0.5, 0.25):
        module.pretrained_cfg = {"mean": (value,) * 3, "std": [value] * 3}
        assert load_backbone(module).mean.flatten().tolist() == [value] * 3


def test_a_library_module_has_the_digest_of_its_saved_model(tmp_path):
    save_timm_model(tmp_path / "timm", "vit_base_patch32_224", **TINY_VIT)
    save_transformers_model(tmp_path / "hf", hf.Dinov2Model(hf.Dinov2Config(**VIT)))
    for directory, module in [
        ("timm", timm.create_model(f"local-dir:{tmp_path}/timm", pretrained=True)),
        ("hf", hf.AutoModel.from_pretrained(tmp_path / "hf")),
    ]:
        saved = load_backbone(tmp_path / directory, image_size=96)
        assert load_backbone(module, image_size=96).digest == saved.digest


def test_a_layer_needs_patches_as_wide_as_the_feature():
    backbone = TimmViT(perturb_weights(timm.create_model("vit_base_patch32_224", **TINY_VIT)), concatenate_mean=True)
    with pytest.raises(GbdError, match="64 values and its patches 32"):
        Encoder(backbone, 1, layer=nn.Identity())
