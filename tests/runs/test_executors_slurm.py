"""Sweeps through SLURM: against mock commands, and under `make test-slurm` against the real one."""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gbd_bench.runs.sweeps.executors import _build_slurm_parameters

pytestmark = pytest.mark.skipif(os.name == "nt", reason="SLURM does not run on Windows")

# Like SLURM, this returns immediately and starts the array's tasks in the background.
SBATCH = """#!/bin/sh
cp "$1" submitted.sh
export SLURM_JOB_ID=7 SLURM_ARRAY_JOB_ID=7
for task in 0 1; do SLURM_ARRAY_TASK_ID=$task bash submitted.sh > "task$task.log" 2>&1 & done
echo "Submitted batch job 7"
"""
SRUN = '#!/bin/sh\nshift 5\nexec "$@"\n'
WAITING_METHOD = """
import pathlib, time
from gbd_bench.methods.simgcd import SimGCD

class Waiting(SimGCD):
    def before_epoch(self, ctx):
        with open(f"epochs{ctx.seed}", "a") as file:
            file.write(str(ctx.epoch))
        while ctx.epoch == 1 and not pathlib.Path(f"go{ctx.seed}").exists():
            time.sleep(0.1)
"""


@pytest.fixture
def mock_slurm(monkeypatch):
    def install_commands(**scripts):
        for name, script in ({"sacct": "#!/bin/sh\n", "squeue": "#!/bin/sh\nexit 1\n"} | scripts).items():
            Path(name).write_text(script)
            Path(name).chmod(0o755)
        monkeypatch.setenv("PATH", str(Path.cwd()), prepend=os.pathsep)

    return install_commands


def test_a_sweep_runs_as_an_array(toy, cli, mock_slurm):
    mock_slurm(sbatch=SBATCH, srun=SRUN)
    arguments = ["sweep", toy, "--method=constant", "--seed=0", "--seed=1", "--out=o", "--executor=slurm"]
    assert "could not be submitted" in cli(*arguments, "--slurm=setup=3", code=2).stderr
    outcome = cli(*arguments, "--slurm=partition=gpu", "--slurm=setup=touch ready", "--jobs=1", "--json")
    assert [run["seed"] for run in outcome.json["runs"]] == [0, 1] and Path("ready").exists()
    assert {"--partition=gpu", "--array=0-1%1"} <= set(Path("submitted.sh").read_text().split())


@pytest.mark.parametrize(
    ("working_directory", "output_directory"),
    [(".", "10%j%a"), (".", "100% %x%u%%"), ("50%N", "o"), (".", "back\\slash")],
)
def test_the_output_directory_is_not_read_as_a_filename_pattern(
    toy, cli, mock_slurm, monkeypatch, working_directory, output_directory
):
    mock_slurm(sbatch=SBATCH, srun=SRUN)
    Path(working_directory).mkdir(exist_ok=True)
    monkeypatch.chdir(working_directory)
    arguments = ["--method=constant", "--seed=0", "--seed=1", f"--out={output_directory}", "--executor=slurm"]
    assert [run["seed"] for run in cli("sweep", toy, *arguments, "--json").json["runs"]] == [0, 1]
    # sbatch and srun run get a pattern for stdout and one for stderr.
    words = shlex.split(Path("submitted.sh").read_text())
    patterns = [Path(word.split("=", 1)[-1]) for word in words if word.endswith(("_log.out", "_log.err"))]
    assert len(patterns) == 4
    for pattern in patterns:
        assert pattern.stem in ("%A_%a_0_log", "%A_%a_%t_log")
        assert not {"%", "\\"} & set(str(pattern.parent))
        assert pattern.parent.samefile(Path(output_directory, "jobs"))


def test_a_cancelled_job_is_not_submitted_again(toy, cli, mock_slurm):
    sbatch = "#!/bin/sh\necho once >> calls\necho Submitted batch job 8\n"
    mock_slurm(sbatch=sbatch, srun=SRUN, squeue="#!/bin/sh\necho 8 CANCELLED\n")
    assert "was cancelled" in cli("sweep", toy, "--method=constant", "--out=o", "--executor=slurm", code=2).stderr
    assert Path("calls").read_text() == "once\n"


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [
        (90, 90),
        ("90:30", 91),
        ("12:00:00", 720),
        ("48:00:00", 2880),
        ("2-3", 3060),
        ("1-0:30", 1470),
        ("1-01:01:00", 1501),
    ],
)
def test_every_time_limit_format_is_converted_to_minutes(limit, minutes):
    assert _build_slurm_parameters({"time": limit})["time"] == minutes


@pytest.mark.parametrize("overrides", [{"gres": "gpu:a100:1"}, {"gpus_per_node": 0}, {"gpus-per-node": "none"}])
def test_the_gpu_request_can_be_removed(overrides):
    assert (
        "gpus_per_node" not in _build_slurm_parameters(overrides) and _build_slurm_parameters({})["gpus_per_node"] == 1
    )


@pytest.mark.slurm
@pytest.mark.skipif("GBD_SLURM" not in os.environ, reason="Run `make test-slurm`")
def test_on_a_real_slurm_a_pre_empted_job_resumes_and_a_cancelled_one_does_not(toy, tiny_backbone):
    def wait_until(condition):
        deadline = time.monotonic() + 300
        while not condition():
            assert process.poll() is None and time.monotonic() < deadline, process.kill() or process.communicate()
            time.sleep(0.2)

    def read_epochs(seed):
        return Path(f"epochs{seed}").exists() and Path(f"epochs{seed}").read_text()

    def list_job_ids():
        return subprocess.check_output(["squeue", "-hr", "--states=all", "--format=%i"], text=True).split()

    Path("waiting.py").write_text(WAITING_METHOD)
    flags = ["--method=waiting.py:Waiting", "--epochs=2", "--seed=0", "--seed=1", f"--backbone={tiny_backbone}"]
    slurm = ["--executor=slurm", "--slurm=time=12:00:00", "--slurm=gpus_per_node=0", "--slurm=cpus_per_task=1"]
    command = [sys.executable, "-m", "gbd_bench", "sweep", toy, *flags, *slurm, "--out=o", "--json"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    wait_until(lambda: read_epochs(0) == read_epochs(1) == "01")
    first, second = sorted(list_job_ids())
    subprocess.run(["scancel", "--signal=USR2", first], check=True)  # The warning that precedes pre-emption.
    subprocess.run(["scancel", second], check=True)
    wait_until(lambda: read_epochs(0) == "011")
    Path("go0").touch()
    outcome = json.loads(process.communicate(timeout=120)[0])
    assert [run["seed"] for run in outcome["runs"]] == [0] and process.returncode == 1
    assert "was cancelled" in outcome["failures"]["o/toy/longtail/waiting.Waiting/seed1"]
    assert sorted(list_job_ids()) == [first, second] and read_epochs(1) == "01"
