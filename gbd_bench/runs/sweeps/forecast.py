"""Estimate the time and disk space that a sweep needs."""

from collections import defaultdict
from collections.abc import Collection, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gbd_bench.core.errors import GbdError
from gbd_bench.core.task import Task
from gbd_bench.features.rotations import get_rotation_count
from gbd_bench.features.transforms import compute_resize_length
from gbd_bench.runs.directory import read_run_manifest
from gbd_bench.runs.resolve import build_run_spec, require_unseen_test_images, resolve_components, resolve_run
from gbd_bench.runs.result import RESULT_FILE
from gbd_bench.runs.run import RunGroup
from gbd_bench.runs.spec import RunSpec
from gbd_bench.splits.masking import create_task
from gbd_bench.splits.split import Split
from gbd_bench.training.checks import explain_error
from gbd_bench.training.costs import RunCosts, measure_costs
from gbd_bench.training.randomness import preserve_random_state
from gbd_bench.training.resolved_run import ResolvedRun
from gbd_bench.training.stream import create_sampler


@dataclass(frozen=True)
class Forecast:
    """One run's costs, under the keys of `--dry-run --json`. Shared work counts towards the first run that needs it."""

    folder: Path
    finished: bool
    seconds: float = 0.0
    bytes: int = 0


class _SharedCost(NamedTuple):
    """The cost of each of `units`: the image ids in a cache, or the epochs of a stream of batches."""

    units: Collection[Hashable]
    seconds: float
    byte_count: int = 0


def forecast_runs(groups: list[RunGroup]) -> list[Forecast]:
    """Estimate each run's costs with empty caches and uncompiled code. The datasets need not be prepared."""
    costs_by_options: dict[str, RunCosts] = {}
    counted_units: dict[Hashable, set[Hashable]] = defaultdict(set)
    forecasts = []
    for group in groups:
        task = create_task(group.split)
        for run_directory, options in group.runs.items():
            components = resolve_components(options)
            require_unseen_test_images(group.split, options.start_from)
            run = resolve_run(options, components) if components["method"].cls.reads_images else None
            is_finished = _is_finished(run_directory, group, build_run_spec(options, components, task, run))
            if is_finished or run is None or options.features:
                forecasts.append(Forecast(run_directory, is_finished))
                continue
            if (options_key := options.model_dump_json(exclude={"seed"})) not in costs_by_options:
                costs_by_options[options_key] = _measure_run(run, task)
            costs = costs_by_options[options_key]
            seconds, byte_count = len(task) * costs.estimate_seconds(run)[2], costs.checkpoint_bytes
            for key, cost in _list_shared_costs(run, costs, group.split).items():
                new_units = set(cost.units) - counted_units[key]
                counted_units[key] |= new_units
                seconds += len(new_units) * cost.seconds
                byte_count += len(new_units) * cost.byte_count
            forecasts.append(Forecast(run_directory, False, seconds, byte_count))
    return forecasts


def _measure_run(run: ResolvedRun, task: Task) -> RunCosts:
    try:
        with preserve_random_state():
            return measure_costs(run, task)
    except Exception as error:
        raise explain_error(error, run.plugins)  # noqa: B904


def _is_finished(run_directory: Path, group: RunGroup, spec: RunSpec) -> bool:
    """Return whether `run_directory` holds the result of `spec`. Only a real run compares the images."""
    try:
        previous_spec = read_run_manifest(run_directory).spec
    except GbdError:
        return False
    if previous_spec is None or not (run_directory / RESULT_FILE).is_file():
        return False
    previous = previous_spec.get_identity_fields()
    current = spec.get_identity_fields() | {"split": group.split.identity}
    ignored_names = {"task", "settings"} if group.selection == "validation" else {"task"}
    return all(previous[name] == current[name] for name in current.keys() - ignored_names)


def _list_shared_costs(run: ResolvedRun, costs: RunCosts, split: Split) -> dict[Hashable, _SharedCost]:
    """Return the work that `run` shares with other runs, by key. A cache is keyed by image, whatever the split."""
    ids, image_size = split.ids, run.backbone.image_size
    encoder = (split.dataset, run.backbone.digest, image_size, run.hardware.precision)
    if not run.is_trainable:
        rotations = range(get_rotation_count(run.components["method"].settings))
        cost = _SharedCost(ids + split.test_ids, costs.trunk_seconds)
        return {("features", encoder, rotation): cost for rotation in rotations}
    has_trunk = run.first_trainable_block > 0
    cost = _SharedCost(ids, costs.trunk_seconds, costs.token_bytes if has_trunk else 0)
    view_ids = ["centre", *range(run.views or 0)]
    items: dict[Hashable, _SharedCost] = {("tokens", encoder, run.first_trainable_block, id_): cost for id_ in view_ids}
    if not run.views:
        image_bytes = 4 * compute_resize_length(image_size) ** 2  # RGB at 4:3.
        items["images", split.dataset, image_size] = _SharedCost(ids, 0.0, image_bytes)
        epoch_seconds = len(ids) * costs.estimate_seconds(run)[1] / run.epochs
        stream_key = ("stream", encoder, split.name, create_sampler(run), has_trunk)
        items[stream_key] = _SharedCost(range(run.epochs), epoch_seconds)
    return items
