"""Fixtures shared by all tests."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from gbd_bench.cli.app import main
from gbd_bench.io.remote import http_client
from tests.datasets.mirror import Mirror

SHARED = Path(__file__).resolve().parents[2] / "shared"
GOLDEN = Path(__file__).with_name("golden")  # Inputs and outputs of the authors' code.


def skip_unavailable(requirement):
    """Skip the test because `requirement` is unavailable. Fail in CI, where every test must run."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{requirement} is not available")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Give each test a separate data directory (`GBD_HOME`) and working directory. Return the data directory."""
    directory = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("GBD_HOME", str(directory))
    monkeypatch.setenv("GBD_MIRROR", "offline://")  # No test may reach a real dataset host.
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))
    return directory


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        skip_unavailable("The reference directory ../shared")
    return SHARED


@dataclass
class CliResult:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


@pytest.fixture
def cli(capsys):
    """Return a function that runs the program in this process and checks its exit `code`.

    For example, `cli("evaluate", path, "--json").json`.
    """

    def run_cli(*arguments, code=0):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        result = CliResult(exit_info.value.code or 0, *capsys.readouterr())
        assert result.code == code, result.stderr
        return result

    return run_cli


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """Return a weights file for `--backbone`: a random ViT with 3 blocks of width 32, 2 registers and 16 patches."""
    import torch
    from safetensors.torch import save_file
    from timm.models.vision_transformer import VisionTransformer

    torch.manual_seed(0)
    vit = VisionTransformer(
        patch_size=56, embed_dim=32, depth=3, num_heads=2, num_classes=0, reg_tokens=2, init_values=0.5,
        no_embed_class=True,
    )  # fmt: skip
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_file(vit.state_dict(), path, metadata={"num_heads": "2"})
    return path


@pytest.fixture(scope="module")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if executable is None:
        skip_unavailable("Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture
def page(browser):
    """Yield a new page. A script error or a network request fails the test."""
    context = browser.new_context()
    page = context.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    context.route("http*://**", lambda route: (errors.append(route.request.url), route.abort()))
    yield page
    context.close()
    assert not errors


@pytest.fixture
def toy(tmp_path, home):
    """Return the split file of a prepared dataset of 36 images: two known and two novel classes."""
    from tests.toy import prepare_toy_split

    return prepare_toy_split(tmp_path / "toy")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Run the test on the CPU, and again on a GPU where there is one."""
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("No CUDA device")
    return request.param


@pytest.fixture
def mirror(monkeypatch):
    """Redirect every download to a server on loopback, and shorten the delays between retries."""
    server = Mirror()
    monkeypatch.setenv("GBD_MIRROR", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(http_client, "BACKOFF_FACTOR", 0.001)
    monkeypatch.setattr(http_client, "RATE_LIMIT_DELAY_SECONDS", 0.001)
    yield server
    server.close()
