"""`gbd-bench embed`."""

from pathlib import Path
from typing import Annotated

import typer

from gbd_bench.cli.options import Channels, Home, Json, omit_none, print_json
from gbd_bench.cli.run_options import Device, ExtractionPrecision, ImageSize, SmallBackbone
from gbd_bench.core.logging import logger


def command(
    source: Annotated[str, typer.Argument(help="A tree of images, or a prepared dataset.")],
    output_path: Annotated[Path, typer.Option("--out", help="The .parquet file to write.")],
    backbone: SmallBackbone = None,
    image_size: ImageSize = None,
    layers: Annotated[bool, typer.Option("--layers", help="Write Scout's features of three layers instead.")] = False,
    channels: Channels = None,
    device: Device = None,
    precision: ExtractionPrecision = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Write each image's features from a frozen backbone, for --features or for other tools."""
    from gbd_bench.discovery.embed import embed

    options = omit_none(backbone=backbone, image_size=image_size, channels=channels, device=device, precision=precision)
    table = embed(source, out=output_path, layers=layers, **options)
    width = len(table["features"].iloc[0])
    if as_json:
        print_json({"file": output_path, "images": len(table), "width": width})
    logger.info(f"Wrote {width:,} features for each of {len(table):,} images to {output_path}.")
