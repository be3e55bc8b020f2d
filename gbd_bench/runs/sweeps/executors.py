"""Distribute a sweep over local GPUs or a SLURM cluster with submitit."""

import hashlib
import math
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import submitit
from submitit.core.utils import FailedJobError, UncompletedJobError

from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger
from gbd_bench.core.paths import get_data_directory
from gbd_bench.runs.run import RunGroup
from gbd_bench.runs.sweeps.sweep import Outcomes, run_groups

_MAX_JOB_ATTEMPTS = 3
_LOCAL_TIMEOUT_MINUTES = 30 * 24 * 60  # Effectively unlimited.
_MAX_POLL_INTERVAL_SECONDS = 30.0  # The scheduler is shared, so it is polled sparingly.
_RESULT_TIMEOUT_SECONDS = 30.0  # On a shared file system, a job's result may appear after the job has ended.
_SLURM_DEFAULTS = {"time": 24 * 60, "gpus_per_node": 1, "cpus_per_task": 8, "job_name": "gbd-bench"}
_ALTERNATIVE_PARAMETERS = {"gpus_per_node": ("gres", "gpus_per_task", "num_gpus"), "cpus_per_task": ("cpus_per_gpu",)}
_TERMINAL_STATES = {
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"
}  # fmt: skip


class _SweepJob(submitit.helpers.Checkpointable):
    """On pre-emption submitit requeues the same call, and its runs resume from their checkpoints."""

    def __call__(self, groups: list[RunGroup]) -> Outcomes:
        return run_groups(groups)


@dataclass(frozen=True)
class Executor:
    """The `execute` argument of `sweep` that runs jobs in other processes.

    Attributes:
        logs: The directory of the jobs' output. With SLURM it must be on a shared file system.
        jobs: The maximum number of concurrent jobs. The default is one per GPU locally, and no limit with SLURM.
        slurm: Parameters of submitit's `SlurmExecutor`, such as `partition`, `time` or `mem`.
    """

    executor: Literal["local", "slurm"]
    logs: Path
    jobs: int | None = None
    slurm: dict[str, Any] = field(default_factory=dict)

    def __call__(self, groups: list[RunGroup]) -> Outcomes:
        # Runs with the same split and seed share their batches, so they stay in one job.
        seed_groups = [
            replace(group, runs={path: options for path, options in group.runs.items() if options.seed == seed})
            for group in groups
            for seed in sorted({options.seed for options in group.runs.values()})
        ]
        gpus = _list_gpu_assignments(groups) if self.executor == "local" else []
        job_count = len(seed_groups) if self.executor == "slurm" else self.jobs or len(gpus) or 1
        pending = {slot: seed_groups[slot::job_count] for slot in range(min(job_count, len(seed_groups)))}
        outcomes: Outcomes = {}
        for _ in range(_MAX_JOB_ATTEMPTS):
            if not pending:
                break
            jobs = dict(zip(pending, self._submit_jobs(pending, gpus), strict=True))
            logger.info(f"Submitted {len(jobs)} job(s); their logs are in {self.logs}.")
            try:
                for slot, state in _wait_for_jobs(jobs):
                    job, is_cancelled = jobs[slot], state.startswith("CANCELLED")
                    if (job_outcomes := _read_outcomes(job, state)) is None:
                        cause = "was cancelled" if is_cancelled else "died"
                        logger.warning(message := f"Job {job.job_id} {cause}; see {self.logs / job.paths.stderr.name}.")
                    outcomes |= job_outcomes or {path: message for group in pending[slot] for path in group.runs}
                    if job_outcomes or is_cancelled:
                        del pending[slot]
            except KeyboardInterrupt:
                for job in jobs.values():
                    job.cancel(check=False)
                raise
        return outcomes

    def _submit_jobs(self, pending: dict[int, list[RunGroup]], gpus: list[str]) -> list[submitit.Job[Outcomes]]:
        log_alias = _create_log_alias(self.logs)
        if self.executor == "local":
            executors = {slot: _create_local_executor(log_alias, gpus, slot) for slot in pending}
            return [executors[slot].submit(_SweepJob(), groups) for slot, groups in pending.items()]
        parameters = _build_slurm_parameters({"array_parallelism": self.jobs or len(pending)} | self.slurm)
        try:
            executor = submitit.SlurmExecutor(log_alias, max_num_timeout=100)
            executor.update_parameters(**parameters)
            return executor.map_array(_SweepJob(), list(pending.values()))
        except (RuntimeError, ValueError, TypeError, FailedJobError) as error:
            raise GbdError(f"The jobs could not be submitted to SLURM: {error}") from None


def _create_local_executor(log_directory: Path, gpus: list[str], slot: int) -> submitit.LocalExecutor:
    # submitit's `visible_gpus` accepts only integers, and its `setup` inserts a shell that does not forward
    # signals. `env` accepts any GPU name, and sets it before the job imports anything.
    prefix = ["env", f"{_get_visibility_variable()}={gpus[slot % len(gpus)]}"] if gpus else []
    executor = submitit.LocalExecutor(log_directory, python=shlex.join([*prefix, sys.executable]))
    executor.update_parameters(timeout_min=_LOCAL_TIMEOUT_MINUTES)
    return executor


def _build_slurm_parameters(overrides: dict[str, Any]) -> dict[str, Any]:
    """Merge `overrides` into the defaults. A default resource is removed by an alternative parameter, 0 or `none`."""
    overrides = {name.replace("-", "_"): value for name, value in overrides.items()}
    parameters = _SLURM_DEFAULTS | overrides
    parameters["time"] = _parse_time_limit(parameters["time"])
    for name, alternatives in _ALTERNATIVE_PARAMETERS.items():
        is_replaced = name not in overrides and not overrides.keys().isdisjoint(alternatives)
        if is_replaced or str(parameters[name]).lower() in ("0", "", "none"):
            del parameters[name]
    for name in ("setup", "teardown", "srun_args"):  # submitit expects lists.
        if isinstance(parameters.get(name), str):
            parameters[name] = [parameters[name]]
    return parameters


def _parse_time_limit(limit: object) -> int:
    """Convert any of sbatch's time formats to minutes, which submitit needs as a number at pre-emption."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(limit))):
        raise GbdError(f"--slurm time={limit} is not a time limit. Give minutes, HH:MM:SS or DAYS-HH:MM:SS.")
    fields = list(map(int, match[2].split(":")))
    if not match[1] and len(fields) < 3:  # MM or MM:SS. After DAYS-, the first field is always hours.
        fields.insert(0, 0)
    hours, minutes, seconds = [*fields, 0, 0][:3]
    return 60 * (24 * int(match[1] or 0) + hours) + minutes + math.ceil(seconds / 60)


def _wait_for_jobs(jobs: dict[int, submitit.Job[Outcomes]]) -> Iterator[tuple[int, str]]:
    """Yield each job's slot and final state when it ends.

    `squeue` is queried first. submitit uses `sacct`, so it waits forever on a cluster without accounting, and it
    treats a suspended job as ended.
    """
    running, queued_slots = dict(jobs), set[int]()
    start_time = time.monotonic()
    while running:
        states = _query_job_states() if isinstance(next(iter(jobs.values())), submitit.SlurmJob) else None
        for slot, job in list(running.items()):
            if states and job.job_id in states:
                queued_slots.add(slot)
                state = states[job.job_id]
                has_ended = job.paths.result_pickle.exists() or state in _TERMINAL_STATES
            else:
                has_ended = job.done() or (states is not None and slot in queued_slots)
                state = job.state
            if has_ended:
                del running[slot]
                yield slot, state
        time.sleep(min(_MAX_POLL_INTERVAL_SECONDS, 0.5 + (time.monotonic() - start_time) / 20) if running else 0)


def _query_job_states() -> dict[str, str] | None:
    """Return the states of the user's current and recently ended jobs, or None if `squeue` fails."""
    command = ["squeue", "--me", "--noheader", "--array", "--states=all", "--format=%i %T"]
    try:
        words = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    except OSError, subprocess.CalledProcessError:
        return None
    return dict(zip(words[::2], words[1::2], strict=False))


def _read_outcomes(job: submitit.Job[Outcomes], state: str) -> Outcomes | None:
    """Return the result of an ended job, or None if it has none."""
    deadline = time.monotonic() + _RESULT_TIMEOUT_SECONDS
    while state == "COMPLETED" and not job.paths.result_pickle.exists() and time.monotonic() < deadline:
        time.sleep(1)
    try:
        return job.result() if job.paths.result_pickle.exists() else None
    except FailedJobError, UncompletedJobError:
        return None


def _get_visibility_variable() -> str:
    """Return the name of the environment variable that selects GPUs. On ROCm, HIP's takes precedence."""
    import torch

    uses_hip = torch.version.hip and "HIP_VISIBLE_DEVICES" in os.environ
    return "HIP_VISIBLE_DEVICES" if uses_hip else "CUDA_VISIBLE_DEVICES"


def _list_gpu_assignments(groups: list[RunGroup]) -> list[str]:
    """Return the values of the visibility variable that local jobs get in turn: indices, UUIDs, MIG names."""
    import torch

    from gbd_bench.models.runtime.device import find_unsupported_gpus

    if not (gpu_count := torch.cuda.device_count()):
        return []
    visible = os.environ.get(_get_visibility_variable(), ",".join(map(str, range(gpu_count))))
    if any(options.device.startswith("cuda:") for group in groups for options in group.runs.values()):
        return [visible]  # The index in `--device cuda:N` must select the same GPU in the job.
    names = [name.strip() for name in visible.split(",") if name.strip()]
    # A process may enumerate only one of several MIG instances. Other uncounted names are invalid.
    if not all(name.startswith("MIG-") for name in names):
        names = names[:gpu_count]
    unsupported = find_unsupported_gpus()
    # If no GPU is supported, the jobs report which build of torch to install.
    return [name for index, name in enumerate(names) if index not in unsupported] or names


def _has_pattern_characters(path: Path) -> bool:
    return any("%" in part or "\\" in part for part in path.parts[1:])


def _create_log_alias(log_directory: Path) -> Path:
    """Return a path to `log_directory` that neither submitit nor SLURM reads as a filename pattern.

    submitit substitutes `%j`, `%t`, `%A` and `%a` anywhere in the path, and has no escape syntax. sbatch and
    srun substitute further `%` symbols, or none at all if the path contains a backslash. Such a path is
    replaced by a symbolic link, which is not removed because queued jobs may outlive this process.
    """
    log_directory = log_directory.absolute()
    if not _has_pattern_characters(log_directory):
        return log_directory
    log_directory.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(bytes(log_directory)).hexdigest()[:16]
    ancestor = next(parent for parent in log_directory.parents if not _has_pattern_characters(parent))
    for link in (get_data_directory() / "jobs" / digest, ancestor / f".gbd-bench-jobs-{digest}"):
        if _has_pattern_characters(link):
            continue
        with suppress(OSError):  # The data directory may be read-only.
            link.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(log_directory, target_is_directory=True)
            if link.samefile(log_directory):
                return link
    raise GbdError(
        f"The log directory {log_directory} contains '%' or a backslash, which submitit and SLURM read as a "
        f"filename pattern, and no link to it could be created in {get_data_directory()} or {ancestor}. "
        "Give an --out without these characters."
    )
