"""Estimate the training time of a discovery run before it starts."""

import numpy as np

from gbd_bench.core.logging import logger
from gbd_bench.core.progress import format_duration
from gbd_bench.discovery.collection import Collection
from gbd_bench.discovery.validation.cross_validation import MAX_TRIAL_ROWS
from gbd_bench.labels.status import Status
from gbd_bench.training.costs import measure_costs
from gbd_bench.training.resolved_run import ResolvedRun


def log_training_time(collection: Collection, resolved_run: ResolvedRun, validate: bool) -> None:
    """Log the time for the cached views and for training, including the two trials that `validate` adds."""
    if not resolved_run.is_trainable:
        return
    row_count = int((~collection.has_status(Status.REJECTED)).sum())
    if validate and collection.has_status(Status.LABELLED).any():
        row_count += 2 * min(row_count, MAX_TRIAL_ROWS)
    task = collection.build_task(np.arange(len(collection)), collection.labels, len(collection.class_names) + 2)
    cache_seconds, view_seconds, training_seconds = measure_costs(resolved_run, task).estimate_seconds(resolved_run)
    duration = format_duration(len(collection) * cache_seconds + row_count * (view_seconds + training_seconds))
    logger.info(f"Estimated time for {resolved_run.components['method'].name}: {duration}, less what is cached.")
