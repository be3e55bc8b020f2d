"""Test both variants of SCAN."""

import itertools
import math

import pytest
import torch
from torch.nn import functional as F

from gbd_bench.core.errors import GbdError
from gbd_bench.models.scan import Scan, ScanSettings
from gbd_bench.models.scan_released import ReleasedScan, ReleasedScanSettings, _orthonormalise_rows
from tests.methods.golden import assert_close, assert_gradients, load_golden, set_weights

STAGES = ("suppression", "salience", "accommodation")
parametrize_variants = pytest.mark.parametrize("variant", [Scan, ReleasedScan])


def make_tokens(width=32, dtype=torch.float32):
    torch.manual_seed(0)
    tokens = (2 * torch.randn(3, 21, width, dtype=dtype)).requires_grad_()
    return tokens[:, 0], tokens[:, 1:]


def assert_matches_golden(layer, golden):
    cls, patches = golden["cls"].requires_grad_(), golden["patches"].requires_grad_()
    layer.prototypes.data = golden["prototypes"]
    output = layer(cls, patches)
    assert_close(output, golden["out"])
    assert_gradients((output * golden["cotangent"]).sum(), golden, cls=cls, patches=patches)
    assert_close(layer.maps(cls, patches)["surprise"], golden["surprise"])


@pytest.mark.parametrize("mode", ["eval", "train"])
def test_the_papers_layer_matches_the_reference(mode):
    golden = load_golden("scan_paper", mode)
    scan = Scan(16, ScanSettings(slots=4)).double().train(mode == "train")
    set_weights(golden, phi_ln=scan.feedback_norm, phi_linear=scan.feedback, update_ln=scan.update_norm)
    set_weights(golden, W1=scan.first_order, W2=scan.second_order)
    scan.mean, scan.variance = golden["ema_in"].view(2, 2).T.clone()
    assert_matches_golden(scan, golden)
    moments = torch.stack([scan.mean, scan.variance], dim=1).flatten()
    assert_close(moments, golden["ema_out" if mode == "train" else "ema_in"])
    evidence = scan.compute_evidence(golden["cls"], golden["patches"])
    for name in ("anchor", "salience", "knownness"):
        assert_close(getattr(evidence, name), golden[name])
    expected_statistics = {"surprise": golden["S"], "knownness": golden["knownness"], "gate": golden["gamma"]}
    assert_close(
        scan.statistics, {name: value.mean() for name, value in expected_statistics.items() if mode == "train"}
    )
    assert_close(scan.eval().compute_gate(evidence), golden["gamma"])


def test_the_released_layer_matches_the_reference():
    golden = load_golden("scan_released")
    scan = ReleasedScan(16, ReleasedScanSettings(slots=4, top_k=int(golden["top_k"]))).eval()
    set_weights(golden, token_ln=scan.token_norm, offset=scan.offset, token_linear=scan.token_map)
    set_weights(golden, slot_ln=scan.slot_map[0], slot_linear=scan.slot_map[1], residual_ln=scan.residual_norm)
    set_weights(golden, query=scan.query, key=scan.key, value=scan.value)
    scan.surprise_gain.data = golden["surprise_gain"]
    assert_matches_golden(scan, golden)
    assert_close(scan.compute_slots(golden["cls"], golden["patches"])[:2], (golden["slots"], golden["anchor"]))


def evaluate_equations(scan, c, x):
    """Evaluate the paper's equations per token for one image, with class token `c` [D] and patches `x` [N, D]."""
    settings = scan.settings
    patch_count, width = x.shape
    routing = (x @ scan.prototypes.T / math.sqrt(width) / settings.routing_temperature).softmax(1)
    pooling = routing / (routing.sum(0) + 1e-6)
    dominant = (pooling.T @ x).mean(0)
    u = F.normalize(c + dominant, dim=0).detach()
    residuals = x - (x @ u)[:, None] * u if settings.suppression else x
    s = residuals.norm(dim=1)
    w = (s * settings.salience / settings.salience_temperature).softmax(0)
    novelty = pooling.T @ (w[:, None] * residuals)
    updated_tokens = x + F.gelu(scan.feedback(scan.feedback_norm(routing @ novelty)))
    update = scan.first_order(novelty.mean(0)) + scan.second_order((novelty**2).mean(0)) + updated_tokens.mean(0)
    if not settings.accommodation:
        return c + scan.update_norm(update)
    kappa = 1 + (w * (w + 1e-8).log()).sum() / (math.log(patch_count) + 1e-8) if settings.salience else 1
    signals = (torch.stack([w @ s, F.cosine_similarity(c, dominant, 0)]) - scan.mean) / (scan.variance + 1e-6) ** 0.5
    return c + torch.sigmoid(signals[0] - signals[1]) * kappa * scan.update_norm(update - (update @ u) * u)


@pytest.mark.parametrize("switches", list(itertools.product([True, False], repeat=3)))
def test_per_slot_computation_matches_the_equations_in_values_and_gradients(switches):
    stages = dict(zip(STAGES, switches, strict=True))
    settings = ScanSettings(slots=5, routing_temperature=0.3, salience_temperature=2, **stages)
    cls, patches = make_tokens(dtype=torch.float64)
    scan = Scan(32, settings).double().eval()
    for parameter in scan.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    scan.mean[0] = 11
    actual = scan(cls, patches)
    expected = torch.stack([evaluate_equations(scan, c, x) for c, x in zip(cls, patches, strict=True)])
    inputs, cotangent = [cls, patches, *scan.parameters()], torch.randn_like(actual)
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, inputs, cotangent), torch.autograd.grad(expected, inputs, cotangent))


def test_a_warm_start_takes_the_moments_from_the_first_batch_only():
    scan = Scan(32, ScanSettings(warm_start=True))
    cls, patches = make_tokens()
    scan(cls, patches)
    first_surprise = scan.statistics["surprise"]
    assert scan.mean[0] == pytest.approx(first_surprise)
    scan(cls, 2 * patches)
    assert scan.mean[0] == pytest.approx(0.99 * first_surprise + 0.01 * scan.statistics["surprise"])


@pytest.mark.parametrize(("variant", "parameter_count"), [(Scan, 1_785_600), (ReleasedScan, 27_175_682 - 5_319_169)])
def test_parameter_count(variant, parameter_count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in variant(768).parameters()) == parameter_count


@parametrize_variants
def test_bfloat16_keeps_the_statistics_in_float32(variant):
    cls, patches = make_tokens()
    scan = variant(32)
    with torch.autocast("cpu", dtype=torch.bfloat16):
        scan(cls.bfloat16(), patches.bfloat16()).sum().backward()
        bf16_output = scan.eval()(cls, patches)
    assert {value.dtype for value in scan.statistics.values()} == {torch.float32}
    torch.testing.assert_close(bf16_output.float(), scan(cls, patches), atol=0.05, rtol=0)


@parametrize_variants
@pytest.mark.parametrize("value", [0.0, 1.0])
def test_a_blank_image_has_finite_outputs_and_gradients(variant, value):
    blank = torch.full((2, 10, 32), value, requires_grad=True)
    output = variant(32)(blank[:, 0], blank[:, 1:])
    output.square().sum().backward()
    assert output.isfinite().all()
    assert blank.grad.isfinite().all()


@parametrize_variants
def test_training_reads_no_value_from_the_device(variant):
    cls, patches = (tensor.to("meta") for tensor in make_tokens())
    scan = variant(32).to("meta")
    with pytest.MonkeyPatch.context() as patch:  # Autocast does not support the meta device.
        patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
        assert scan(cls, patches).shape == cls.shape
        assert scan.maps(cls, patches)["slots"].shape == (3, 20, 16)


@pytest.mark.parametrize("stage", STAGES)
def test_each_stage_of_the_released_layer_can_be_disabled(stage):
    full, ablated = ReleasedScan(32).eval(), ReleasedScan(32, ReleasedScanSettings(**{stage: False})).eval()
    ablated.load_state_dict(full.state_dict())
    assert not torch.allclose(full(*make_tokens()), ablated(*make_tokens()), atol=1e-4)


def test_the_untrained_layer_is_frozen_but_passes_gradients():
    scan = ReleasedScan(32, ReleasedScanSettings(trained=False))
    cls, patches = make_tokens()
    assert not any(parameter.requires_grad for parameter in scan.parameters())
    assert torch.autograd.grad(scan(cls, patches).sum(), patches)[0].any()


def test_released_prototypes_stay_orthonormal():
    torch.manual_seed(0)
    rows = _orthonormalise_rows(7 * torch.randn(16, 64))
    torch.testing.assert_close(rows @ rows.T, torch.eye(16))
    with pytest.raises(GbdError, match=r"scan\.slots"):
        ReleasedScan(8)


def test_microbatch_size_does_not_change_values_or_gradients(monkeypatch):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(19, 16), (19, 12, 16)]]
    results = []
    for view_count in (8, 19):
        monkeypatch.setattr("gbd_bench.models.runtime.microbatch._MIN_VIEW_COUNT", view_count)
        torch.manual_seed(1)
        scan = Scan(16).double()
        output = scan(*inputs)
        results.append([output, scan.mean, *torch.autograd.grad(output.sin().sum(), [*inputs, scan.prototypes])])
    torch.testing.assert_close(*results)
