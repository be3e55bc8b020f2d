"""Define `tile`, which splits whole slides and large images into tiles, with the table that `discover` reads."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from unicodedata import normalize

import pandas as pd

from gbd_bench.core.errors import GbdError, format_error, format_items
from gbd_bench.core.logging import logger
from gbd_bench.core.outputs import OutputDirectory
from gbd_bench.core.ownership import require_replaceable, write_output
from gbd_bench.images.masks import find_masks
from gbd_bench.images.skipped import SKIPPED_FILE, SKIPPED_TABLE, write_skipped_table
from gbd_bench.images.tiling.directories import GRID_FILE
from gbd_bench.images.tiling.grid import TileSettings, plan_grid, read_grid, read_resumable_grid, write_missing_tiles
from gbd_bench.images.tiling.table import COLUMNS, TILE_TABLE, TILES_FILE
from gbd_bench.io.filesystem import walk_files
from gbd_bench.io.images.reader import SLIDE_SUFFIXES, is_image
from gbd_bench.io.images.samples import UnreadableImageError
from gbd_bench.io.images.slides import open_slide
from gbd_bench.io.tables.writer import format_csv


def tile(
    slides: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    size: int = 256,
    mpp: float | None = None,
    downsample: float | None = None,
    min_tissue: float = 0.25,
) -> pd.DataFrame:
    """Write each slide's missing tiles to `out/<slide>/`, then write and return `out/tiles.csv`.

    The table covers every slide in `out`: path, slide, and x, y, width and height in full-resolution pixels.

    Args:
        slides: Whole slides or large images, or directories of them.
        size: The width and height of a tile in pixels.
        mpp: The tiles' micrometres per pixel. Default: 0.5 for a finer whole slide, otherwise the native resolution.
        downsample: Instead of `mpp`, the number of slide pixels per tile pixel along each axis.
        min_tissue: The minimum fraction of a tile that is not background. 0 keeps every tile.
    """
    settings = _validate_settings(size, mpp, downsample, min_tissue)
    files = _find_slides([slides] if isinstance(slides, str | Path) else slides)
    output_directory = Path(out).expanduser()
    table_path, skipped_path = output_directory / TILES_FILE, output_directory / SKIPPED_FILE
    require_replaceable(table_path, TILE_TABLE)
    require_replaceable(skipped_path, SKIPPED_TABLE)
    with OutputDirectory(output_directory).lock():
        skipped = _tile_slides(files, output_directory, settings)
        write_skipped_table(skipped_path, skipped)
        details = format_items(f"{Path(file).name} ({reason})" for file, reason in skipped.items())
        if len(skipped) == len(files):
            raise GbdError(f"No slide could be tiled: {details}.")
        if skipped:
            logger.warning(f"Skipped {len(skipped):,} of {len(files):,} slides: {details}. See {skipped_path}.")
        table = pd.DataFrame(_list_tiles(output_directory), columns=COLUMNS)
        write_output(table_path, format_csv(table), TILE_TABLE)
    return table


def _validate_settings(size: int, mpp: float | None, downsample: float | None, min_tissue: float) -> TileSettings:
    if mpp is not None and downsample is not None:
        raise GbdError("--mpp and --downsample both set the resolution. Give one of them.")
    if not 16 <= size <= 4096:
        raise GbdError(f"--size must be from 16 to 4096, not {size}.")
    if mpp is not None and not 0 < mpp < math.inf:
        raise GbdError(f"--mpp must be above 0, not {mpp}.")
    if downsample is not None and not 1 <= downsample < math.inf:
        raise GbdError(f"--downsample must be 1 or more, not {downsample}.")
    if not 0 <= min_tissue <= 1:
        raise GbdError(f"--min-tissue must be a fraction from 0 to 1, not {min_tissue}.")
    return TileSettings(size=size, mpp=mpp, downsample=downsample, min_tissue=min_tissue)


def _find_slides(sources: Sequence[str | Path]) -> dict[str, str]:
    """Return each slide's file by name: its path relative to the source, with `_` for `/` and no extension."""
    slides: dict[str, tuple[str, str]] = {}  # By casefolded name.
    for source in (Path(path).expanduser() for path in sources):
        if not source.exists():
            raise GbdError(f"There is no slide or directory at {source}. Check the path.")
        files = dict(_walk_slides(source)) if source.is_dir() else {source.name: str(source.absolute())}
        if masks := find_masks(files):
            logger.warning(f"Left out {len(masks):,} masks that belong to slides: {format_items(sorted(masks), 3)}.")
        for path in sorted(files.keys() - masks):
            suffix = Path(path).suffix if Path(path).suffix[1:].isalpha() else ""
            name = normalize("NFC", path).removesuffix(suffix).removesuffix(".ome").replace("/", "_").strip(" .")
            if (first_file := slides.setdefault(name.casefold(), (name, files[path]))[1]) != files[path]:
                raise GbdError(f"Two slides would have the name {name!r}: {first_file} and {files[path]}. Rename one.")
    if not slides:
        raise GbdError(f"{format_items(sources)} holds no slides or images. Check the path.")
    return dict(slides.values())


def _walk_slides(directory: Path) -> Iterator[tuple[str, str]]:
    for path, file in walk_files(directory):
        is_tile = Path(file).with_name(GRID_FILE).exists()
        if not is_tile and (path.lower().endswith((*SLIDE_SUFFIXES, ".czi")) or is_image(path, file)):
            yield path, file


def _tile_slides(files: dict[str, str], output_directory: Path, settings: TileSettings) -> dict[str, str]:
    """Tile `files`, and return the reason for each one that failed."""
    grids = {name: read_resumable_grid(output_directory / name, file, settings) for name, file in files.items()}
    series_uids = {grid.series for grid in grids.values() if grid}  # A DICOM slide has one file for each level.
    skipped = {}
    for name, file in files.items():
        grid, directory = grids[name], output_directory / name
        if grid and not grid.find_missing_corners(directory):
            logger.info(f"{name}: all {len(grid.corners):,} tiles already exist.")
            continue
        try:
            with open_slide(file, output_directory) as slide:
                if grid or not slide.series_uid or slide.series_uid not in series_uids:
                    series_uids.add(slide.series_uid)
                    write_missing_tiles(slide, grid or plan_grid(slide, file, settings), directory)
        except UnreadableImageError as error:
            skipped[file] = format_error(error)
    return skipped


def _list_tiles(output_directory: Path) -> Iterator[tuple[str, str, int, int, int, int]]:
    """Yield the rows of `tiles.csv`. Incomplete slides are included, since their tiles would otherwise be ungrouped."""
    for directory in sorted(path.parent for path in output_directory.glob(f"*/{GRID_FILE}")):
        if grid := read_grid(directory):
            missing_corners = set(grid.find_missing_corners(directory))
            for x, y in (corner for corner in grid.corners if corner not in missing_corners):
                yield f"{directory.name}/{grid.get_file_name((x, y))}", directory.name, x, y, grid.span, grid.span
