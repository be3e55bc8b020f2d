"""Test that the scripts in benchmarks/ import, and that their baselines compute the same features."""

import pkgutil
from importlib import import_module
from importlib.util import find_spec

import pytest
import torch
from timm.models.vision_transformer import VisionTransformer

import benchmarks
from benchmarks.frozen_pass import compile_with_openvino
from tests.conftest import skip_unavailable


@pytest.mark.parametrize("name", [module.name for module in pkgutil.iter_modules(benchmarks.__path__)])
def test_module_imports_and_has_a_docstring(name):
    assert import_module(f"benchmarks.{name}").__doc__


def test_openvino_baseline_matches_timm():
    if find_spec("openvino") is None:
        skip_unavailable("OpenVINO")
    model = VisionTransformer(patch_size=56, embed_dim=32, depth=1, num_heads=2, num_classes=0).eval()
    pixels = torch.randn(2, 3, 224, 224)
    actual = torch.from_numpy(compile_with_openvino(model, pixels)([pixels.numpy()])[0])
    assert torch.cosine_similarity(actual, model(pixels)).min() > 0.99
