"""Test that the Makefile uses the required Python version, and installs only each target's dependencies."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.conftest import skip_unavailable

ROOT = Path(__file__).parents[1]
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()


def run_make(*arguments):
    """Run make in the working directory, on a copy of the files that it reads."""
    if shutil.which("make") is None:
        skip_unavailable("make")
    for name in ("Makefile", ".python-version", "pyproject.toml", "package-lock.json"):
        shutil.copy(ROOT / name, name)
    return subprocess.run(["make", "--no-print-directory", *arguments], capture_output=True, text=True)


@pytest.mark.parametrize("interpreter", ["python-not-installed", "echo 3.15; :"])
def test_a_missing_or_wrong_python_is_a_one_line_error(interpreter):
    process = run_make("demo", f"PYTHON={interpreter}")
    assert process.returncode == 2 and not Path(".venv").exists()
    assert f"Python {PYTHON_VERSION} is required" in process.stderr and process.stderr.count("\n") == 1


def test_the_demo_installs_no_development_tools():
    demo, test = (run_make("--dry-run", f"PYTHON={sys.executable}", name).stdout for name in ("demo", "test"))
    assert re.findall(r"pip install.*", demo) == ["pip install --quiet --editable ."] and "npm" not in demo
    assert ".[dev]" in test and "npm ci" in test


def test_torch_is_installed_first_from_torch_index():
    commands = run_make("--dry-run", f"PYTHON={sys.executable}", "demo", "TORCH_INDEX=file:///cpu").stdout
    assert re.findall(r"pip install --quiet (.*)", commands) == [
        "--index-url file:///cpu torch torchvision",
        "--editable .",
    ]


def test_the_package_and_the_workflows_follow_the_python_version_file():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f">={PYTHON_VERSION}"
    for workflow in (ROOT / ".github/workflows").iterdir():
        assert re.findall(r"python-version\S*: (.*)", workflow.read_text()) == [".python-version"]
