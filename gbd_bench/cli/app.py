"""The `gbd-bench` program. Command modules import their implementation lazily, to keep start-up fast."""

import errno
import sys
from importlib import import_module
from typing import Annotated

import typer

from gbd_bench.cli.options import Home, expand_option_groups
from gbd_bench.cli.repeats import require_single_values
from gbd_bench.core.errors import GbdError, format_error
from gbd_bench.core.logging import TerminalHandler, logger
from gbd_bench.core.version import __version__

COMMANDS = (
    "demo", "prepare", "split", "run", "sweep", "evaluate", "report", "compare", "submit", "leaderboard",
    "tile", "discover", "search", "assign", "embed", "audit", "list", "export", "cache",
)  # fmt: skip


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(__version__)
        raise typer.Exit


Version = Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")]


def _parse_global_options(home: Home = None, version: Version = False) -> None:
    """Benchmark and toolkit for Generalized Biomedicine Discovery."""


def build_app(names: tuple[str, ...] = COMMANDS) -> typer.Typer:
    """Build the program with the commands `names`. Each `cli/NAME.py` defines `command`: a function or a Typer app."""
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, add_completion=False)
    app.callback()(_parse_global_options)
    for name in names:
        command = import_module(f"gbd_bench.cli.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(expand_option_groups(command))
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run the program. An error that the user can fix prints a message without a traceback, and exits with 2."""
    arguments = sys.argv[1:] if arguments is None else arguments
    names = (arguments[0],) if arguments and arguments[0] in COMMANDS else COMMANDS
    logger.addHandler(handler := TerminalHandler())
    try:
        command = typer.main.get_command(build_app(names))
        require_single_values(command, arguments)
        command(arguments, prog_name="gbd-bench")
    except (GbdError, OSError) as error:
        is_disk_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        hint = ". Free some space and run the same command again." if is_disk_full else ""
        logger.error(format_error(error) + hint)
        sys.exit(2)
    finally:
        logger.removeHandler(handler)
