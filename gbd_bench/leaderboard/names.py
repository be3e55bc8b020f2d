"""Name rows and columns by the values of their varied settings."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from gbd_bench.leaderboard.entry import Entry
from gbd_bench.splits.split import Split

_LABEL_FIELDS = {"method", "layer", "adapter", "augment", "recipe", "start_from"}  # `Conditions.label` shows these.


def get_varied_values(entry: Entry) -> dict[str, Any]:
    """Return the items of `entry.varied` that its display name does not already show."""
    return {name: value for name, value in entry.varied.items() if name not in _LABEL_FIELDS}


def find_varied_parameters(splits: Sequence[Split]) -> list[dict[str, Any]]:
    """Return, for each of `splits`, the value of each parameter that differs among them."""
    if len(splits) == 1:
        return [{}]
    from gbd_bench.runs.parameters import add_default_parameters  # Imports the image libraries.

    records = [add_default_parameters(split.dataset, split.parameters) for split in splits]
    names = sorted({name for record in records for name in record})
    varied_names = [name for name in names if any(record.get(name) != records[0].get(name) for record in records)]
    return [{name: record.get(name) for name in varied_names} for record in records]


def format_value(value: object) -> str:
    """Format the value of a setting as on the command line. None, for a setting that does not apply, is a dash."""
    return "–" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def format_values(values: Mapping[str, Any]) -> str:
    """Return `key=value, ...` for the `values` that are not None."""
    return ", ".join(f"{key}={format_value(value)}" for key, value in values.items() if value is not None)


def append_values(name: str, values: Mapping[str, Any]) -> str:
    """Return `name (key=value, ...)`, or `name` if all `values` are None."""
    return f"{name} ({text})" if (text := format_values(values)) else name


def make_sort_key(values: Mapping[str, Any]) -> list[tuple[str, bool, float, str]]:
    """Return a key that orders `values` by name, then numbers numerically and other values as text."""
    return [
        (name, False, value, "") if isinstance(value, int | float) else (name, True, 0, format_value(value))
        for name, value in sorted(values.items())
    ]
