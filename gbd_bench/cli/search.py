"""`gbd-bench search`."""

from pathlib import Path
from typing import Annotated

import typer

from gbd_bench.cli.options import Home, Json, MovedBackbone, print_json
from gbd_bench.cli.run_options import Device


def command(
    directory: Annotated[Path, typer.Argument(help="The --out directory of `discover`.")],
    like: Annotated[
        list[str] | None,
        typer.Option(metavar="IMAGE", help="A positive example: a path from cohorts.csv, or any file."),
    ] = None,
    unlike: Annotated[list[str] | None, typer.Option(metavar="IMAGE", help="A negative one. Repeat either.")] = None,
    top: Annotated[int, typer.Option(min=1, help="The number of images to list.")] = 100,
    backbone: MovedBackbone = None,
    device: Device = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """List the unlabelled images as CSV: the likeliest rare findings first, or those like your examples."""
    from gbd_bench.discovery.search.query import search
    from gbd_bench.io.tables.writer import format_csv

    table = search(directory, like, unlike, top, backbone=backbone, device=device or "auto")
    if as_json:
        print_json(table.to_dict("records"))
    else:
        print(format_csv(table), end="")
