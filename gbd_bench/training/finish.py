"""Finish a run after its last epoch: predict the training images, assign the test images, and report the cost."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import torch

from gbd_bench.core.task import Task
from gbd_bench.methods.base import Method, Prediction
from gbd_bench.models.runtime.cost_meter import CostMeter
from gbd_bench.training.checks import validate_prediction
from gbd_bench.training.collapse import detect_cluster_collapse, detect_feature_collapse
from gbd_bench.training.context import FrozenContext, TrainingContext, create_final_context
from gbd_bench.training.inference import Centres, add_novelty, assign_images, fit_centres
from gbd_bench.training.learner import Job, Learner, write_log
from gbd_bench.training.randomness import seed_global_generators

_MAX_INDEPENDENCE_CHECK_IMAGES = 32


@dataclass(frozen=True)
class TrainingResult:
    """A finished run. `runs.result.Result` defines the costs and the warnings."""

    job: Job
    prediction: Prediction
    test_prediction: Prediction | None
    class_count: int
    parameter_count: int
    training_seconds: float
    inference_seconds: float
    peak_memory_bytes: int
    collapse_warnings: list[str]
    warnings: list[str]


@torch.no_grad()
def finish_job(
    job: Job, method: Method, ctx: FrozenContext, meter: CostMeter, learner: Learner | None, test_task: Task | None
) -> TrainingResult:
    """Predict with `method`, which `learner` trained unless it is None. `meter` accumulates the inference cost."""
    run, problem, labels = job.resolved_run, method.problem, ctx.labels.clone()
    seed_global_generators(run.hardware.device, ctx.seed, "predict", ctx.epoch)
    with meter.measure():
        prediction = validate_prediction(method.predict(ctx), len(labels))
        ctx.labels.copy_(labels)  # A plug-in may have written its pseudo-labels into them.
        get_centres = cache(partial(fit_centres, method, ctx, prediction.clusters))
        prediction = add_novelty(prediction, method, ctx, get_centres)
    if run.save_embeddings and prediction.embedding is None:
        prediction = replace(prediction, embedding=method.embed(ctx).cpu())
    method.save(job.run_directory)

    collapse_warnings, warnings = [], []
    if isinstance(ctx, TrainingContext):
        collapse_warnings += detect_feature_collapse(ctx.embed(), problem.classes)
    class_count = problem.classes
    if not (problem.classes_given or learner):
        class_count = max(class_count, len(prediction.clusters.unique()))
    if method.discovers_classes:
        collapse_warnings += detect_cluster_collapse(prediction.clusters, labels, problem)
        if not problem.classes_given and class_count <= problem.known_classes:
            warnings.append(
                f"The estimated class count, {class_count}, equals the number of known classes, so there is no novel "
                "cluster and nothing was discovered. If you expect novel classes, give --clusters N."
            )

    test_prediction = None
    assign = partial(_assign_test_images, job, method, learner, get_centres)
    if test_task:
        test_prediction = assign(test_task)
    logged_values = method.scalar_log.pop_means()
    if test_task and test_prediction and run.plugins and not _is_independent(assign, test_task, test_prediction):
        warnings.append(
            "A subset of the test images gets other clusters alone than among all of them, so the test scores are "
            "not inductive. Make `assign`, `embed` and any layer process each image independently of the others."
        )
    log = learner.log if learner else []
    if logged_values:
        write_log(job.run_directory, [*log[:-1], (log[-1] if log else {"epoch": 0}) | logged_values])
    return TrainingResult(
        job=job,
        prediction=prediction,
        test_prediction=test_prediction,
        class_count=class_count,
        parameter_count=sum(value.numel() for value in learner.trainable_parameters.values()) if learner else 0,
        training_seconds=sum((entry["seconds"] for entry in log), 0.0),
        inference_seconds=meter.pop_seconds(),
        peak_memory_bytes=meter.peak_memory_bytes,
        collapse_warnings=collapse_warnings,
        warnings=warnings,
    )


def _assign_test_images(
    job: Job, method: Method, learner: Learner | None, get_centres: Callable[[], Centres], test_task: Task
) -> Prediction:
    run = job.resolved_run
    ctx = create_final_context(test_task, run, learner)
    seed_global_generators(run.hardware.device, run.seed, "assign")
    return add_novelty(assign_images(method, ctx, get_centres), method, ctx, get_centres)


def _is_independent(assign: Callable[[Task], Prediction], test_task: Task, expected: Prediction) -> bool:
    """Return whether `assign` reproduces the clusters of `expected` on two subsets of `test_task`.

    The first rows have about the same statistics as all rows, so the second subset is from the largest cluster.
    """
    row_count = min(len(test_task) // 2, _MAX_INDEPENDENCE_CHECK_IMAGES)
    if not row_count:
        return True
    cluster_rows = (expected.clusters == expected.clusters.mode().values).nonzero().flatten().tolist()
    for rows in (list(range(row_count)), cluster_rows[:row_count]):
        try:
            actual = assign(test_task.select_rows(rows))
        except Exception:  # The hooks accepted the whole batch, so they depend on it, as k-means does on its size.
            return False
        if not actual.clusters.equal(expected.clusters[rows]):
            return False
    return True
