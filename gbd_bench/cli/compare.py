"""`gbd-bench compare`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from gbd_bench.cli.options import BoardDirectory, Home, Json, PredictionsSplit, console, print_json


def command(
    a: Annotated[str, typer.Argument(help="A run, a sweep, SWEEP:METHOD, a predictions file or a leaderboard entry.")],
    b: Annotated[str, typer.Argument(help="The same. Differences are B minus A.")],
    split: PredictionsSplit = None,
    board_directory: BoardDirectory = Path("leaderboard"),
    top: Annotated[int, typer.Option(min=0, help="The number of classes to show, by largest change.")] = 5,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Test whether B beats A in each metric, with an interval and a p-value."""
    from gbd_bench.leaderboard.compare import compare
    from gbd_bench.leaderboard.comparison_tables import build_comparison_tables

    comparison = compare(a, b, split, board_directory)
    if as_json:
        print_json(asdict(comparison))
    else:
        console.print(build_comparison_tables(comparison, top))
