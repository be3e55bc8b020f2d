"""Access to the files that commit 1b2d6e2 wrote, and to the values that it computed from them.

Later releases must open these files. Never rewrite them or `expected.json`.
"""

import json
import lzma
import shutil
from pathlib import Path

import pytest

from gbd_bench import prepare

FIXTURE_DIRECTORY = Path(__file__).with_name("1b2d6e2")


@pytest.fixture
def release_files(home):
    """Copy the fixtures into the working directory, from which their stored relative paths resolve."""
    shutil.copytree(FIXTURE_DIRECTORY, Path.cwd(), dirs_exist_ok=True)
    for path in Path().glob("*.py.txt"):
        path.rename(path.with_suffix(""))
    for path in Path().glob("*/*.xz"):
        path.with_suffix("").write_bytes(lzma.decompress(path.read_bytes()))


@pytest.fixture
def release_split(release_files):
    """Prepare the stored images as the dataset `toy`, and return the path of the stored split."""
    prepare("toy", "images", classes="classes.csv")
    return "splits/toy/longtail.json"


@pytest.fixture
def expected():
    return json.loads((FIXTURE_DIRECTORY / "expected.json").read_text("utf-8"))
