import math

import pytest
import torch

from gbd_bench.models.adapter import Adapter, AdapterSettings
from tests.methods.golden import assert_close, load_golden, set_weights


def test_output_matches_the_reference():
    golden = load_golden("lagcd_adapter")
    adapter = Adapter(16, AdapterSettings(bottleneck=4)).eval()
    set_weights(golden, adapter_ln=adapter.norm, down=adapter.down, up=adapter.up)
    assert_close(adapter(golden["tokens"]), golden["adapter_only_out"])


def test_parameter_count_is_the_published_one_and_initial_output_is_zero():
    adapter = Adapter(768)
    assert 12 * sum(parameter.numel() for parameter in adapter.parameters()) == 1_208_064
    assert not adapter(torch.randn(2, 3, 768)).any()


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("none", [-2, -1, 0.5, 3]),
        ("relu", [0, 0, 0.5, 3]),
        ("leaky_relu", [-0.02, -0.01, 0.5, 3]),
        ("threshold_relu", [0, 0, 0, 3]),
        ("elu", [math.expm1(-2), math.expm1(-1), 0.5, 3]),
    ],
)
def test_activation_output_and_zero_fraction(activation, expected):
    adapter = Adapter(4, AdapterSettings(bottleneck=4, scale=1, dropout=0.9, activation=activation))
    adapter.down.weight.data, adapter.down.bias.data = torch.zeros(4, 4), torch.tensor([-2, -1, 0.5, 3])
    adapter.up.weight.data = torch.eye(4)
    adapter(torch.randn(5, 4))
    assert adapter.statistics["zero_share"] == expected.count(0) / 4
    assert adapter.eval()(torch.randn(4)).tolist() == pytest.approx(expected)
