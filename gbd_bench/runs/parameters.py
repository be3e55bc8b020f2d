"""Read from a result the value of each possible sweep axis: split parameters, run options and settings."""

from collections.abc import Collection, Iterable
from typing import Any

from gbd_bench.datasets.registry import get_dataset, list_benchmark_names
from gbd_bench.runs.result import Result
from gbd_bench.runs.spec import DEFAULT_IMAGE_SIZE
from gbd_bench.splits.make import SplitOptions

_SETTING_PARAMETERS = ("alpha", "rho")  # A split records these if, and only if, its setting has them.


def get_split_parameters(result: Result) -> dict[str, Any]:
    """Return the parameters of the run's split, with the defaults that it omits. Its seed is `split.seed`."""
    return add_default_parameters(result.split.dataset, result.split.parameters)


def add_default_parameters(dataset: str, parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the recorded `parameters` of a split of `dataset`, with the defaults that they omit."""
    defaults = SplitOptions.model_validate({}).model_dump(exclude=set(_SETTING_PARAMETERS))
    defaults |= get_dataset(dataset).split_options if dataset in list_benchmark_names() else {}
    recorded = {name: value for name, value in parameters.items() if name in SplitOptions.model_fields}
    return {"split.seed" if name == "seed" else name: value for name, value in (defaults | recorded).items()}


def get_clusters_option(result: Result) -> int | str | None:
    """Return the run's `--clusters`, or None if it used the true number of classes."""
    return "auto" if result.clusters_from == "estimate" else result.clusters if result.clusters_from == "user" else None


def get_run_options(result: Result) -> dict[str, Any]:
    """Return the options that apply to the run and are not part of its label. None is an option that was not set."""
    if not result.backbone and not result.features:
        return {}
    options: dict[str, Any] = {"clusters": get_clusters_option(result), "precision": result.precision}
    options["features"] = result.features and result.features[:12]
    if not result.features:
        options |= {
            "backbone": result.get_conditions()["backbone"],
            "image_size": result.image_size or DEFAULT_IMAGE_SIZE,
        }
    return options | ({"epochs": result.epochs, "views": result.views} if result.epochs else {})


def get_all_settings(result: Result) -> dict[str, Any]:
    """Return every setting of the run by its `--set` name, including those at their defaults."""
    values: dict[str, Any] = {}
    for role, settings in result.settings.items():
        if isinstance(settings, dict):
            prefix = "scan." if role == "layer" and not settings.get("source") else f"{role}.".removeprefix("method.")
            values |= {prefix + name: value for name, value in settings.items() if name not in ("name", "source")}
    return values | result.overrides


def get_settings(result: Result, names: Collection[str]) -> dict[str, Any]:
    """Return the run's value, default or not, of each of the settings `names` that it has. Names are as in `--set`."""
    values = get_all_settings(result)
    keys = {name: name if name in values else name.removeprefix("method.") for name in names}
    return {name: values[key] for name, key in keys.items() if key in values}


def list_overridden_names(results: Iterable[Result]) -> list[str]:
    """Return the names of the settings that differ from their defaults in any of `results`."""
    return sorted({name for result in results for name in result.overrides})


def count_distinct_values(records: Iterable[dict[str, Any]], name: str) -> int:
    """Count the values of `name` in the `records` that have it. A value may be unhashable."""
    return len({repr(record[name]) for record in records if name in record})
