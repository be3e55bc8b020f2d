"""The local executor, with real submitit jobs and a mocked GPU count."""

import os
from pathlib import Path

import pytest
import torch

from gbd_bench import GbdError, load_split
from gbd_bench.models.runtime import device as hardware
from gbd_bench.runs.options import RunOptions
from gbd_bench.runs.run import RunGroup
from gbd_bench.runs.sweeps.executors import Executor

pytestmark = pytest.mark.skipif(os.name == "nt", reason="submitit requires POSIX signals")

UUIDS = ["GPU-8932f937-d72c-4106-c12f-20bd9faed9f6", "GPU-0b1c2d3e"]
MIG_NAMES = ["MIG-41b3359c-e721-56e5-8009-12e5797ed514", "MIG-GPU-8932f937-d72c-4106-c12f-20bd9faed9f6/1/0"]
# Python imports this module at start-up, so it records the environment before any library can read it.
SITECUSTOMIZE = """
import os, pathlib, sys

if "submitit.core._submit" in sys.orig_argv:
    path = pathlib.Path("environments", os.environ["SUBMITIT_LOCAL_JOB_ID"])
    path.write_text(os.environ[os.environ["RECORDED_VARIABLE"]])
"""


@pytest.fixture
def run_jobs(toy, cli, monkeypatch):
    """Run a sweep over two seeds, and return the sorted values of `variable` in the job processes."""

    def run_sweep(gpu_count, visible, *arguments, variable="CUDA_VISIBLE_DEVICES"):
        Path("environments").mkdir()
        Path("sitecustomize.py").write_text(SITECUSTOMIZE)
        monkeypatch.setenv("PYTHONPATH", str(Path.cwd()), prepend=os.pathsep)
        monkeypatch.setenv("RECORDED_VARIABLE", variable)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
        # On a machine with a GPU, the capability of the mocked devices cannot be queried.
        if torch.cuda.is_available():
            monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (9, 0))
        monkeypatch.delenv(variable, raising=False)
        if visible is not None:
            monkeypatch.setenv(variable, visible)
        outcome = cli("sweep", toy, "--method=constant", "--seed=0", "--seed=1", "--out=o", "--json", *arguments)
        assert [run["seed"] for run in outcome.json["runs"]] == [0, 1]
        return sorted(path.read_text() for path in Path("environments").iterdir())

    return run_sweep


@pytest.mark.parametrize(
    ("gpu_count", "visible", "argument", "expected"),
    [
        pytest.param(2, None, "--executor=local", ["0", "1"], id="unrestricted"),
        pytest.param(2, "5, 3", "--executor=local", ["3", "5"], id="indices"),
        pytest.param(1, "2,-1,0", "--executor=local", ["2"], id="invalid-index"),
        pytest.param(2, ",".join(UUIDS), "--executor=local", UUIDS, id="uuids"),
        pytest.param(1, ",".join(MIG_NAMES), "--executor=local", MIG_NAMES, id="mig"),
        pytest.param(1, None, "--jobs=2", ["0", "0"], id="shared-gpu"),
        pytest.param(0, None, "--jobs=2", ["", ""], id="no-gpu"),
    ],
)
def test_each_job_sees_its_gpu(run_jobs, gpu_count, visible, argument, expected):
    assert run_jobs(gpu_count, visible, argument) == sorted(expected)


def test_an_explicit_device_index_selects_the_same_gpu_in_the_job(run_jobs):
    assert run_jobs(2, "5,3", "--executor=local", "--device=cuda:1") == ["5,3"]


def test_an_unsupported_gpu_gets_no_job(run_jobs, monkeypatch):
    monkeypatch.setattr(hardware, "find_unsupported_gpus", lambda: [0])
    assert run_jobs(2, "5,3", "--executor=local") == ["3"]


def test_rocm_jobs_are_restricted_through_the_hip_variable(run_jobs, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert run_jobs(2, "4,6", "--executor=local", variable="HIP_VISIBLE_DEVICES") == ["4", "6"]


@pytest.mark.parametrize("home_state", ["writable", "percent", "unwritable"])
def test_percent_signs_in_the_output_directory_are_literal(toy, cli, home, monkeypatch, home_state):
    if home_state == "percent":
        monkeypatch.setenv("GBD_HOME", str(home.rename(home.with_name(f"{home.name}%j"))))
    elif home_state == "unwritable":
        (home / "jobs").touch()  # Unlike a permission bit, this also stops root.
    output_directory = Path("runs/10%a %j%t%A")
    for seed in (0, 1):  # The second sweep reuses the link.
        arguments = ["--method=constant", f"--seed={seed}", f"--out={output_directory}", "--jobs=1", "--json"]
        assert [run["seed"] for run in cli("sweep", toy, *arguments).json["runs"]] == [seed]
    assert len(list(output_directory.glob("jobs/*_log.err"))) == 2
    assert list(Path("runs").glob("[!.]*")) == [output_directory]
    assert len(list(Path("runs").glob(".gbd-bench-jobs-*"))) == (0 if home_state == "writable" else 1)


def test_a_percent_sign_is_an_error_where_links_cannot_be_created(toy, monkeypatch):
    def refuse_link(*arguments, **keywords):
        raise PermissionError

    monkeypatch.setattr(Path, "symlink_to", refuse_link)
    group = RunGroup(load_split(toy), {Path("10%j/run"): RunOptions(method="constant")})
    with pytest.raises(GbdError, match="Give an --out without"):
        Executor("local", Path("10%j/jobs"))([group])
