"""Test device selection, with mocked GPUs and with the CPU in place of MPS."""

import pytest
import torch

from gbd_bench import GbdError, run
from gbd_bench.models.runtime.device import Hardware, _warn_once, choose_hardware

CUDA_13_TARGETS = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"
P100, V100, T4, A100 = (6, 0), (7, 0), (7, 5), (8, 0)


@pytest.fixture
def mock_gpus(monkeypatch):
    def install_mocks(*capabilities, targets=CUDA_13_TARGETS, hip=None):
        monkeypatch.setattr(torch.version, "hip", hip)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "get_arch_list", targets.split)
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"Model {index}")

    _warn_once.cache_clear()
    return install_mocks


@pytest.mark.parametrize(
    ("targets", "capability", "is_supported"),
    [
        (CUDA_13_TARGETS, P100, False),
        (CUDA_13_TARGETS, V100, False),
        (CUDA_13_TARGETS, T4, True),
        (CUDA_13_TARGETS, (12, 1), True),
        (CUDA_13_TARGETS, (11, 0), False),
        ("sm_50 sm_60 sm_70", (6, 1), True),
        ("sm_86", (8, 9), True),
        ("sm_86", (8, 0), False),
        ("sm_86", (9, 0), False),
        ("sm_86 compute_86", (12, 0), True),
        ("compute_86", (8, 0), False),
        ("sm_90a", (9, 0), True),
        ("sm_100a", (10, 3), False),
        ("compute_90a", (10, 0), False),
        ("sm_100f", (10, 3), True),
        ("compute_100f", (12, 0), False),
        ("sm_101", (11, 0), True),
        ("", V100, True),
    ],
)
def test_auto_selects_a_gpu_only_if_torch_has_kernels_for_it(mock_gpus, targets, capability, is_supported):
    mock_gpus(capability, targets=targets)
    assert choose_hardware().is_cuda == is_supported


def test_a_rocm_build_is_not_checked_against_compute_capabilities(mock_gpus):
    mock_gpus((9, 4), targets="gfx90a gfx942", hip="7.0")
    assert choose_hardware() == Hardware(torch.device("cuda:0"), "bf16")


@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:1"])
@pytest.mark.parametrize(("capability", "precision"), [(A100, "bf16"), (T4, "fp32")])
def test_the_supported_gpu_is_selected_with_its_default_precision(mock_gpus, device, capability, precision):
    mock_gpus(V100, capability)
    assert choose_hardware(device) == Hardware(torch.device("cuda:1"), precision)


def test_auto_falls_back_to_the_cpu_and_logs_the_installation_hint_once(mock_gpus, caplog):
    mock_gpus(V100)
    assert choose_hardware("cpu").device.type == "cpu" and not caplog.text
    assert choose_hardware() == choose_hardware() == Hardware(torch.device("cpu"), "fp32")
    message = caplog.text
    assert message.count("Using the CPU") == 1
    assert "cuda:0 (Model 0) has compute capability 7.0" in message and "whl/cu126" in message


@pytest.mark.parametrize(
    ("device", "capabilities", "hint"),
    [
        ("cuda", [P100], "whl/cu126"),
        ("cuda:1", [A100, V100], "cuda:1 .*whl/cu126"),
        ("cuda", [(13, 0)], "supports sm_130"),
        ("cuda", [(3, 7)], "No current build"),
        ("cuda", [], "no device 'cuda'"),
        ("cuda:1", [A100], "no device 'cuda:1'"),
    ],
)
def test_an_explicit_unusable_device_is_an_error(mock_gpus, device, capabilities, hint):
    mock_gpus(*capabilities)
    with pytest.raises(GbdError, match=hint):
        choose_hardware(device)


def test_mps_is_an_error_where_it_is_unavailable(monkeypatch):
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(GbdError, match="no device 'mps'"):
        choose_hardware("mps")


def test_mps_runs_the_frozen_blocks_only_on_request(monkeypatch, toy, tiny_backbone):
    options = {"backbone": tiny_backbone, "epochs": 1, "settings": {"batch_size": 8}}
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert choose_hardware("mps").frozen_device.type == "mps"
    assert choose_hardware().frozen_device.type == "cpu"
    assert not choose_hardware("cpu").uses_mps and not choose_hardware("auto", "bf16").uses_mps
    with pytest.raises(GbdError, match="fp32"):
        choose_hardware("mps", "bf16")
    monkeypatch.setattr(Hardware, "frozen_device", torch.device("cpu"))
    on_mps, on_cpu = (run(toy, "simgcd", out=name, device=name, **options) for name in ("mps", "cpu"))
    assert (on_mps.device, on_mps.metrics) == ("mps", on_cpu.metrics)
