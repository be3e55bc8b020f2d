"""`gbd-bench discover`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gbd_bench.cli import run_options as shared
from gbd_bench.cli.label_options import LabelFlags
from gbd_bench.cli.options import Channels, Home, Json, console, omit_none, print_json
from gbd_bench.core.logging import logger

if TYPE_CHECKING:
    from gbd_bench.discovery.discover import Discovery


def command(
    directory: Annotated[Path, typer.Argument(help="A tree of images. It is only read.")],
    output_directory: Annotated[Path, typer.Option("--out", help="For cohorts.csv, the model and report.html.")],
    *,
    label_flags: LabelFlags,
    clusters: Annotated[str, typer.Option(help="Known and novel cohorts together: N or auto.")] = "auto",
    hide_names: Annotated[bool, typer.Option("--hide-names", help="Keep file names out of the report.")] = False,
    show_columns: Annotated[
        list[str] | None, typer.Option("--show-column", help="A column of --labels to show in the report. Repeatable.")
    ] = None,
    picture_size: Annotated[
        int | None, typer.Option(min=32, max=2048, help="The thumbnail size in pixels. Default: up to 384.")
    ] = None,
    channels: Channels = None,
    validate: Annotated[bool, typer.Option(help="Measure accuracy by cross-validation on the labels.")] = True,
    sites: Annotated[bool, typer.Option(help="Align images that appear to come from another site.")] = True,
    method: Annotated[str, typer.Option(help="A name from `list`, or FILE.py:Class.")] = "scout",
    backbone: shared.SmallBackbone = None,
    image_size: shared.ImageSize = None,
    features: shared.Features = None,
    seed: Annotated[int, typer.Option(help="Seeds the clustering and the cross-validation.")] = 0,
    assignments: shared.Assignments = None,
    recipe: shared.Recipe = None,
    epochs: shared.Epochs = None,
    views: shared.Views = None,
    device: shared.Device = None,
    precision: shared.ExtractionPrecision = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Find cohorts in your own images, and review them in a browser. For research, not for diagnosis."""
    from gbd_bench.cli.config import parse_assignments
    from gbd_bench.discovery.discover import discover

    options = omit_none(**asdict(label_flags), channels=channels, clusters=clusters, validate=validate, sites=sites)
    options |= omit_none(hide_names=hide_names, show_columns=show_columns, picture_size=picture_size)
    options |= omit_none(
        backbone=backbone, image_size=image_size, features=features, device=device, precision=precision
    )
    options |= omit_none(method=method, seed=seed, recipe=recipe, epochs=epochs, views=views)
    settings = parse_assignments(assignments, "--set")
    _print_summary(discover(directory, out=output_directory, settings=settings, **options), as_json)


def _print_summary(discovery: Discovery, as_json: bool) -> None:
    from gbd_bench.scoring.metrics import format_percentage
    from gbd_bench.scoring.terminal import build_text_table

    validation = discovery.validation
    sizes = discovery.cohorts.groupby(["known", "cohort"]).size().reset_index(name="images")
    sizes = sizes.sort_values(["known", "images"], ascending=[True, False])
    if as_json:
        summary = {"report": discovery.report, "images": len(discovery.cohorts), "cohorts": sizes.to_dict("records")}
        excluded = {"rejected": discovery.rejected, "skipped": discovery.skipped, "conflicts": discovery.conflicts}
        print_json(summary | {"trust": asdict(validation)} | excluded)
        return
    rows = [[name, "known" if is_known else "novel", f"{count:,}"] for is_known, name, count in sizes.to_numpy()]
    console.print(build_text_table(["Cohort", "", "Images"], rows, text_column_count=2))
    if validation.classes:
        console.print(f"\nHeld-out labels put back (%): {format_percentage(validation.accuracy)}")
        console.print(f"Hidden classes rediscovered (%): {format_percentage(validation.rediscovery)}")
    if validation.rare:
        logger.info(validation.rare)
    for warning in validation.format_warnings():
        logger.warning(warning)
    if validation.count:
        logger.info(validation.count)
    logger.info(f"Open {discovery.report} in a browser.")
