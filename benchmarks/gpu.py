"""Run every GPU test and measurement within eight minutes: `python -m benchmarks.gpu [--out gpu-figures.jsonl]`.

The weights are random, so it needs no network. Each measurement is appended to the file immediately, and a stage that
exceeds the timeout is terminated and reported. Other options are passed to `benchmarks.training`.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from benchmarks.training import DEFAULT_CASES, record_measurement

MAX_TEST_TIME_FRACTION = 0.3  # A slow test must not use up the time of the measurements.


def run_stage(arguments: list[str], timeout_seconds: float, temporary_directory: str) -> str:
    """Run `python -m` with `arguments` in the repository root, and return its status."""
    command, environment = [sys.executable, "-m", *arguments], os.environ | {"TMPDIR": temporary_directory}
    try:
        process = subprocess.run(command, timeout=timeout_seconds, cwd=Path(__file__).parents[1], env=environment)
    except subprocess.TimeoutExpired:
        return "timed out"
    return "failed" if process.returncode else "passed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", dest="output_path", type=Path, default="gpu-figures.jsonl")
    parser.add_argument("--device", default="cuda", help="`cpu` smoke-tests this command, without the GPU tests")
    parser.add_argument("--seconds", type=float, default=460, help="The total timeout")
    arguments, training_arguments = parser.parse_known_args()
    if arguments.device != "cpu" and not torch.cuda.is_available():
        parser.error(f"--device {arguments.device} needs a GPU. To run on a CPU, see docs/performance.md.")
    deadline = time.monotonic() + arguments.seconds
    output_path = arguments.output_path.resolve()

    stages = []
    if arguments.device != "cpu":
        stages.append(("GPU tests", ["pytest", "-q", "-m", "gpu", "--numprocesses", "4"], MAX_TEST_TIME_FRACTION))
    training = ["benchmarks.training", *DEFAULT_CASES["cuda"], "--device", arguments.device, "--save", str(output_path)]
    stages.append(("Figures", [*training, "--bf16", "--images", "4096", "--epochs", "10", *training_arguments], 1.0))
    statuses = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        for name, command, time_fraction in stages:
            statuses.append(run_stage(command, time_fraction * (deadline - time.monotonic()), directory))
            record_measurement(output_path, f"{name}: {statuses[-1]}")
    sys.exit(any(status != "passed" for status in statuses))


if __name__ == "__main__":
    main()
