"""A repeated single-valued option, or a repeated name in `--set` or `--grid`, is an error."""

from pathlib import Path

import pytest
import typer
from typer.core import TyperGroup, TyperOption

from gbd_bench.cli.app import build_app
from gbd_bench.cli.repeats import require_single_values
from gbd_bench.core.errors import GbdError

SWEEP = "sweep mll23/taxonomy --out o"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("split mll23 --setting longtail --alpha 0.3 --alpha=0.7", "sweep --grid alpha=A,B"),
        ("split mll23 --setting longtail --seed 1 --seed 2", "--grid split.seed=A,B"),
        ("run mll23/normal --out o --method constant --seed 0 --seed 1", "sweep --seed A --seed B"),
        ("run mll23/normal --out o --scan --no-scan", "--scan/--no-scan takes one value"),
        (f"{SWEEP} --image-size 64 --image-size 96", "--grid image_size=A,B"),
        (f"{SWEEP} --set weight-decay=1 --set weight_decay=2", "--set names weight_decay twice"),
        (f"{SWEEP} --grid rho=0.25 --grid rho=0.5", "--grid names rho twice"),
        (f"{SWEEP} --grid rho=0.25 --grid split.rho=0.5", "--grid names rho twice"),
        ("--home a cache list --home b", "--home takes one value"),
    ],
)
def test_a_repeat_is_rejected_before_anything_is_written(cli, arguments, expected):
    assert expected in " ".join(cli(*arguments.split(), code=2).stderr.split())
    assert not list(Path().iterdir())


def list_value_options(command, path=()):
    for option in command.params:
        if isinstance(option, TyperOption) and not option.is_flag:
            yield path, option
    for name, subcommand in command.commands.items() if isinstance(command, TyperGroup) else ():
        yield from list_value_options(subcommand, (*path, name))


def test_every_option_of_every_command_is_checked():
    program = typer.main.get_command(build_app())
    options = list(list_value_options(program))
    assert len(options) > 100
    for path, option in options:
        arguments = [*path, *[option.opts[0], *["1"] * option.nargs] * 2]
        if option.multiple:
            require_single_values(program, arguments)
        else:
            with pytest.raises(GbdError, match=f"{option.opts[0]} takes one value"):
                require_single_values(program, arguments)


def test_a_value_that_looks_like_an_option_is_no_repeat(cli):
    cli("run", "mll23/normal", "--method", "constant", "--out", "--method", "--json", "--json")
    assert Path("--method/result.json").is_file()
