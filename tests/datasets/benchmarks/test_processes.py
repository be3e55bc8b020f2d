"""Test `prepare` in subprocesses that are killed, run out of disk space or run concurrently."""

import subprocess
import sys
from pathlib import Path

import pytest

from gbd_bench.datasets.directory import list_prepared_datasets
from gbd_bench.datasets.download import prepare_benchmark
from gbd_bench.datasets.manifest import load_manifest
from tests.datasets.mirror import ZENODO

BASOPHIL_ADDRESS = f"{ZENODO}/files/basophil.zip/content"
PROGRAM = """
from gbd_bench.cli.app import main
from tests.datasets.benchmarks import fakes
fakes.shrink_dataset("mll23")
fakes.pin_files("mll23", fakes.make_mll23())
main(["prepare", "mll23"])
"""


@pytest.fixture
def start_prepare(mirror, mll23):
    mirror.serve_zenodo(mll23)
    processes = []

    def start_process(**options):
        command, root = [sys.executable, "-B", "-c", PROGRAM], Path(__file__).parents[3]
        processes.append(subprocess.Popen(command, cwd=root, stderr=subprocess.PIPE, text=True, **options))
        return processes[-1]

    yield start_process
    for process in processes:
        process.kill()
        process.communicate()


def assert_complete(manifest):
    assert (len(manifest.images), manifest.departures) == (54, [])
    manifest.verify(manifest.images["id"].tolist())


def test_a_killed_download_resumes_at_its_byte_offset(start_prepare, mirror, mll23, home):
    mirror.failures[BASOPHIL_ADDRESS] = ["stall"]
    process = start_prepare()
    partial_size = len(mll23["basophil.zip"]) // 2
    assert mirror.stalling.wait(60)
    while process.poll() is None:
        if any(file.stat().st_size == partial_size for file in home.glob("*/*/downloads/basophil.zip.part")):
            process.kill()
    assert_complete(prepare_benchmark("mll23"))
    assert mirror.get_ranges(BASOPHIL_ADDRESS) == [None, f"bytes={partial_size}-"]


def test_a_kill_during_extraction_does_not_repeat_the_download(start_prepare, mirror):
    process = start_prepare()
    next(line for line in process.stderr if line.startswith("Unpacking monocyte"))
    process.kill()
    assert_complete(prepare_benchmark("mll23"))
    assert mirror.get_ranges(BASOPHIL_ADDRESS) == [None]


@pytest.mark.parametrize("max_file_bytes", [500, 4000], ids=["downloading", "writing the manifest"])
def test_a_full_disk_gives_an_error_message_and_the_next_call_completes(start_prepare, max_file_bytes):
    resource = pytest.importorskip("resource")
    process = start_prepare(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes,) * 2))
    assert "Traceback" not in process.stderr.read()
    assert (process.wait(), list_prepared_datasets()) == (2, [])
    assert_complete(prepare_benchmark("mll23"))


def test_concurrent_processes_download_each_file_once(start_prepare, mirror):
    mirror.failures[ZENODO] = [(429, {"Retry-After": "1"})]  # The first holds the lock while it waits.
    assert [process.wait() for process in [start_prepare(), start_prepare()]] == [0, 0]
    assert mirror.get_ranges(BASOPHIL_ADDRESS) == [None]
    assert_complete(load_manifest("mll23"))
