import numpy as np
import pytest
import torch
from timm.models.vision_transformer import Block

from gbd_bench.models.adapter import Adapter, AdapterSettings
from gbd_bench.models.blocks import AdaptedBlock
from tests.conftest import GOLDEN


def randomise_weights(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.data.normal_(0, 0.4)
    return module.double().eval()


@pytest.mark.parametrize("options", [{}, {"qkv_bias": True}, {"qkv_bias": True, "init_values": 0.1}])
def test_class_token_path_matches_the_full_block_in_values_and_gradients(options):
    block = randomise_weights(Block(24, 3, **options))
    tokens = (torch.randn(11, 7, 24).double() * 3 + 1).requires_grad_()
    cotangent = torch.randn(11, 24).double()
    inputs = [tokens, *block.parameters()]
    expected, actual = block(tokens)[:, 0], AdaptedBlock(block).forward_class_token(tokens)
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        torch.autograd.grad(actual, inputs, cotangent), torch.autograd.grad(expected, inputs, cotangent)
    )


def test_class_token_path_includes_the_adapter():
    block = randomise_weights(AdaptedBlock(Block(24, 3), Adapter(24)))
    tokens = torch.randn(3, 7, 24).double()
    torch.testing.assert_close(block.forward_class_token(tokens), block(tokens)[:, 0])
    assert not torch.allclose(block(tokens), block.block(tokens))


def test_normalised_keys_have_no_class_token_path():
    assert AdaptedBlock(Block(24, 3)).has_plain_attention
    assert not AdaptedBlock(Block(24, 3, qk_norm=True)).has_plain_attention


def test_adapted_block_matches_the_reference():
    golden = {key: torch.from_numpy(value) for key, value in np.load(GOLDEN / "lagcd_adapter.npz").items()}
    block = Block(16, 2, len(golden["fc1.weight"]) / 16, qkv_bias=True)
    block.norm1.eps = block.norm2.eps = 1e-6
    adapter = Adapter(16, AdapterSettings(bottleneck=len(golden["down.weight"])))
    adapted = AdaptedBlock(block, adapter).double().eval()
    modules = {
        "ln1": block.norm1, "qkv": block.attn.qkv, "attn_out": block.attn.proj, "ln2": block.norm2,
        "fc1": block.mlp.fc1, "fc2": block.mlp.fc2, "adapter_ln": adapter.norm, "down": adapter.down,
        "up": adapter.up,
    }  # fmt: skip
    for name, module in modules.items():
        module.load_state_dict({key: golden[f"{name}.{key}"] for key in ("weight", "bias")})
    tokens = golden["tokens"].requires_grad_()
    output = adapted(tokens)
    gradients = torch.autograd.grad(output, [tokens, adapter.down.weight, adapter.up.weight], golden["cotangent"])
    expected = [golden[name] for name in ("block_out", "grad_tokens", "grad_down_weight", "grad_up_weight")]
    torch.testing.assert_close([output, *gradients], expected, atol=1e-8, rtol=1e-7)


def test_bf16_block_approximates_the_float32_timm_block():
    block = randomise_weights(Block(24, 3, qkv_bias=True)).float()
    tokens, cotangent = torch.randn(5, 7, 24), torch.randn(5, 7, 24)
    with torch.autocast("cpu", torch.bfloat16):
        bf16_output = AdaptedBlock(block)(tokens.requires_grad_())
    actual, expected = (
        (output, *torch.autograd.grad(output, tokens, cotangent)) for output in (bf16_output, block(tokens))
    )
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert (actual_tensor - expected_tensor).norm() < 0.03 * expected_tensor.norm()
