"""Run the documentation's `bash` blocks verbatim. `console` blocks need a network, a cluster or real data."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gbd_bench.cli.app import COMMANDS
from gbd_bench.runs.spec import SMALL_BACKBONE
from tests.conftest import skip_unavailable

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def run_bash(script, directory):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "GBD_HOME": str(directory / "home")}
    process = subprocess.run(["bash", "-ec", script], cwd=directory, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, tiny_backbone):
    """Return a directory in which a small demo has run with the tiny backbone."""
    directory = tmp_path_factory.mktemp("docs")
    shutil.copytree(ROOT / "examples", directory / "examples")
    run_bash(f"gbd-bench demo --out gbd-demo --size 48 --backbone {tiny_backbone}", directory)
    return directory


@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page, "bash")], ids=lambda page: page.name)
def test_the_commands_of_a_page_run(page, workspace, tiny_backbone):
    script = "\n".join(find_code_blocks(page, "bash")).replace(SMALL_BACKBONE, str(tiny_backbone))
    if "pdflatex" in script and shutil.which("pdflatex") is None:
        skip_unavailable("pdflatex")
    run_bash(re.sub(r"^gbd-bench demo.*$", "", script, flags=re.M), workspace)
    shutil.rmtree(workspace / "runs", ignore_errors=True)


def test_the_flags_in_console_blocks_exist(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    lines = [
        line
        for page in PAGES
        for block in find_code_blocks(page, "console")
        for line in block.replace("\\\n", "").split("\n")
    ]
    calls = [call.split() for line in lines for call in re.findall(r"gbd-bench ([a-z][^&|#]*)", line)]
    assert len(calls) > 10
    for words in calls:
        assert words[0] in COMMANDS
        usage = cli(*words[: 2 if words[0] in ("leaderboard", "cache") else 1], "--help").stdout
        assert not [word for word in words if word.startswith("--") and word.split("=")[0] not in usage]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_and_anchors_exist(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


def test_help_imports_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "gbd_bench", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in process.stdout for name in COMMANDS) and " torch" not in process.stderr
