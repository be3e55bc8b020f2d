import pytest
import timm
import torch

from gbd_bench.models.adapter import Adapter
from gbd_bench.models.backbones.timm_vit import TimmViT
from gbd_bench.models.encoder import Encoder
from gbd_bench.models.loading.loader import load_backbone
from gbd_bench.runs.spec import SMALL_BACKBONE
from tests.models.helpers import compute_trunk_tokens

SMALL_VIT = {"embed_dim": 32, "num_heads": 2, "depth": 2, "img_size": 224, "num_classes": 0}


def encode_pixels(backbone, block_count, pixels):
    encoder = Encoder(backbone, block_count)
    return encoder(compute_trunk_tokens(backbone, encoder, pixels))


@pytest.mark.parametrize("block_count", [0, 1, 2])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vit_base_patch32_224", {}),
        ("vit_base_patch32_224", {"qk_norm": True}),
        ("vit_base_patch32_clip_224", {}),  # A norm before the blocks.
        ("vit_small_patch14_reg4_dinov2", {}),
        ("vit_small_patch16_dinov3", {}),  # Rotary positions.
        ("vit_base_patch16_siglip_gap_224", {}),  # No class token.
        ("vit_base_patch16_siglip_224", {}),  # Attention pooling.
        ("eva02_tiny_patch14_224", {}),  # A class token, but the feature is the mean patch.
        ("deit_tiny_distilled_patch16_224", {}),  # The mean of two tokens.
    ],
)
def test_trunk_and_encoder_reproduce_the_whole_model(name, options, block_count):
    torch.manual_seed(0)
    vit = timm.create_model(name, **SMALL_VIT, **options).eval()
    for parameter in vit.parameters():
        parameter.data.normal_(0, 0.2)
    pixels = torch.rand(3, 3, 224, 224)
    backbone = TimmViT(vit)
    expected = vit(backbone.normalise_pixels(pixels))
    torch.testing.assert_close(backbone(backbone.normalise_pixels(pixels)), expected)
    torch.testing.assert_close(encode_pixels(backbone, block_count, pixels), expected, atol=1e-4, rtol=1e-3)


def test_the_pretrained_backbone_matches_timm_by_name_and_as_a_file(cli, tmp_path):
    pixels = torch.rand(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))
    file = tmp_path / "small.safetensors"
    cli("cache", "fetch", SMALL_BACKBONE, "--out", file)
    backbone = load_backbone(str(file))
    timm_model = timm.create_model(SMALL_BACKBONE, pretrained=True, img_size=224).eval()
    expected = timm_model(backbone.normalise_pixels(pixels))
    torch.testing.assert_close(encode_pixels(backbone, 1, pixels), expected, atol=1e-3, rtol=1e-3)
    assert backbone.digest == load_backbone(SMALL_BACKBONE).digest


def test_a_layer_receives_the_class_token_and_the_patches_without_registers(tiny_backbone):
    backbone = load_backbone(str(tiny_backbone))
    pixels = torch.rand(2, 3, 224, 224)
    tokens = backbone.model.forward_features(backbone.normalise_pixels(pixels))
    encoder = Encoder(backbone, 1)
    actual = encoder.extract_tokens(compute_trunk_tokens(backbone, encoder, pixels))
    torch.testing.assert_close(actual, (tokens[:, 0], tokens[:, 3:]), atol=1e-5, rtol=1e-4)


def test_only_the_selected_blocks_and_adapters_train(tiny_backbone):
    backbone = load_backbone(str(tiny_backbone))
    encoder = Encoder(backbone, 1, 3, lambda: Adapter(32))
    trained = {".".join(name.split(".")[:3]) for name, value in encoder.named_parameters() if value.requires_grad}
    assert trained == {"blocks.0.adapter", "blocks.1.adapter", "blocks.2.adapter", "blocks.2.block"}
    assert not any(value.requires_grad for value in backbone.parameters())


def test_activation_checkpointing_does_not_change_gradients(tiny_backbone, monkeypatch):
    encoder, tokens = Encoder(load_backbone(str(tiny_backbone)), 3), torch.randn(120, 19, 32)
    weights = [value for value in encoder.parameters() if value.requires_grad]
    expected = torch.autograd.grad(encoder(tokens)[:, 0].sum(), weights)
    monkeypatch.setattr("gbd_bench.models.encoder._MAX_STORED_ELEMENT_COUNT", 0)
    torch.testing.assert_close(torch.autograd.grad(encoder(tokens)[:, 0].sum(), weights), expected)
