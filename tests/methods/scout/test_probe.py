import pytest
import torch
from timm.models.vision_transformer import VisionTransformer
from torch.nn import functional as F

from gbd_bench.methods.scout import PROBE
from gbd_bench.models.backbones.timm_vit import TimmViT


@pytest.mark.parametrize(
    ("depth", "options", "blocks"),
    [
        (12, {"reg_tokens": 4}, [3, 7, 11]),
        (2, {}, [0, 1, 1]),
        (1, {"class_token": False, "global_pool": "avg"}, [0, 0, 0]),
    ],
)
def test_probe_pools_the_blocks_of_any_vit(depth, options, blocks):
    torch.manual_seed(0)
    vit = VisionTransformer(patch_size=32, embed_dim=16, depth=depth, num_heads=2, **options).eval()
    pixels = torch.randn(3, 3, 224, 224)
    features = PROBE(TimmViT(vit), pixels).view(3, 3, 4, 16)
    outputs = vit.forward_intermediates(pixels, output_fmt="NLC", intermediates_only=True)
    distances = torch.cartesian_prod(*[torch.arange(-3.0, 4)] * 2).norm(dim=1) / 7
    gaussian_weights = torch.distributions.Normal(0, 0.15).log_prob(distances).softmax(0)
    for step, block in enumerate(blocks):
        patches = F.layer_norm(outputs[block], (16,))
        expected = [patches.mean(1), (gaussian_weights[:, None] * patches).sum(1), patches.std(1, correction=0)]
        assert torch.allclose(features[:, step, 1:], torch.stack(expected, 1), atol=1e-4)
    if vit.cls_token is not None:
        assert F.cosine_similarity(features[:, -1, 0], vit.forward_features(pixels)[:, 0]).min() > 0.9999
    assert not any(block._forward_hooks for block in vit.blocks)
