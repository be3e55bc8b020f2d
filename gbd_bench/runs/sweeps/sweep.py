"""Execute a sweep: many runs in one call."""

import traceback
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import chain, product
from pathlib import Path
from typing import Any

import pandas as pd

from gbd_bench.core.errors import GbdError, format_error
from gbd_bench.core.logging import logger
from gbd_bench.runs.result import Result
from gbd_bench.runs.results_table import build_results_frame
from gbd_bench.runs.run import RunGroup, run_many
from gbd_bench.runs.sweeps.grid import redraw_splits
from gbd_bench.runs.sweeps.plan import Plan, Variant, parse_plan
from gbd_bench.splits.catalogue import load_split, validation_split
from gbd_bench.splits.split import Split

_ENCODER_OPTIONS = ("backbone", "image_size", "features", "precision")

type Outcomes = dict[Path, Result | str]  # A result or an error message, by run directory.
type SplitSources = Iterable[str | Path | Split] | str | None


@dataclass
class Sweep:
    """The results of a sweep and the error messages of its failed runs, both by run directory."""

    results: dict[Path, Result] = field(default_factory=dict)
    failures: dict[Path, str] = field(default_factory=dict)

    def to_frame(self) -> pd.DataFrame:
        """Return one row per result, with the columns of `results`."""
        return build_results_frame(self.results)


def run_groups(groups: Iterable[RunGroup]) -> Outcomes:
    """Execute `groups` in this process. A failed run does not stop the others."""
    outcomes: Outcomes = {}
    for group in groups:
        for run_directory, outcome in run_many(group):
            if isinstance(outcome, Result):
                logger.info(f"{run_directory}: All {outcome.metrics['all']:.1f}")
                outcomes[run_directory] = outcome
            else:
                is_expected = isinstance(outcome, GbdError | OSError)
                message = format_error(outcome) if is_expected else "".join(traceback.format_exception(outcome))
                outcomes[run_directory] = message
    return outcomes


def sweep(
    splits: SplitSources = None,
    *,
    out: str | Path,
    overwrite: bool = False,
    execute: Callable[[list[RunGroup]], Outcomes] = run_groups,
    **options: Any,
) -> Sweep:
    """Run every combination, each in `out/<dataset>/<setting>/<method>/seed<N>`. Finished runs are skipped.

    Args:
        execute: Executes the runs: by default in this process, or else an `Executor`.
        options: `suite`, `preset`, and the fields of `Axes` (such as `methods`, `seeds`, `grid`) and `RunOptions`.
    """
    plan, loaded_splits = _load_plan(splits, options)
    trials = [_build_trial_groups(split, plan, Path(out), overwrite) for split in loaded_splits]
    trial_outcomes = execute(list(chain(*trials))) if any(trials) else {}
    is_selecting = plan.axes.select == "validation"
    groups = []
    for split, split_trials in zip(loaded_splits, trials, strict=True):
        variants = _select_best_points(plan.variants, split_trials, trial_outcomes) if is_selecting else plan.variants
        groups += _build_groups(split, plan._replace(variants=list(variants)), Path(out), overwrite)
    outcomes = sorted(execute(groups).items())
    results = {path: outcome for path, outcome in outcomes if isinstance(outcome, Result)}
    failures = {path: outcome for path, outcome in [*trial_outcomes.items(), *outcomes] if isinstance(outcome, str)}
    return Sweep(results, failures)


def plan_run_groups(splits: SplitSources = None, *, out: str | Path, **options: Any) -> list[RunGroup]:
    """Return the runs that `sweep` would execute, assuming that validation selects each first grid point."""
    plan, loaded_splits = _load_plan(splits, options)
    trials = [group for split in loaded_splits for group in _build_trial_groups(split, plan, Path(out), False)]
    if plan.axes.select == "validation":
        plan = plan._replace(variants=[variant.select_point(next(iter(variant.points))) for variant in plan.variants])
    return trials + [group for split in loaded_splits for group in _build_groups(split, plan, Path(out), False)]


def _load_plan(splits: SplitSources, options: dict[str, Any]) -> tuple[Plan, list[Split]]:
    plan = parse_plan(**(options | {"splits": splits} if splits else options))
    splits_by_name: dict[str, Split] = {}
    for source in plan.axes.splits:
        for split in redraw_splits(load_split(source), plan.grid.split_parameters):
            if not splits_by_name.setdefault(split.name, split).is_same_split(split):
                raise GbdError(f"Two different splits are called {split.name}. Sweep them into separate directories.")
    return plan, list(splits_by_name.values())


def _build_groups(split: Split, plan: Plan, directory: Path, overwrite: bool) -> list[RunGroup]:
    """Return the runs on `split` in one group per encoder of the grid, since a group shares its task and its caches."""
    encoder_axes = [name for name in _ENCODER_OPTIONS if name in plan.grid.options]
    groups: dict[tuple[object, ...], RunGroup] = {}
    for variant in plan.variants:
        for (name, options), seed in product(variant.points.items(), plan.axes.seeds):
            path = directory / split.name / name / f"seed{seed}"
            if not path.resolve().is_relative_to(directory.resolve()):
                raise GbdError(f"The split's name {split.name!r} would put {path} outside {directory}.")
            encoder = tuple(getattr(options, axis) for axis in encoder_axes)
            group = groups.setdefault(encoder, RunGroup(split, {}, overwrite, plan.axes.select))
            group.runs[path] = options.model_copy(update={"seed": seed})
    grid_names = {name for variant in plan.variants for name in _find_competing_points(variant)}
    return [
        replace(group, grid_directories=frozenset(path for path in group.runs if path.parent.name in grid_names))
        for group in groups.values()
    ]


def _find_competing_points(variant: Variant) -> list[str]:
    """Return the grid points that share their encoder with another. Different encoders are never ranked together."""
    encoders = {name: (point.backbone, point.image_size, point.features) for name, point in variant.points.items()}
    point_counts = Counter(encoders.values())
    return [name for name, encoder in encoders.items() if point_counts[encoder] > 1]


def _build_trial_groups(split: Split, plan: Plan, directory: Path, overwrite: bool) -> list[RunGroup]:
    """For `--select validation`, return one run per grid point on a task made of the labelled images of `split`."""
    if plan.axes.select != "validation":
        return []
    axes = plan.axes.model_copy(update={"seeds": plan.axes.seeds[:1], "select": "none"})
    variants = [variant for variant in plan.variants if len(variant.points) > 1]
    return _build_groups(validation_split(split), Plan(axes, variants, plan.grid), directory / "validation", overwrite)


def _select_best_points(variants: list[Variant], trials: list[RunGroup], outcomes: Outcomes) -> Iterator[Variant]:
    """Reduce each variant to the grid point with the best All score in `trials`. Omit it if every point failed."""
    paths = [path for trial in trials for path in trial.runs]
    scores = {path.parent.name: run.metrics["all"] for path in paths if isinstance(run := outcomes[path], Result)}
    for variant in variants:
        if len(variant.points) == 1:
            yield variant
        elif scored_names := [name for name in variant.points if name in scores]:
            best_name = max(scored_names, key=scores.__getitem__)
            logger.info(f"Validation chose {best_name} (All {scores[best_name]:.1f}).")
            yield variant.select_point(best_name)
