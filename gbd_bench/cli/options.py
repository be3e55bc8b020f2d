"""Options and output helpers that all commands share."""

import inspect
import json
import os
from collections.abc import Callable
from dataclasses import is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

console = Console(markup=False, highlight=False, emoji=False)


def _set_data_directory(path: Path | None) -> None:
    if path is not None:  # Through the environment, so that worker processes and cluster jobs inherit it.
        os.environ["GBD_HOME"] = str(path.expanduser().absolute())


Home = Annotated[
    Path | None,
    typer.Option("--home", callback=_set_data_directory, help="Directory for datasets and caches (or set GBD_HOME)."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value instead of text.")]
Channels = Annotated[
    str | None, typer.Option(help="Of multi-channel TIFFs: numbers from 1 or names, as 1,3 or DAPI,GFP. Default: all.")
]
BoardDirectory = Annotated[Path, typer.Option("--dir", help="The leaderboard's directory.")]
DatasetOrSplit = Annotated[str, typer.Argument(help="A prepared dataset, a split file or DATASET/SETTING.")]
PredictionsSplit = Annotated[
    str | None, typer.Option(help="A split file, or a name like mll23/longtail. Default: inferred from the ids.")
]
MovedBackbone = Annotated[str | None, typer.Option(help="The model's weights file, if it has moved.")]
Trust = Annotated[bool, typer.Option("--trust", help="Execute the plug-ins that the run names, to rebuild its model.")]


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Present each dataclass parameter of `command` to Typer as one option per field, so that commands can share it."""
    groups: dict[str, Any] = {}
    expanded: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
        expanded += inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]

    @wraps(command)
    def call_command(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{field: arguments.pop(field) for field in inspect.signature(group).parameters})
        command(**arguments)

    call_command.__signature__ = inspect.Signature(expanded)  # type: ignore[attr-defined]
    call_command.__annotations__ = {parameter.name: parameter.annotation for parameter in expanded}
    return call_command


def omit_none(**arguments: Any) -> dict[str, Any]:
    """Return the `arguments` that are not None, so that the callee's defaults apply to the others."""
    return {name: value for name, value in arguments.items() if value is not None}


def print_json(value: object) -> None:
    """Print exactly one JSON value to stdout."""
    print(json.dumps(value, indent=2, allow_nan=False, default=str))


def print_result(as_json: bool, value: object, text: str) -> None:
    """Print `value` as JSON if `as_json`, or else `text` without wrapping."""
    if as_json:
        print_json(value)
    else:
        console.print(text, soft_wrap=True)
