"""Train and predict a list of runs on one task, sharing their common work."""

import gc
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import batched
from pathlib import Path

import torch

from gbd_bench.clustering.class_count import estimate_class_count
from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger
from gbd_bench.core.memory import measure_trimmed_memory
from gbd_bench.core.task import Task
from gbd_bench.features.trunk import Trunk
from gbd_bench.features.views import OnlineViews, ViewBank, ViewSource
from gbd_bench.methods.base import Problem
from gbd_bench.models.runtime.cost_meter import CostMeter, monitor_host_memory
from gbd_bench.training.checks import explain_error, require_stateless
from gbd_bench.training.compilation import should_compile
from gbd_bench.training.context import create_final_context
from gbd_bench.training.finish import TrainingResult, finish_job
from gbd_bench.training.learner import Job, Learner
from gbd_bench.training.randomness import seed_global_generators
from gbd_bench.training.resolved_run import ResolvedRun
from gbd_bench.training.stream import ErrorHandler, Stream, create_sampler

_MAX_RUNS_PER_STREAM = 12  # A stream holds all its runs in memory.
_MIN_STEPS_TO_COMPILE = 1500  # Fewer steps do not amortise the 30 seconds of compilation.

type ViewFactory = Callable[[], tuple[Trunk, ViewSource]]


def _raise_error(job: Job, error: Exception) -> None:
    raise error


def train_jobs(
    task: Task, jobs: Sequence[Job], on_error: ErrorHandler = _raise_error, test_task: Task | None = None
) -> Iterator[TrainingResult]:
    """Train or resume each job and yield its result. A job that fails is passed to `on_error`.

    The images of `test_task` are read only after a job's `predict`, to assign them to its clusters.
    """
    for view_group in _group_jobs(jobs, _get_view_key):
        get_views = cache(partial(create_view_source, task, [job.resolved_run for job in view_group]))
        for group in _split_into_streams(view_group):
            run = group[0].resolved_run
            errors: dict[Job, Exception] = {}
            try:
                with run.open_session(), monitor_host_memory():
                    if run.is_trainable:
                        results = _train_stream(task, test_task, group, get_views, errors.__setitem__)
                    else:
                        results = [_predict_frozen(task, test_task, *group)]
            except Exception as shared_error:  # Shared work failed, such as building a cache.
                results, errors = [], dict.fromkeys(group, shared_error) | errors
            for result in results:
                log_warnings(result.job.run_directory, result.collapse_warnings, result.warnings)
                yield result
            for job, error in errors.items():
                on_error(job, explain_error(error, job.resolved_run.plugins))


def log_warnings(run_directory: Path, collapse_warnings: list[str], warnings: list[str]) -> None:
    if collapse_warnings:
        logger.warning(f"{run_directory}: {' '.join(collapse_warnings)} Do not rely on this result.")
    for warning in warnings:
        logger.warning(f"{run_directory}: {warning}")


def require_startable(task: Task, job: Job) -> None:
    """Raise if the model of `job` cannot be built for `task`. This reads no image and writes no file."""
    run = job.resolved_run
    try:
        with run.open_session():
            problem = _build_problem(task, run, allow_estimate=False)
            if run.is_trainable:
                Learner(job, problem)
            else:
                run.build_method(problem)
    except Exception as error:
        raise explain_error(error, run.plugins)  # noqa: B904


def create_view_source(task: Task, runs: Sequence[ResolvedRun]) -> tuple[Trunk, ViewSource]:
    """Create the trunk and the view source for `runs`, which must have equal view keys."""
    block_index = min(run.first_trainable_block for run in runs)
    run = runs[0]
    trunk = Trunk(run.backbone, run.hardware, _should_compile_run(run, task) and not run.views)
    if run.views:
        return trunk, ViewBank(task, trunk, block_index, run.views)
    augmentation = None
    if "augment" in run.components and not run.has_prompt:
        seed_global_generators(run.hardware.device, "augmentation")
        augmentation = run.build_module("augment").to(run.hardware.device)
        require_stateless(augmentation, run.components["augment"].name)
    return trunk, OnlineViews(task, trunk, block_index, augmentation)


def create_learner(task: Task, job: Job, memory_pool: tuple[int, int] | None = None) -> Learner:
    """Build the model of `job`, and restore its checkpoint if there is one."""
    run = job.resolved_run
    inference_meter = CostMeter(run.hardware.device, is_incremental=True)
    with inference_meter.measure():
        problem = _build_problem(task, run)
    learner = Learner(job, problem, inference_meter)
    learner.load_checkpoint()
    if learner.epoch:
        logger.info(f"{job.run_directory}: {learner.epoch} of {run.epochs} epochs are already done.")
    # Otherwise only the class token is computed, by a few small kernels that compiling does not speed up.
    runs_full_blocks = "layer" in run.components or len(learner.encoder.blocks) > 1
    learner.enable_acceleration(_should_compile_run(run, task) and (runs_full_blocks or bool(run.compile)), memory_pool)
    return learner


def create_stream(
    task: Task, jobs: Sequence[Job], get_views: ViewFactory, on_error: ErrorHandler = _raise_error
) -> Stream | None:
    """Return the stream of `jobs`, which share a sampler, or None if none can start. Caches are built last."""
    memory_pool = torch.cuda.graph_pool_handle() if jobs[0].resolved_run.hardware.is_cuda else None
    learners = []
    for job in jobs:
        try:
            learners.append(create_learner(task, job, memory_pool))
        except Exception as error:
            on_error(job, error)
    return Stream(task, *get_views(), learners, on_error) if learners else None


def _train_stream(
    task: Task, test_task: Task | None, jobs: Sequence[Job], get_views: ViewFactory, on_error: ErrorHandler
) -> list[TrainingResult]:
    stream = create_stream(task, jobs, get_views, on_error)
    if stream is None:
        return []
    is_cuda = jobs[0].resolved_run.hardware.is_cuda
    baseline_bytes = 0 if is_cuda else _measure_host_baseline(stream)
    stream.train_all_epochs()
    state_bytes = {learner: learner.count_state_bytes() for learner in stream.learners}
    results = []
    for learner in list(stream.learners):
        with stream.isolate_failure(learner):
            ctx = stream.create_context(learner, learner.epoch - 1)
            result = finish_job(learner.job, learner.eval().method, ctx, learner.inference_meter, learner, test_task)
            other_bytes = sum(state_bytes.values()) - state_bytes[learner]
            training_bytes = stream.get_peak_memory(learner) - baseline_bytes - other_bytes
            # The inference meter counts every model on a GPU, and none on the host.
            inference_bytes = result.peak_memory_bytes + (-other_bytes if is_cuda else state_bytes[learner])
            peak_bytes = max(training_bytes, inference_bytes, state_bytes[learner])
            results.append(replace(result, peak_memory_bytes=peak_bytes))
    return results


def _measure_host_baseline(stream: Stream) -> int:
    """Return the resident bytes before the first epoch, excluding the models of `stream`."""
    gc.collect()  # Otherwise an earlier run's reference cycles could be freed during this one.
    return measure_trimmed_memory() - sum(learner.count_state_bytes() for learner in stream.learners)


def _predict_frozen(task: Task, test_task: Task | None, job: Job) -> TrainingResult:
    run = job.resolved_run
    meter = CostMeter(run.hardware.device, is_incremental=True)
    with meter.measure():
        problem = _build_problem(task, run)
    return finish_job(job, run.build_method(problem).eval(), create_final_context(task, run), meter, None, test_task)


def _build_problem(task: Task, run: ResolvedRun, allow_estimate: bool = True) -> Problem:
    class_count = run.clusters or task.class_count
    is_specified = isinstance(class_count, int)
    if not isinstance(class_count, int):
        class_count = task.known_class_count
        if allow_estimate and not run.method_class.estimates_classes:
            ctx = create_final_context(task, run)
            class_count = estimate_class_count(ctx.embed(), ctx.labels, ctx.generator("estimate"))
            logger.info(f"Estimated {class_count} classes from the frozen features.")
    elif not task.known_class_count <= class_count <= len(task):
        limits = f"the {task.known_class_count} known classes and the {len(task):,} images"
        raise GbdError(f"--clusters {class_count} must lie between {limits}.")
    hierarchy = task.hierarchy if run.method_class.extra_supervision else None
    return Problem(run.backbone.width, task.known_class_count, class_count, run.epochs, hierarchy, is_specified)


def _should_compile_run(run: ResolvedRun, task: Task) -> bool:
    is_long = run.epochs * create_sampler(run).count_steps(len(task)) >= _MIN_STEPS_TO_COMPILE
    return should_compile(run.compile, run.hardware.is_cuda and is_long, run.hardware.device)


def _get_view_key(run: ResolvedRun) -> Hashable:
    """Return a key that is equal for runs that can share a view source."""
    if not run.is_trainable:
        return id(run)
    augmentation_key = run.components["augment"].key if "augment" in run.components else None
    bank_key = run.views and (run.views, run.first_trainable_block)
    return run.backbone.digest, run.hardware, run.compile, bank_key, augmentation_key


def _group_jobs(jobs: Iterable[Job], get_key: Callable[[ResolvedRun], Hashable]) -> list[list[Job]]:
    groups: dict[Hashable, list[Job]] = {}
    for job in jobs:
        groups.setdefault(get_key(job.resolved_run), []).append(job)
    return list(groups.values())


def _split_into_streams(jobs: list[Job]) -> Iterator[Sequence[Job]]:
    for sampler_group in _group_jobs(jobs, lambda run: create_sampler(run) if run.is_trainable else None):
        yield from batched(sampler_group, _MAX_RUNS_PER_STREAM, strict=False)
