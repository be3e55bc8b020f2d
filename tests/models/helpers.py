"""Create tiny models with random weights, and save them in their libraries' formats."""

import json

import timm
import torch
from safetensors.torch import save_file

from gbd_bench.features.trunk import Trunk
from gbd_bench.models.encoder import Encoder
from gbd_bench.models.runtime.device import choose_hardware

TINY_VIT = {"embed_dim": 32, "num_heads": 2, "depth": 2}
IMAGENET_NORMALISATION = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
CUSTOM_NORMALISATION = ((0.3, 0.4, 0.5), (0.2, 0.1, 0.3))


def perturb_weights(model):
    """Add noise to every parameter of `model`, so that no default layer scale or norm can mask an error."""
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn(parameter.shape, generator=generator)
    return model.eval().requires_grad_(False)


def make_pixels(image_size=224):
    return torch.rand(3, 3, image_size, image_size, generator=torch.Generator().manual_seed(1))


def make_normalised_pixels(normalisation, image_size=224):
    mean, std = (torch.tensor(values).view(3, 1, 1) for values in normalisation)
    return (make_pixels(image_size) - mean) / std


def compute_trunk_tokens(backbone, encoder, pixels):
    """Return the input of `encoder`: the output of the frozen blocks before it."""
    return Trunk(backbone, choose_hardware("cpu")).compute_tokens(pixels, encoder.first_trainable_block)


def assert_features_match(backbone, expected, trainable=True):
    """Assert that `backbone` and, if `trainable`, an untrained `Encoder` of it return the `expected` features."""
    images = make_pixels(backbone.image_size)
    torch.testing.assert_close(backbone(backbone.normalise_pixels(images)), expected, atol=1e-4, rtol=1e-3)
    assert backbone.width == expected.shape[1]
    if trainable:
        encoder = Encoder(backbone, 1).train()
        features = encoder(compute_trunk_tokens(backbone, encoder, images))
        torch.testing.assert_close(features, expected, atol=1e-4, rtol=1e-3)
        assert features.requires_grad


def save_timm_model(
    directory, architecture, normalisation=CUSTOM_NORMALISATION, edit_state=dict, extra_arguments=None, **arguments
):
    """Save a model with a classifier, and return it without one. The saved configuration omits `extra_arguments`."""
    model = perturb_weights(timm.create_model(architecture, num_classes=5, **arguments, **(extra_arguments or {})))
    pretrained_config = {"mean": normalisation[0], "std": normalisation[1]}
    pretrained_config |= {key: model.pretrained_cfg[key] for key in ("classifier", "first_conv", "input_size")}
    config = {"architecture": architecture, "num_classes": 5, "model_args": arguments}
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "config.json").write_text(json.dumps(config | {"pretrained_cfg": pretrained_config}))
    save_file(edit_state(model.state_dict()), directory / "model.safetensors")
    model.reset_classifier(0)
    return model


def save_transformers_model(directory, model, normalisation=CUSTOM_NORMALISATION):
    perturb_weights(model).save_pretrained(directory)
    processor = {"image_mean": normalisation[0], "image_std": normalisation[1], "do_normalize": True}
    (directory / "preprocessor_config.json").write_text(json.dumps(processor))
    return model
