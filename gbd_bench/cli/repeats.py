"""Reject a repeated single-valued option, for which the parser would keep only the last value."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from typer.core import TyperGroup, TyperOption

from gbd_bench.core.errors import GbdError


def require_single_values(command: Any, arguments: list[str]) -> None:
    """Raise if `arguments` repeat a single-valued option of the Click `command` or of its subcommands."""
    counts: Counter[str] = Counter()
    for command_name, option in _parse_options(command, arguments):
        if option.multiple or (option.is_flag and not option.secondary_opts):
            continue
        counts[flag := option.opts[0]] += 1
        if counts[flag] > 1:
            flags = "/".join([flag, *option.secondary_opts])
            raise GbdError(f"{flags} takes one value, but is repeated. Give it once.{_get_hint(command_name, flag)}")


def _parse_options(command: Any, arguments: list[str]) -> Iterator[tuple[str, TyperOption]]:
    """Yield the command's name and the option for each occurrence. Syntax errors are left to the real invocation."""
    context = command.context_class(command, resilient_parsing=True)
    _, remaining, parameters = command.make_parser(context).parse_args(list(arguments))
    yield from ((command.name, parameter) for parameter in parameters if isinstance(parameter, TyperOption))
    if isinstance(command, TyperGroup) and remaining and remaining[0] in command.commands:
        yield from _parse_options(command.commands[remaining[0]], remaining[1:])


def _get_hint(command_name: str, flag: str) -> str:
    """Return the sweep that tries several values of `flag`, or "" if there is none."""
    from gbd_bench.runs.sweeps.grid import OPTION_AXES, SPLIT_AXES

    name = flag.removeprefix("--").replace("-", "_")
    if command_name == "split" and name in SPLIT_AXES:
        arguments = f"--grid {'split.seed' if name == 'seed' else name}=A,B"
    elif command_name == "run" and name in ("method", "seed", "scan"):
        arguments = "--scan --no-scan" if name == "scan" else f"{flag} A {flag} B"
    elif command_name in ("run", "sweep") and name in OPTION_AXES:
        arguments = f"--grid {name}=A,B"
    else:
        return ""
    return f" To try several values, use `gbd-bench sweep {arguments}`."
