import math
import os
import subprocess
import sys

import pytest
import torch
from timm.models.vision_transformer import VisionTransformer

from gbd_bench.models.backbones.timm_vit import TimmViT
from gbd_bench.models.runtime import int8_vit
from gbd_bench.models.runtime.int8 import Int8Linear, has_int8
from gbd_bench.models.runtime.int8_vit import QuantisedViT

pytestmark = pytest.mark.skipif(not has_int8(), reason="The processor has no VNNI instructions")


def test_a_product_of_integers_is_exact():
    generator = torch.Generator().manual_seed(0)
    weight = torch.randint(-127, 128, (48, 96), generator=generator).index_fill(1, torch.tensor(0), 127)
    inputs = torch.randint(0, 256, (2, 40, 96), generator=generator)
    product = Int8Linear(weight.float(), torch.full((48,), 0.5))(inputs.to(torch.uint8), zero_point=16, scale=2)
    assert torch.equal(product, 2 * (inputs - 16) @ weight.T + 0.5)


@pytest.fixture(params=[0, 4], ids=["plain", "registers"])
def backbone(request):
    """A ViT with random gains and biases, and one outlier channel that is 20 times as large as the others."""
    torch.manual_seed(0)
    vit = VisionTransformer(
        56, 14, embed_dim=128, depth=3, num_heads=2, num_classes=0, reg_tokens=request.param, init_values=1
    ).requires_grad_(False)
    for name, values in vit.blocks.named_parameters():
        values.normal_(float("norm" in name and "weight" in name), 0.3 if values.ndim == 1 else 0.08)
    vit.pos_embed[..., 5] += 12
    return TimmViT(vit, image_size=56)


def extract_outputs(network, pixels):
    with torch.no_grad():
        layers, feature = network.extract_layers(pixels, [0, 2], lambda tokens, _: tokens.clone())
    return *layers, feature


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_quantised_blocks_approximate_the_timm_blocks(backbone, dtype, monkeypatch):
    if dtype == torch.bfloat16 and int8_vit.get_activation_dtype() != dtype:
        pytest.skip("The processor has no bfloat16 instructions")
    monkeypatch.setattr(int8_vit, "get_activation_dtype", lambda: dtype)
    pixels = backbone.make_sample_pixels(8)
    with torch.no_grad():
        first_output = backbone.model.blocks[0](backbone.forward_stem(pixels))
        expected_outputs = first_output, backbone.model.blocks[1:](first_output), backbone.model(pixels)
    for actual, expected in zip(extract_outputs(QuantisedViT(backbone), pixels), expected_outputs, strict=True):
        assert (actual - expected).norm() < 0.015 * expected.norm()
        # The variation dtype images is much smaller than the tokens, and must also be preserved.
        assert (actual - expected).std(0).norm() < 0.15 * expected.std(0).norm()


def test_attention_is_correct_if_the_exponentials_overflow():
    queries, keys, values = torch.randn(3, 2, 4, 17, 8, generator=torch.Generator().manual_seed(0))
    queries[0, 1] *= 200
    expected = torch.nn.functional.scaled_dot_product_attention(queries, keys, values, scale=math.log(2))
    torch.testing.assert_close(int8_vit._compute_attention(queries, keys, values), expected, atol=1e-3, rtol=0)


def test_an_image_is_unaffected_by_the_others_in_its_batch(backbone):
    network, pixels = QuantisedViT(backbone), backbone.make_sample_pixels(8)
    other_pixels = torch.cat([100 * pixels[:4], torch.zeros_like(pixels[:3]), pixels[:1]])
    for output, other_output in zip(
        extract_outputs(network, pixels), extract_outputs(network, other_pixels), strict=True
    ):
        assert torch.equal(output[0], other_output[-1])
        assert other_output.isfinite().all()


def test_int8_is_disabled_if_sums_would_saturate():
    code = "from gbd_bench.models.runtime.int8 import *; print(has_int8(), get_activation_dtype())"
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    process = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True, check=True)
    assert process.stdout.split() == ["False", "torch.float32"]
