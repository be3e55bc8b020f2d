"""`gbd-bench assign`."""

from pathlib import Path
from typing import Annotated

import typer

from gbd_bench.cli.options import Home, Json, MovedBackbone, Trust, omit_none, print_json
from gbd_bench.cli.run_options import Device, Features
from gbd_bench.core.logging import logger


def command(
    model_directory: Annotated[Path, typer.Argument(help="The --out directory of `discover` or `run`.")],
    image_directory: Annotated[Path, typer.Argument(help="A tree of new images.")],
    output_path: Annotated[
        Path | None, typer.Option("--out", help="A CSV file or a directory. Default: stdout.")
    ] = None,
    backbone: MovedBackbone = None,
    features: Features = None,
    device: Device = None,
    trust: Trust = False,
    sites: Annotated[bool, typer.Option(help="Align images that appear to come from a new site.")] = True,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Assign new images to the cohorts of `discover` or of a run, and flag those that fit none."""
    from gbd_bench.discovery.assign import assign
    from gbd_bench.io.tables.writer import format_csv

    options = omit_none(backbone=backbone, features=features, device=device, trust=trust, sites=sites)
    table = assign(model_directory, image_directory, output_path, **options)
    if as_json:
        print_json(table.to_dict("records"))
    elif output_path is None:
        print(format_csv(table), end="")
    outlier_text = f" {table['fits_none'].sum():,} fit no cohort." if "fits_none" in table else ""
    logger.info(f"Assigned {len(table):,} images.{outlier_text}")
