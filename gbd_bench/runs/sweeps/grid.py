"""Classify the names of a sweep's grid as split parameters, run options or settings, and redraw splits."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from gbd_bench.core.errors import GbdError, make_unknown_name_error
from gbd_bench.core.logging import logger
from gbd_bench.runs.options import FLAGS, RunOptions, parse_run_options
from gbd_bench.splits.make import SplitOptions, draw_split, draw_validation_split
from gbd_bench.splits.pool import load_pool
from gbd_bench.splits.split import Split

SPLIT_AXES = tuple(SplitOptions.model_fields)
# Runs that differ only in these options have the same predictions, so they would be repeats of one run.
_EXECUTION_OPTIONS = ("device", "compile", "predict_every", "save_embeddings", "tensorboard", "callbacks")
OPTION_AXES = tuple(name for name in RunOptions.model_fields if name not in (*_EXECUTION_OPTIONS, "settings"))
_KIND_TITLES = {"split": "a split parameter", "run": "a run option", "method": "a setting of a method"}

type AxisValues = dict[str, list[Any]]


@dataclass(frozen=True)
class Grid:
    """The values of each axis, by its name without the prefix `split.`, `run.` or `method.`."""

    split_parameters: AxisValues = field(default_factory=dict)
    options: AxisValues = field(default_factory=dict)
    settings: AxisValues = field(default_factory=dict)


def parse_grid(values_by_name: AxisValues) -> Grid:
    """Classify each name. One without a prefix that is neither a split parameter nor a run option is a setting."""
    grid = Grid()
    axes_by_kind = {"split": grid.split_parameters, "run": grid.options, "method": grid.settings}
    for key, values in values_by_name.items():
        if not values:
            raise GbdError(f"The grid has no value for {key}.")
        kind, name = _classify_name(key)
        if name in axes_by_kind[kind]:
            raise GbdError(f"--grid names {name} twice. Give all of its values at once: {key}=A,B.")
        axes_by_kind[kind][name] = [_parse_option(name, value) for value in values] if kind == "run" else values
    return grid


def require_unambiguous_names(names: Collection[str], setting_names: Collection[str]) -> None:
    """Raise if one of the grid's `names` is a split parameter or a run option, and also among `setting_names`."""
    for name in names:
        if name in setting_names and (kinds := _list_kinds(name)):
            raise _make_ambiguity_error(name, [*kinds, "method"])


def iterate_points(axes: Mapping[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """Yield every combination of the values of `axes`. Without an axis, yield one empty point."""
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def redraw_splits(split: Split, axes: AxisValues) -> list[Split]:
    """Draw `split` again at each point of the split parameters `axes`, with its other parameters unchanged."""
    if not axes:
        return [split]
    if foreign_names := [name for name in ("alpha", "rho") if name in axes and name not in split.parameters]:
        raise GbdError(
            f"{split.name} has no parameter {foreign_names[0]}: alpha belongs to longtail and rho to taxonomy, and "
            "the authors' lists take neither. Remove it from --grid, or sweep this split separately."
        )
    pool = load_pool(split.dataset)
    parameters = {name: value for name, value in split.parameters.items() if name in SPLIT_AXES}

    def draw_point(point: dict[str, Any]) -> Split:
        drawn = draw_split(pool, split.setting, **parameters | point)
        is_validation = split.parameters.get("validation")
        return draw_validation_split(drawn, split.parameters.get("validation_seed", 0)) if is_validation else drawn

    if draw_point({}).fingerprint != split.fingerprint:
        raise GbdError(
            f"--grid cannot redraw {split.name}: its parameters no longer give that split on the prepared "
            f"{split.dataset}. Make it again with `gbd-bench split --force`."
        )
    splits = [draw_point(point) for point in iterate_points(axes)]
    first_names: dict[str, str] = {}
    for drawn in splits:
        if (first_name := first_names.setdefault(drawn.identity, drawn.name)) != drawn.name:
            logger.warning(f"{drawn.name} has the same classes and images as {first_name}, so their scores are equal.")
    return splits


def _list_kinds(name: str) -> list[str]:
    return [kind for kind, names in (("split", SPLIT_AXES), ("run", OPTION_AXES)) if name in names]


def _classify_name(key: str) -> tuple[str, str]:
    """Return the kind of the grid name `key`, and the name without its prefix."""
    prefix, separator, name = key.partition(".")
    if separator and prefix in _KIND_TITLES:
        if prefix != "method" and prefix not in _list_kinds(name):
            choices = SPLIT_AXES if prefix == "split" else OPTION_AXES
            raise make_unknown_name_error(f"{prefix} axis", name, choices)
        return prefix, name
    if key in _EXECUTION_OPTIONS:
        raise GbdError(
            f"{FLAGS.get(key, key)} changes how a run is executed and not its result, so it is no axis of --grid. "
            f"Give it one value. For a method's setting of that name, write method.{key}."
        )
    if len(kinds := _list_kinds(key)) > 1:
        raise _make_ambiguity_error(key, kinds)
    return kinds[0] if kinds else "method", key


def _make_ambiguity_error(name: str, kinds: list[str]) -> GbdError:
    meanings = " and ".join(_KIND_TITLES[kind] for kind in kinds)
    spellings = " or ".join(f"{kind}.{name}" for kind in kinds)
    return GbdError(f"--grid {name} is ambiguous: it is {meanings}. Write {spellings}.")


def _parse_option(name: str, value: Any) -> Any:
    """Validate one value of the run option `name`. `none` stands for None, which TOML cannot express."""
    is_unset = isinstance(value, str) and value == "none" and RunOptions.model_fields[name].default is None
    return getattr(parse_run_options(**{name: None if is_unset else value}), name)
