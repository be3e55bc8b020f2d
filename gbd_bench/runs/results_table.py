"""Tabulate finished runs as a DataFrame."""

from pathlib import Path
from typing import Any

import pandas as pd

from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger
from gbd_bench.runs.options import RunOptions
from gbd_bench.runs.parameters import (
    count_distinct_values,
    get_run_options,
    get_settings,
    get_split_parameters,
    list_overridden_names,
)
from gbd_bench.runs.rescoring import RunScorer
from gbd_bench.runs.result import COST, Result, find_runs
from gbd_bench.runs.spec import Conditions
from gbd_bench.scoring.metrics import METRICS
from gbd_bench.splits.make import SplitOptions


def results(*folders: str | Path) -> pd.DataFrame:
    """Return one row per finished run under these directories.

    The columns are the run's name, split and seed, every metric and cost, its conditions, and each split parameter,
    run option or setting that varies or is not the default. A setting that is named like another column, a run option
    or a split parameter has the prefix `method.`.
    """
    return build_results_frame(find_runs(folders))


def build_results_frame(runs: dict[Path, Result]) -> pd.DataFrame:
    split_parameters = [get_split_parameters(result) for result in runs.values()]
    options = [get_run_options(result) for result in runs.values()]
    parameter_names = {name for result in runs.values() for name in result.split.parameters} - {"seed"}
    setting_names = list_overridden_names(runs.values())
    # The conditions hold None for the default image size and the same text for all precomputed features.
    varied_names = {
        name
        for records in (split_parameters, options)
        for name in {name for record in records for name in record}
        if count_distinct_values(records, name) > 1
    }
    rows, scorer = [], RunScorer()
    for (run_directory, result), parameters, run_options in zip(runs.items(), split_parameters, options, strict=True):
        row = _build_row(run_directory, result, scorer)
        row |= {name: value for name, value in parameters.items() if name in parameter_names | varied_names}
        row |= {name: value for name, value in run_options.items() if name in varied_names or name not in row}
        reserved_names = {*row, *RunOptions.model_fields, *SplitOptions.model_fields}
        settings = get_settings(result, setting_names)
        rows.append(row | {f"method.{key}" if key in reserved_names else key: value for key, value in settings.items()})
    return pd.DataFrame(rows).astype(dict.fromkeys(METRICS, float) if rows else {})


def _build_row(run_directory: Path, result: Result, scorer: RunScorer) -> dict[str, Any]:
    try:
        metrics = scorer.complete_metrics(run_directory, result)
    except GbdError as error:
        logger.warning(f"{run_directory} cannot be re-scored, so it has only the metrics that it recorded. {error}")
        metrics = result.metrics
    return (
        {"name": Conditions(**result.get_conditions()).label, "split": result.split_name, "seed": result.seed}
        | {name: metrics.get(name) for name in METRICS}
        | result.get_conditions()
        | {"epochs": result.epochs, "overrides": result.overrides, "seconds": result.seconds}
        | {name: getattr(result, name) for name in COST}
        | {"folder": run_directory, "collapsed": bool(result.collapse), "warnings": " ".join(result.warnings) or None}
        | {"dataset": result.split.dataset, "setting": result.split.setting}
    )
