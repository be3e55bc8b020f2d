"""`gbd-bench report`."""

from pathlib import Path
from typing import Annotated

import typer

from gbd_bench.cli.options import Home, Json, MovedBackbone, Trust, print_result


def command(
    directory: Annotated[Path, typer.Argument(help="The --out directory of a finished run, or of a sweep.")],
    output_path: Annotated[
        Path | None,
        typer.Option("--out", help="An .html page, or a .pdf or .svg figure. Default: DIRECTORY/report.html."),
    ] = None,
    figure: Annotated[
        str | None, typer.Option(metavar="NAME", help="The figure for a .pdf or .svg. A wrong name lists the choices.")
    ] = None,
    metrics: Annotated[
        list[str] | None, typer.Option("--metric", metavar="KEY", help="A sweep's metric or cost. Repeat for more.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="The run's split, if its directory has lost split.json.")] = None,
    backbone: MovedBackbone = None,
    trust: Trust = False,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Plot a run (curves, embedding, confusion matrix, SCAN's maps) or a sweep (its methods, a curve per axis)."""
    from gbd_bench.reports.report import report

    path = report(directory, output_path, figure=figure, metrics=metrics, split=split, backbone=backbone, trust=trust)
    print_result(as_json, {"report": path}, f"The report is in {path}.")
