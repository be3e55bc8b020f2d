"""`gbd-bench run`."""

from pathlib import Path
from typing import Annotated

import typer

from gbd_bench.cli.options import Home, Json, console, print_json
from gbd_bench.cli.run_options import Overwrite, RunFlags
from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger


def command(
    split: Annotated[str, typer.Argument(help="A split file, or a name such as gastrovision/longtail.")],
    run_directory: Annotated[Path, typer.Option("--out", help="The run's directory.")],
    method: Annotated[str | None, typer.Option(help="A name from `list`, or FILE.py:Class. Default: scout.")] = None,
    seed: Annotated[int | None, typer.Option(help="Default: 0.")] = None,
    scan: Annotated[bool | None, typer.Option(help="Add the SCAN layer.")] = None,
    *,
    flags: RunFlags,
    overwrite: Overwrite = False,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Train a method on a split, predict and score. An interrupted run resumes."""
    from gbd_bench.runs.options import parse_run_options
    from gbd_bench.runs.run import run
    from gbd_bench.scoring.terminal import build_score_tables

    options = flags.build_options(method=method, seed=seed, scan=scan)
    if options.get("scan") is False and options.get("scan_variant"):
        raise GbdError("--scan-variant switches SCAN on, and --no-scan switches it off. Drop one of them.")
    result = run(split, out=run_directory, overwrite=overwrite, **dict(parse_run_options(**options)))
    if as_json:
        print_json(result.model_dump(mode="json"))
    else:
        console.print(build_score_tables(result.metrics))
        logger.info(f"The predictions and the result are in {run_directory}.")
