"""Parse options from a TOML file and from `NAME=VALUE` flags."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gbd_bench.core.errors import GbdError
from gbd_bench.runs.options import RunOptions, flatten_settings
from gbd_bench.runs.sweeps.plan import Axes

_OPTION_NAMES = {*RunOptions.model_fields, *Axes.model_fields, "split", "preset", "suite"} - {"settings"}


def read_config(path: str | Path) -> dict[str, Any]:
    """Read the options in the TOML file `path`, which are named like the flags. Every other key is a setting."""
    try:
        config = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise GbdError(f"{path} is not UTF-8 text, as TOML must be. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = "Text needs straight quotes, and paths need forward slashes."
        raise GbdError(f"{path} is not valid TOML: {error}. {hint}") from None
    options: dict[str, Any] = {"settings": {}}
    for key, value in config.items():
        name, is_table = key.lower().replace("-", "_"), isinstance(value, dict)
        if name in _OPTION_NAMES and is_table == (name == "grid"):  # The only option that is a table.
            options[name] = value
        else:
            options["settings"] |= flatten_settings(value if name == "settings" and is_table else {name: value})
    return options


def parse_value(text: str) -> Any:
    """Parse `text` as a TOML value (`0.5`, `true`, `[1, 2]`), or else return it as a string."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text


def parse_value_list(text: str) -> list[Any]:
    """Parse comma-separated values: `0.1,0.01`, `none,relu` or `[1, 2],[2, 1]`."""
    values = parse_value(f"[{text}]")
    return values if isinstance(values, list) else [parse_value(item.strip()) for item in text.split(",")]


def parse_assignments(
    assignments: list[str] | None, flag: str, parse: Callable[[str], Any] = parse_value
) -> dict[str, Any]:
    """Convert the `NAME=VALUE` arguments of the repeated option `flag` to a dictionary."""
    values: dict[str, Any] = {}
    for assignment in assignments or []:
        name, separator, text = assignment.partition("=")
        if not separator:
            raise GbdError(f"{flag} takes NAME=VALUE, not {assignment!r}.")
        name = name.strip()
        if name.replace("-", "_") in (previous.replace("-", "_") for previous in values):
            hint = f" To try several values, use `gbd-bench sweep --grid {name}=A,B`." if flag != "--slurm" else ""
            raise GbdError(f"{flag} names {name} twice. Give it once.{hint}")
        values[name] = parse(text.strip())
    return values


def merge_options(config: dict[str, Any], flags: dict[str, Any]) -> dict[str, Any]:
    """Override `config` with the `flags` that are set. Tables, such as `settings`, are merged key by key."""
    flags = {name: value for name, value in flags.items() if value not in (None, [], {})}
    flags |= {name: flatten_settings(value) for name, value in flags.items() if isinstance(value, dict)}
    # An axis in the flags replaces a single value in the file, and a single value in the flags replaces an axis.
    axis_names = flags.get("grid", {}).keys()
    replaced_names = {"settings": axis_names, "grid": flags.keys() | flags.get("settings", {}).keys()}
    options = {name: value for name, value in config.items() if name not in axis_names}
    for table, names in replaced_names.items():
        if table in options:
            values = {name: value for name, value in flatten_settings(options[table]).items() if name not in names}
            flags[table] = values | flags.get(table, {})
    return options | flags
