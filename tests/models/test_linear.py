import torch
from torch.nn import functional as F

from gbd_bench.models.runtime.linear import linear


def test_convolution_path_matches_float64_in_values_and_gradients():
    torch.manual_seed(0)
    inputs = [torch.randn(shape, requires_grad=True) for shape in [(3, 90, 20), (12, 20), (12,)]]
    outputs = linear(*inputs), F.linear(*(tensor.double() for tensor in inputs)).float()
    actual, expected = ([output, *torch.autograd.grad(output.square().mean(), inputs)] for output in outputs)
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)
