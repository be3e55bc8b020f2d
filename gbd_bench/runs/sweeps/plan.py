"""Parse a sweep's options into its axes: splits, method variants, grid points and seeds."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import Field, InstanceOf, NonNegativeInt, ValidationError, field_validator

from gbd_bench.core.errors import GbdError, make_unknown_name_error, make_validation_error
from gbd_bench.core.settings import Settings
from gbd_bench.models.loading.names import get_public_name
from gbd_bench.runs.options import (
    FLAGS,
    IMAGE_OPTIONS,
    TRAINING_OPTIONS,
    PluginName,
    RunOptions,
    flatten_settings,
    parse_run_options,
)
from gbd_bench.runs.plugins.registry import find_plugin
from gbd_bench.runs.resolve import drop_unsupported_options, get_setting_names, resolve_components
from gbd_bench.runs.spec import digest_json, shorten_plugin_name
from gbd_bench.runs.sweeps.grid import (
    OPTION_AXES,
    SPLIT_AXES,
    Grid,
    iterate_points,
    parse_grid,
    require_unambiguous_names,
)
from gbd_bench.splits.split import Split
from gbd_bench.splits.suite import BENCHMARK_SUITE_NAME, find_suite

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "suite": BENCHMARK_SUITE_NAME,
        "methods": ["seal", "selex", "selex+scan", "simgcd", "simgcd+scan", "legogcd", "legogcd+scan"],
        "seeds": [0, 1, 2],
        "recipe": "published",
    }
}
_LAYER_OPTIONS = ("scan_variant", "layer")
_LIST_AXES = {"method": "methods", "seed": "seeds", "scan": "scan"}  # The run options that are fields of `Axes`.
_AXIS_FLAGS = {"methods": "--method", "seeds": "--seed", "scan": "--scan", "grid": "--grid", "select": "--select"}


class Axes(Settings):
    """The dimensions of a sweep. A single value is converted to a list.

    Attributes:
        methods: Names or plug-ins; `NAME+scan` has SCAN regardless of `scan` and `layer`.
        scan: Whether the layer (SCAN, or the plug-in `layer`) is enabled; `[false, true]` runs both.
        grid: The values to try for each setting, run option or split parameter. The prefix `method.`, `run.` or
            `split.` resolves an ambiguous name.
        select: With `validation`, run on each split only the settings and options that score best on its
            validation task.
    """

    splits: list[str | Path | InstanceOf[Split]] = Field(min_length=1)
    methods: list[PluginName] = Field(["scout"], min_length=1)
    seeds: list[NonNegativeInt] = Field([0], min_length=1)
    scan: list[bool] = Field(default_factory=list)
    grid: dict[str, list[Any]] = Field(default_factory=dict)
    select: Literal["none", "validation"] = "none"

    @field_validator("splits", "methods", "seeds", "scan", mode="before")
    @classmethod
    def _convert_to_list(cls, value: object) -> object:
        return list(value) if isinstance(value, list | tuple | range) else [value]

    @field_validator("grid", mode="before")
    @classmethod
    def _flatten_grid(cls, grid: object) -> object:
        return flatten_settings(grid) if isinstance(grid, dict) else grid


@dataclass(frozen=True)
class Variant:
    """A method with or without its layer, and its options at each grid point, by directory name."""

    name: str
    points: dict[str, RunOptions]

    def select_point(self, point_name: str) -> Variant:
        """Return the variant with only that grid point, in the directory `self.name`."""
        return Variant(self.name, {self.name: self.points[point_name]})


class Plan(NamedTuple):
    """A validated sweep. Each of `variants` runs on each split, which is redrawn at the grid's split parameters."""

    axes: Axes
    variants: list[Variant]
    grid: Grid


def parse_plan(preset: str | None = None, **options: Any) -> Plan:
    """Validate a sweep's options. Each applies to the methods that support it, and must apply to at least one."""
    if preset is not None and str(preset) not in PRESETS:
        raise make_unknown_name_error("preset", str(preset), PRESETS)
    for name in ("split", "method", "seed"):
        if name in options:
            options.setdefault(f"{name}s", options.pop(name))
    grid = parse_grid(_parse_axes(splits="", grid=options.get("grid", {})).grid)
    if names := [name for name in grid.options if options.get(_LIST_AXES.get(name, name)) is not None]:
        raise GbdError(f"{FLAGS[names[0]]} has a value of its own and values in --grid. Drop one of them.")
    options |= {field: grid.options.pop(name) for name, field in _LIST_AXES.items() if name in grid.options}
    options = PRESETS.get(preset or "", {}) | options
    explicit_names = set(options)  # Unlike these, a suite's options need not apply to any method.
    if suite_name := options.pop("suite", None):
        suite = find_suite(str(suite_name))
        has_features = options.get("features") is not None or "features" in grid.options
        replaced_names = ("backbone", "image_size") if has_features else ()
        defaults = {name: value for name, value in suite.options.items() if name not in replaced_names}
        options = {"splits": list(suite.splits)} | defaults | options
    if not options.get("splits"):
        raise GbdError("Name at least one split, or a suite such as --suite quick.")
    axes = _parse_axes(**{name: options.pop(name) for name in Axes.model_fields if name in options})
    common = parse_run_options(**options)
    if "settings" in explicit_names and (names := sorted(grid.settings.keys() & common.settings)):
        raise GbdError(f"{names[0]} is in both --set and --grid. Drop one of them.")
    if axes.select == "validation":
        _require_selectable_grid(grid)
    variants = _build_variants(axes, common, grid)
    points = [point for variant in variants for point in variant.points.values()]
    require_unambiguous_names(axes.grid, {name for point in points for name in get_setting_names(point)})
    _require_options_used(common, explicit_names, axes, grid, points)
    return Plan(axes, variants, grid)


def _parse_axes(**fields: Any) -> Axes:
    try:
        return Axes(**fields)
    except ValidationError as error:
        raise make_validation_error("The sweep", error, _AXIS_FLAGS) from None


def _require_selectable_grid(grid: Grid) -> None:
    if "clusters" in grid.options:
        raise GbdError(
            "--select validation cannot choose --clusters, since the validation task has fewer classes than the "
            "split. Sweep clusters without --select."
        )
    if not grid.settings and not grid.options:
        raise GbdError(
            "--select validation needs settings or run options to choose among, such as --grid lr=0.1,0.01. "
            "It never chooses among split parameters."
        )


def _build_variants(axes: Axes, common: RunOptions, grid: Grid) -> list[Variant]:
    variants: dict[str, Variant] = {}
    names_layer = common.layer_name is not None or any(name in grid.options for name in _LAYER_OPTIONS)
    for method, has_layer in product(axes.methods, axes.scan or [names_layer]):
        fixed_options: dict[str, Any] = {"method": method}
        if method.endswith("+scan"):
            fixed_options = {"method": method.removesuffix("+scan"), "scan": True, "layer": None}
        elif not has_layer:
            fixed_options |= {"scan": False, "scan_variant": None, "layer": None}
        elif not names_layer:
            fixed_options["scan"] = True
        variant = _build_variant(common, fixed_options, grid)
        if method.endswith("+scan") and not all(point.layer_name for point in variant.points.values()):
            raise GbdError(f"{fixed_options['method']} trains nothing, so there is no {method}. Drop the +scan.")
        if variants.setdefault(variant.name, variant) != variant:
            raise GbdError(f"Two methods would share the directory {variant.name}. Rename one of their files.")
    return list(variants.values())


def _build_variant(common: RunOptions, fixed_options: dict[str, Any], grid: Grid) -> Variant:
    """Apply each grid point to `common`. Points that differ only in what the method ignores become one."""
    points: list[RunOptions] = []
    for options, settings in product(iterate_points(grid.options), iterate_points(grid.settings)):
        update = options | fixed_options | {"settings": common.settings | settings}
        point = drop_unsupported_options(common.model_copy(update=update))
        point = point.model_copy(update={name: getattr(common, name) for name in _list_ignored_axes(point, grid)})
        if point not in points:
            points.append(point)
    option_names = [
        name
        for name in grid.options
        if name not in (*_LAYER_OPTIONS, *_list_ignored_axes(points[0], grid))
        if any(getattr(point, name) is not None for point in points)
    ]
    base_names = [_format_base_name(point) for point in points]
    directory_names = []
    for base_name, point in zip(base_names, points, strict=True):
        values = {name: _format_option(name, getattr(point, name)) for name in option_names}
        values |= {name: point.settings[name] for name in grid.settings if name in point.settings}
        directory_names.append(_sanitise_directory_name(base_name + "".join(f",{k}={v}" for k, v in values.items())))
    name_counts = Counter(directory_names)
    points_by_name = {}
    for name, point in zip(directory_names, points, strict=True):
        if name_counts[name] > 1:  # For example, two files that are both called model.safetensors.
            name += "-" + digest_json(point.model_dump(mode="json", include={*grid.options, "settings"}))[:8]
        points_by_name[name] = point
    variant_name = base_names[0] if len(set(base_names)) == 1 else base_names[0].partition("+")[0] + "+layer"
    return Variant(_sanitise_directory_name(variant_name), points_by_name)


def _list_ignored_axes(point: RunOptions, grid: Grid) -> list[str]:
    """Return the grid's options that the method of `point` accepts, but that have no effect on it."""
    names: list[str] = [name for name in ("backbone", "precision", "recipe", "clusters") if name in grid.options]
    if not names:
        return []
    method = resolve_components(point)["method"]
    if not method.cls.reads_images:
        return names
    from gbd_bench.methods.base import TrainingSettings  # Imports torch, which `constant` does not need.

    has_effect = {"recipe": isinstance(method.settings, TrainingSettings), "clusters": method.cls.discovers_classes}
    return [name for name in names if not has_effect.get(name, True)]


def _format_base_name(point: RunOptions) -> str:
    names = {"method": point.method, "layer": point.layer_name}
    return "+".join(shorten_plugin_name(find_plugin(role, name).name) for role, name in names.items() if name)


def _format_option(name: str, value: Any) -> str:
    """Format the `value` of the run option `name` for a directory name, without the parents of a path."""
    if value is None:
        return "none"
    if name in ("adapter", "augment"):
        return shorten_plugin_name(find_plugin(name, value).name)
    if name in ("features", "start_from"):
        return Path(value).name
    return get_public_name(value) if name == "backbone" else str(value)


def _require_options_used(
    common: RunOptions, explicit_names: set[str], axes: Axes, grid: Grid, points: list[RunOptions]
) -> None:
    for name in [*common.settings, *grid.settings]:
        if not any(name in point.settings for point in points):
            choices = {choice for point in points for choice in get_setting_names(point)}
            if name not in axes.grid:
                raise make_unknown_name_error("setting of the sweep's methods:", name, choices)
            kind = "setting of the sweep's methods, run option or split parameter:"
            raise make_unknown_name_error(kind, name, {*choices, *OPTION_AXES, *SPLIT_AXES})
    requested = [
        name
        for name in TRAINING_OPTIONS + IMAGE_OPTIONS
        if any(grid.options.get(name, [name in explicit_names and getattr(common, name)]))
    ]
    unused_names = [name for name in requested if not any(getattr(point, name) for point in points)]
    unused_names += [name for name in grid.options if all(name in _list_ignored_axes(point, grid) for point in points)]
    if any(axes.scan) and not any(point.layer_name for point in points):
        unused_names.append("scan")
    if unused_names:
        raise GbdError(f"None of the sweep's methods supports {FLAGS.get(unused_names[0], unused_names[0])}. Drop it.")


def _sanitise_directory_name(text: str) -> str:
    return re.sub(r"[^\w.+=,-]+", "_", text)
