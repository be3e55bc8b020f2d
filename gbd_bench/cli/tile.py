"""`gbd-bench tile`."""

from pathlib import Path
from typing import Annotated

import typer

from gbd_bench.cli.options import Home, Json, print_result
from gbd_bench.core.logging import escape_control_characters, logger


def command(
    slides: Annotated[list[Path], typer.Argument(help="Whole slides or large images, or directories of them.")],
    output_directory: Annotated[Path, typer.Option("--out", help="The directory for the tiles and tiles.csv.")],
    size: Annotated[int, typer.Option(help="The tile size in pixels.")] = 256,
    mpp: Annotated[float | None, typer.Option(help="Micrometres per pixel. Default: 0.5, if a slide has one.")] = None,
    downsample: Annotated[float | None, typer.Option(help="In place of --mpp: 4 makes one pixel of 4 x 4.")] = None,
    min_tissue: Annotated[float, typer.Option(help="A tile's minimum fraction of tissue. 0 keeps all tiles.")] = 0.25,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Split whole slides and large images into tiles for `discover`. Run it again to resume."""
    from gbd_bench.images.tiling.table import TILES_FILE
    from gbd_bench.images.tiling.tile import tile

    table = tile(slides, output_directory, size=size, mpp=mpp, downsample=downsample, min_tissue=min_tissue)
    tile_counts = table["slide"].value_counts(sort=False).to_dict()
    table_path = output_directory / TILES_FILE
    noun = "slide" if len(tile_counts) == 1 else "slides"
    text = escape_control_characters(f"{len(table):,} tiles of {len(tile_counts):,} {noun} in {table_path}")
    print_result(as_json, {"table": table_path, "tiles": len(table), "slides": tile_counts}, text)
    logger.info(f"Next: gbd-bench discover {output_directory} --out cohorts")
