"""Runs with corrupt, full or read-only storage."""

import errno
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from gbd_bench import GbdError, run
from gbd_bench.features.cache.directory import list_caches
from gbd_bench.training.checkpoint import Checkpoint, read_checkpoint, write_checkpoint


def test_a_cache_with_corrupt_metadata_can_be_listed_and_cleared(run_cli, cli):
    run_cli("--method kmeans")
    (cache,) = list_caches()
    (cache.path / "about.json").write_bytes(b"\xff{")
    assert cache.name in cli("cache", "list").stdout
    assert cli("cache", "clear", "--json").json["cleared"] == [cache.name] and not cache.path.exists()


def test_a_full_disk_raises_os_error_and_preserves_the_previous_checkpoint():
    resource = pytest.importorskip("resource")
    write_checkpoint(Path("o"), Checkpoint("first", [], {}))
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError) as error:
            write_checkpoint(Path("o"), Checkpoint("second", [], {"weight": torch.zeros(1000)}))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert error.value.errno == errno.EFBIG and read_checkpoint(Path("o")).identity == "first"


def test_non_finite_weights_are_an_error(toy, tiny_backbone):
    weights = load_file(tiny_backbone)
    weights["norm.bias"][0] = torch.nan
    save_file(weights, "broken.safetensors", {"num_heads": "2"})
    with pytest.raises(GbdError, match="not finite"):
        run(toy, "kmeans", out="o", backbone="broken.safetensors")


READ_ONLY_SCRIPT = """
import os, sys
from gbd_bench import run, report

def deny_writes(event, arguments):
    is_write = arguments[2] & (os.O_WRONLY | os.O_RDWR) if event == "open" else event == "os.mkdir"
    if is_write and str(arguments[0]).startswith(os.environ["GBD_HOME"]):
        raise OSError(30, "Read-only file system", arguments[0])

sys.addaudithook(deny_writes)
for method, options in %r.items():
    run(sys.argv[1], method, out=method, backbone=sys.argv[2], seed=1, **options)
report("scout")
"""


def test_a_data_directory_with_warm_caches_may_be_read_only(toy, tiny_backbone):
    runs = {"scout": {}, "simgcd": {"epochs": 1, "views": 2}, "gcd": {"epochs": 2}}
    for method, options in runs.items():
        run(toy, method, out=f"warm/{method}", backbone=tiny_backbone, **options)
    process = subprocess.run(
        [sys.executable, "-c", READ_ONLY_SCRIPT % runs, toy, tiny_backbone], capture_output=True, text=True
    )
    expected_warning = "Warning: tiny.safetensors does not state how to normalise images"
    assert process.returncode == 0 and "Warning" not in process.stderr.replace(expected_warning, ""), process.stderr


@pytest.mark.parametrize("step", ["copytree", "rmtree"])
def test_an_interrupted_cache_move_leaves_no_orphaned_files(step, toy, tiny_backbone, cli, home, monkeypatch):
    run(toy, "simgcd", out="o", backbone=tiny_backbone, epochs=1)

    original = getattr(shutil, step)

    def interrupt(*arguments, **options):
        if step == "copytree":
            original(*arguments, **options)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(shutil, step, interrupt)
        cli("cache", "move", "disk", code=130)
    assert list(Path("disk").rglob("data")) and list(home.glob("cache/*/data"))
    cli("cache", "clear")
    assert not [*Path("disk").rglob("data"), *home.glob("cache/*/data")]
