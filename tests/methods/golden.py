"""Load the authors' reference values, and build the fakes that the tests of the methods share."""

from dataclasses import dataclass, field
from typing import get_type_hints

import numpy as np
import torch

from gbd_bench.core.settings import get_published_values
from gbd_bench.methods.base import Batch, Problem
from tests.conftest import GOLDEN


def load_golden(name, case=""):
    """Return the arrays of the golden file `name` as tensors, without the key prefix of `case`."""
    with np.load(GOLDEN / f"{name}.npz") as arrays:
        return {key.removeprefix(f"{case}."): torch.from_numpy(arrays[key]) for key in arrays.files}


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-8, rtol=1e-7, check_dtype=False)


def assert_gradients(output, golden, **inputs):
    """Assert that the gradient for each named input equals `grad_NAME` in `golden`."""
    for name, gradient in zip(inputs, torch.autograd.grad(output, list(inputs.values())), strict=True):
        assert_close(gradient, golden[f"grad_{name}"])


def set_weights(golden, **modules):
    """Convert each module to float64 and load the weights with its name from `golden`."""
    for name, module in modules.items():
        module.double().load_state_dict({key: golden[f"{name}.{key}"] for key in module.state_dict()})


def build_published_settings(settings_type, **settings):
    return settings_type(**get_published_values(settings_type) | settings)


def build_method(method, problem=None, **settings):
    """Build `method` with its published settings, overridden by `settings`."""
    return method(build_published_settings(get_type_hints(method)["settings"], **settings), problem or Problem(8, 4, 8))


def make_batch(labels, epoch=0, features=None):
    """Return a batch of two views of each of the task's first images."""
    return Batch(features, labels.repeat(2), torch.arange(len(labels)).repeat(2), int(epoch))


def make_blobs(sizes, known, width=16, spread=0.05, seed=0):
    """Return shuffled points around one axis per class, their classes, and labels for half of each known class."""
    generator = torch.Generator().manual_seed(seed)
    classes = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    labels = classes.where((classes < known) & (torch.arange(len(classes)) % 2 == 0), -1)
    points = torch.eye(width)[classes] + spread * torch.randn(len(classes), width, generator=generator)
    order = torch.randperm(len(classes), generator=generator)
    return points[order], classes[order], labels[order]


def is_same_partition(first, second):
    return torch.equal(first[:, None] == first, second[:, None] == second)


@dataclass
class FakeContext:
    """A context whose features never change."""

    features: torch.Tensor
    labels: torch.Tensor
    epoch: int = 0
    views: list = field(default_factory=list)

    def embed(self, view="eval", draw=0):
        self.views.append(view)
        return self.features

    def generator(self, purpose):
        return torch.Generator().manual_seed(self.epoch)
