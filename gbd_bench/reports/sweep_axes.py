"""Find the axes that vary among finished runs, and group the runs into a curve for each."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from gbd_bench.leaderboard.cells import Cell
from gbd_bench.leaderboard.gather import gather_entries
from gbd_bench.leaderboard.intervals import compute_margins
from gbd_bench.leaderboard.names import append_values, get_varied_values
from gbd_bench.leaderboard.rankings import CHART_RESAMPLE_COUNT
from gbd_bench.runs.parameters import (
    count_distinct_values,
    get_run_options,
    get_settings,
    get_split_parameters,
    list_overridden_names,
)
from gbd_bench.runs.result import Result
from gbd_bench.runs.spec import Conditions
from gbd_bench.runs.sweeps.grid import OPTION_AXES, SPLIT_AXES

_UNSET_TITLES = {"clusters": "true count", "views": "no bank"}


class Line(NamedTuple):
    """One method's cell at each value of an axis. If the axis does not apply to it, its only value is None."""

    label: str
    is_known_only: bool
    points: list[tuple[Any, Cell]]


class _Run(NamedTuple):
    directory: Path
    family: str  # The dataset and the setting, which the splits of one curve share.
    split_name: str
    label: str
    is_known_only: bool
    split_values: dict[str, Any]
    run_values: dict[str, Any]  # The options and the settings.


class SweepAxes:
    """The split parameters, run options and settings that vary among `results`.

    An option or a setting varies only if it does so on one split, since it may be tuned for each split.

    Attributes:
        names: The axes that vary for at least one method.
    """

    def __init__(self, results: dict[Path, Result]) -> None:
        setting_names = list_overridden_names(results.values())
        self._runs = [_describe_run(directory, result, setting_names) for directory, result in results.items()]
        self._split_axes = _find_varied_names((run.family, run.family, run.split_values) for run in self._runs)
        self._run_axes = _find_varied_names((run.label, run.split_name, run.run_values) for run in self._runs)
        groups = [*self._split_axes.values(), *self._run_axes.values()]
        self.names = list(dict.fromkeys(name for names in groups for name in names))
        self._load_cells = cache(_load_cells)  # The curves of a grid's axes consist of the same cells.

    def build_lines(self, axis: str) -> dict[str, list[Line]]:
        """Return the lines against `axis` by panel title. Other split axes separate panels, and the rest lines."""
        is_varied = {
            run.family for run in self._runs if axis in self._split_axes[run.family] + self._run_axes[run.label]
        }
        groups: dict[tuple[str, str, bool, str, str], list[_Run]] = defaultdict(list)
        for run in (run for run in self._runs if run.family in is_varied):
            title = append_values(run.family, _select_values(run.split_values, self._split_axes[run.family], axis))
            label = append_values(run.label, _select_values(run.run_values, self._run_axes[run.label], axis))
            groups[title, label, run.is_known_only, run.split_name, repr(run.run_values.get(axis))].append(run)
        panels: dict[str, dict[str, Line]] = defaultdict(dict)
        for (title, label, is_known_only, *_), runs in sorted(groups.items()):
            value = (runs[0].split_values | runs[0].run_values).get(axis)
            for other_values, cell in self._load_cells(tuple(run.directory for run in runs)):
                line_label = append_values(label, other_values)
                panels[title].setdefault(line_label, Line(line_label, is_known_only, [])).points.append((value, cell))
        return {title: list(lines.values()) for title, lines in panels.items()}


def _describe_run(directory: Path, result: Result, setting_names: list[str]) -> _Run:
    conditions = Conditions(**result.get_conditions())
    settings = {
        f"method.{name}" if name in OPTION_AXES + SPLIT_AXES else name: value
        for name, value in get_settings(result, setting_names).items()
    }
    values = get_run_options(result) | settings
    return _Run(
        directory,
        f"{result.split.dataset}/{result.split.setting}",
        result.split_name,
        conditions.label,
        conditions.is_known_only,
        get_split_parameters(result),
        {name: _UNSET_TITLES.get(name, "none") if value is None else value for name, value in values.items()},
    )


def _find_varied_names(items: Iterable[tuple[str, str, dict[str, Any]]]) -> dict[str, list[str]]:
    """From (key, scope, values), return for each key the names that have several values within one of its scopes."""
    groups: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for key, scope, values in items:
        groups[key, scope].append(values)
    varied: dict[str, list[str]] = defaultdict(list)
    for (key, _), records in groups.items():
        names = dict.fromkeys(name for record in records for name in record if name not in varied[key])
        varied[key] += [name for name in names if count_distinct_values(records, name) > 1]
    return varied


def _select_values(values: dict[str, Any], names: list[str], excluded_name: str) -> dict[str, Any]:
    return {name: values[name] for name in names if name in values and name != excluded_name}


def _load_cells(directories: tuple[Path, ...]) -> list[tuple[dict[str, Any], Cell]]:
    """Aggregate seeds. Runs that differ in more than the axes, such as in their code, give several cells."""
    return [
        (
            get_varied_values(entry),
            Cell.from_runs(
                [entry.runs[index] for index in indices],
                entry.truths[indices[0]],
                compute_margins(entry.get_summaries(identity), (), CHART_RESAMPLE_COUNT),
            ),
        )
        for entry in gather_entries(directories)
        for identity, indices in entry.run_indices_by_split.items()
    ]
