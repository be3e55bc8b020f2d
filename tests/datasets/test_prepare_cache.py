"""Test that a repeated `prepare` hits the cache only if none of its inputs and outputs has changed."""

import subprocess
import sys
from pathlib import Path

import pytest

from gbd_bench.datasets.manifest import load_manifest
from tests.images.fixtures import CLASS_TABLE, make_image, write_class_directories, write_images

COMMAND = ("prepare", "lab", "--from", "cells", "--classes", "classes.csv", "--json")
CACHE_HIT_MESSAGE = "Nothing has changed"

CHANGES = {
    "a new image": lambda _: write_images(Path("cells"), ["band/new.png"]),
    "a deleted image": lambda _: Path("cells/band/0.png").unlink(),
    "other pixels": lambda _: make_image("other").save("cells/band/0.png"),
    "another class": lambda _: Path("cells/band/0.png").rename("cells/blast/moved.png"),
    "another table": lambda _: Path("classes.csv").write_text(CLASS_TABLE.replace("young,0", "young,1")),
    "a deleted manifest": lambda directory: (directory / "manifest.parquet").unlink(),
    "a corrupt manifest": lambda directory: (directory / "manifest.parquet").write_bytes(b"PAR1"),
    "a corrupt cache": lambda directory: (directory / ".memo.json").write_bytes(b"[\xff"),
}


@pytest.fixture
def first_result(cli):
    write_class_directories(Path("cells"))
    Path("classes.csv").write_text(CLASS_TABLE)
    return cli(*COMMAND)


def test_a_cache_hit_gives_the_same_summary_and_imports_no_heavy_library(first_result):
    command = [sys.executable, "-X", "importtime", "-m", "gbd_bench", *COMMAND]
    repeated = subprocess.run(command, capture_output=True, text=True, check=True)
    assert repeated.stdout == first_result.stdout
    imported = {line.rpartition("|")[2].strip() for line in repeated.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"pandas", "pyarrow", "numpy", "PIL", "requests"}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_invalidates_the_cache(cli, first_result, home, change):
    assert CACHE_HIT_MESSAGE in cli(*COMMAND).stderr
    CHANGES[change](home / "datasets/lab")
    assert CACHE_HIT_MESSAGE not in cli(*COMMAND).stderr
    cli("prepare", "fresh", *COMMAND[2:])
    repeated, fresh = (load_manifest(name).images.set_index("key").sort_index() for name in ("lab", "fresh"))
    assert repeated.drop(columns="id").equals(fresh.drop(columns="id"))


def test_different_options_miss_the_cache(cli, first_result):
    cli(*COMMAND[:4])
    assert load_manifest("lab").classes[0].normal is None
    Path("cells/band/empty.png").touch()
    cli(*COMMAND, "--skip-unreadable")
    assert "empty.png" in cli(*COMMAND, code=2).stderr
