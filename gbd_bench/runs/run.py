"""Execute runs: give each method a task without hidden labels, then score its predictions."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from gbd_bench.clustering.assignment import find_known_clusters
from gbd_bench.core.atomic import write_file
from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger
from gbd_bench.core.memory import measure_process_memory, measure_trimmed_memory
from gbd_bench.core.task import Task
from gbd_bench.datasets.manifest import compute_content_digest
from gbd_bench.runs.directory import EMBEDDINGS_FILE, EPOCHS_DIRECTORY, open_run, write_predictions, write_result
from gbd_bench.runs.options import RunOptions, parse_run_options
from gbd_bench.runs.plugins.source_copy import write_source_copy
from gbd_bench.runs.resolve import (
    attach_features,
    build_run_spec,
    get_display_names,
    require_unseen_test_images,
    resolve_components,
    resolve_run,
)
from gbd_bench.runs.result import PREDICTIONS_FILE, RESULT_FILE, Result
from gbd_bench.runs.spec import RunSpec, SplitRecord
from gbd_bench.splits.catalogue import load_split
from gbd_bench.splits.masking import build_task, build_task_without_images, build_test_task, create_task
from gbd_bench.splits.split import Split
from gbd_bench.splits.suite import is_frozen

if TYPE_CHECKING:  # Modules that need torch are imported lazily, because a method that reads no image does not need it.
    from gbd_bench.methods.base import Prediction
    from gbd_bench.methods.constant import Constant
    from gbd_bench.training.finish import TrainingResult
    from gbd_bench.training.learner import Job

type Selection = Literal["none", "validation"]
type Tasks = tuple[Task, Task | None]  # The training task, and the test task if the split has a test part.


@dataclass(frozen=True)
class RunGroup:
    """The runs on one split, by run directory. They share caches, and batches if their seeds are equal."""

    split: Split
    runs: dict[Path, RunOptions]
    overwrite: bool = False
    selection: Selection = "none"
    grid_directories: frozenset[Path] = frozenset()  # The runs that record `selection` as `grid`.


class _PendingRun(NamedTuple):
    job: Job
    spec: RunSpec
    task: Task
    test_task: Task | None


def run(
    split: str | Path | Split, method: str | type = "scout", *, out: str | Path, overwrite: bool = False, **options: Any
) -> Result:
    """Run one method and write `predictions.csv` and `result.json` to the directory `out`.

    A run that has already finished there is not repeated, and one that was interrupted resumes.

    Args:
        split: A split, its file, or a name such as `gastrovision/longtail`.
        method: A name, `FILE.py:Class`, or a subclass of `Method`.
        overwrite: Replace a different run in `out`, instead of raising.
        options: The fields of `RunOptions`, such as `backbone`, `epochs`, `views`, `seed` and `settings`.
    """
    runs = {Path(out): parse_run_options(method=method, **options)}
    ((_, outcome),) = run_many(RunGroup(load_split(split), runs, overwrite))
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def run_many(group: RunGroup) -> Iterator[tuple[Path, Result | Exception]]:
    """Execute the runs of `group`, and yield each run directory with its result or the error that stopped it."""
    load_tasks = cache(partial(_load_tasks, group.split))
    pending_runs = []
    with ExitStack() as locks:
        for run_directory in group.runs:
            try:
                outcome = _start_run(group, run_directory, load_tasks, locks)
            except (GbdError, OSError) as error:
                yield run_directory, error
                continue
            if isinstance(outcome, Result):
                yield run_directory, outcome
            else:
                pending_runs.append(outcome)
        if pending_runs:
            yield from _train_runs(group.split, pending_runs)


def _load_tasks(split: Split, features: str | None) -> Tasks:
    task, ids = build_task(split)
    task = attach_features(task, split, features, ids)
    if not split.test_ids:
        return task, None
    test_task, test_ids = build_test_task(split)
    return task, attach_features(test_task, split, features, test_ids)


def _start_run(
    group: RunGroup, run_directory: Path, load_tasks: Callable[[str | None], Tasks], locks: ExitStack
) -> Result | _PendingRun:
    """Resolve a run and add its directory to `locks`. Return its result if it is finished or reads no image."""
    split, options = group.split, group.runs[run_directory]
    components = resolve_components(options)  # Reports invalid options before any download.
    require_unseen_test_images(split, options.start_from)
    method_class = components["method"].cls
    task, test_task = (
        load_tasks(options.features) if method_class.reads_images else (build_task_without_images(split), None)
    )
    resolved_run = resolve_run(options, components) if method_class.reads_images else None
    spec = build_run_spec(options, components, task, resolved_run)
    selection = "grid" if run_directory in group.grid_directories else group.selection
    spec = spec.model_copy(update={"split": _build_split_record(split, task), "selection": selection})
    job = None
    if resolved_run:
        from gbd_bench.training.learner import Job
        from gbd_bench.training.loop import log_warnings, require_startable

        job = Job(resolved_run, run_directory, spec.compute_digest(), partial(_write_snapshot, split, run_directory))
        if group.overwrite:  # A run that cannot start must not delete the one that it would replace.
            require_startable(task, job)
    result = locks.enter_context(open_run(run_directory, split, spec, options, group.overwrite))
    write_source_copy(run_directory, components)
    if result:
        logger.info(f"{run_directory} is already finished.")
        if selection == "grid" and result.selection == "none":  # The grid gained points after this run finished.
            result = result.model_copy(update={"selection": selection})
            write_file(run_directory / RESULT_FILE, result.model_dump_json(indent=2))
        if job:
            log_warnings(run_directory, result.collapse, result.warnings)
        return result
    if job:
        return _PendingRun(job, spec, task, test_task)
    return _run_without_images(run_directory, split, spec, method_class(), task)


def _run_without_images(run_directory: Path, split: Split, spec: RunSpec, method: Constant, task: Task) -> Result:
    def predict_columns(task: Task) -> dict[str, Any]:
        return {"prediction": method.predict(task), "novelty": method.score_novelty(task)}

    baseline_bytes = measure_trimmed_memory()
    start_time = time.perf_counter()
    columns = predict_columns(task)
    seconds = time.perf_counter() - start_time
    peak_bytes = max(measure_process_memory() - baseline_bytes, 0)
    test_columns = predict_columns(create_task(split, ids=split.test_ids)) if split.test_ids else None
    write_predictions(run_directory / PREDICTIONS_FILE, split, columns, test_columns)
    costs = {"training_seconds": 0.0, "inference_seconds": seconds, "peak_memory_bytes": peak_bytes}
    return write_result(run_directory, split, spec, seconds=seconds, **costs)


def _train_runs(split: Split, runs: Sequence[_PendingRun]) -> Iterator[tuple[Path, Result | Exception]]:
    from gbd_bench.training.loop import train_jobs

    _, _, task, test_task = runs[0]  # A group has at most one feature table, so its runs have the same tasks.
    specs = {run.job: run.spec for run in runs}
    errors: dict[Job, Exception] = {}
    for training in train_jobs(task, list(specs), errors.__setitem__, test_task):
        try:
            yield training.job.run_directory, _finish_run(split, task, specs[training.job], training)
        except (GbdError, OSError) as error:
            errors[training.job] = error
    yield from ((job.run_directory, error) for job, error in errors.items())


def _finish_run(split: Split, task: Task, spec: RunSpec, training: TrainingResult) -> Result:
    from safetensors.torch import save

    run_directory, resolved_run, prediction = training.job.run_directory, training.job.resolved_run, training.prediction
    test_columns = _convert_to_columns(training.test_prediction) if training.test_prediction else None
    write_predictions(run_directory / PREDICTIONS_FILE, split, _convert_to_columns(prediction), test_columns)
    if resolved_run.save_embeddings and prediction.embedding is not None:
        tensors = {"embeddings": prediction.embedding.float().contiguous()}
        write_file(run_directory / EMBEDDINGS_FILE, save(tensors, {"format": "1", "ids": " ".join(split.ids)}))
    result_fields = {
        "device": resolved_run.hardware.name,
        "clusters": training.class_count,
        "parameters": training.parameter_count,
        "seconds": training.training_seconds + training.inference_seconds,
        "training_seconds": training.training_seconds,
        "inference_seconds": training.inference_seconds,
        "peak_memory_bytes": training.peak_memory_bytes,
        "warnings": training.warnings,
        "display_names": get_display_names(resolved_run.components),
        "collapse": training.collapse_warnings,
        "known_clusters": find_known_clusters(prediction.clusters.numpy(), task.labels),
    }
    return write_result(run_directory, split, spec, **result_fields)


def _build_split_record(split: Split, task: Task) -> SplitRecord:
    content = compute_content_digest(zip(split.ids, task.content_hashes, strict=True)) if task.content_hashes else None
    fields = split.model_dump(include={"dataset", "setting", "parameters", "fingerprint"})
    return SplitRecord(**fields, identity=split.identity, frozen=is_frozen(split), content=content)


def _write_snapshot(split: Split, run_directory: Path, epoch_count: int, prediction: Prediction) -> None:
    path = run_directory / EPOCHS_DIRECTORY / f"{epoch_count:04}.csv"
    write_predictions(path, split, _convert_to_columns(prediction))


def _convert_to_columns(prediction: Prediction) -> dict[str, Any]:
    from gbd_bench.training.inference import round_column

    columns = {name: round_column(name, values) for name, values in prediction.columns.items()}
    return {"prediction": prediction.clusters.numpy(), **columns}
