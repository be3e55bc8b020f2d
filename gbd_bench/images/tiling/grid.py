"""Plan one slide's tile grid and write its tiles, so that an interrupted call can resume."""

import io
import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import numpy as np
import tifffile
import xxhash
from PIL import Image
from pydantic import BaseModel

from gbd_bench.core.atomic import write_file
from gbd_bench.core.errors import GbdError
from gbd_bench.core.formats import parse_stored_json
from gbd_bench.core.logging import logger
from gbd_bench.core.outputs import OutputDirectory
from gbd_bench.core.paths import require_disk_space
from gbd_bench.core.progress import track_progress
from gbd_bench.images.tiling.directories import GRID_FILE
from gbd_bench.images.tiling.tissue import find_tissue_tiles
from gbd_bench.io.images.reader import translate_decoder_errors
from gbd_bench.io.images.samples import Samples, UnreadableImageError
from gbd_bench.io.images.slides import Slide

_DEFAULT_MPP = 0.5  # A 20x objective.
_MAX_READ_WIDTH_PIXELS = 8192


class TileSettings(BaseModel, frozen=True):
    size: int
    mpp: float | None
    downsample: float | None
    min_tissue: float


class TileGrid(BaseModel):
    """The positions of a slide's tiles. It is saved in their directory before the first one is written."""

    format: Literal[1] = 1
    digest: str  # Distinguishes this slide from another of the same name.
    settings: TileSettings
    span: int  # The width of a tile in the slide's full-resolution pixels.
    extension: Literal[".jpg", ".png", ".tif"]
    corners: list[tuple[int, int]]
    series: str = ""  # `Slide.series_uid`.

    def get_file_name(self, corner: tuple[int, int]) -> str:
        return f"x{corner[0]}_y{corner[1]}{self.extension}"

    def find_missing_corners(self, directory: Path) -> list[tuple[int, int]]:
        """Return the corners of the tiles that are absent from `directory`, or empty, as after a system crash."""
        existing_names = {path.name for path in directory.iterdir() if path.stat().st_size}
        return [corner for corner in self.corners if self.get_file_name(corner) not in existing_names]


def read_grid(directory: Path) -> TileGrid | None:
    path = directory / GRID_FILE
    return parse_stored_json(TileGrid, path.read_bytes(), path) if path.is_file() else None


def read_resumable_grid(directory: Path, file: str, settings: TileSettings) -> TileGrid | None:
    """Return the saved grid, if any. Raise if `directory` has other content: labels may refer to its tiles."""
    if directory.is_file():
        raise GbdError(f"{directory} is a file, where `tile` needs a directory. Choose another --out.")
    grid = read_grid(directory)
    if grid is None:
        OutputDirectory(directory).require_absent(["[!.]*"], "tile")
    elif grid.digest != _compute_slide_digest(file):
        raise GbdError(f"{directory} holds the tiles of another slide than {file}. Choose another --out.")
    elif grid.settings != settings:
        flags = " ".join(f"--{name.replace('_', '-')} {value:g}" for name, value in grid.settings if value is not None)
        raise GbdError(f"{directory} was tiled with {flags}. Give those to resume, or choose another --out.")
    return grid


def _compute_slide_digest(file: str) -> str:
    """Hash the size and the first and last MiB: a slide is too large to hash whole, and a copy has other timestamps."""
    with Path(file).open("rb") as stream:
        head, byte_count = stream.read(2**20), stream.seek(0, os.SEEK_END)
        stream.seek(max(0, byte_count - 2**20))
        return xxhash.xxh3_128_hexdigest(head + stream.read(), seed=byte_count)


def plan_grid(slide: Slide, file: str, settings: TileSettings) -> TileGrid:
    span = round(settings.size * (settings.downsample or _choose_downsample(slide, settings.mpp)))
    if span > min(slide.size):
        raise UnreadableImageError(f"{slide.size[0]} x {slide.size[1]} pixels, smaller than a tile of {span}")
    level_downsample = max(factor for factor in slide.downsamples if factor <= max(1, 1.01 * span / settings.size))
    if span / level_downsample > _MAX_READ_WIDTH_PIXELS:
        raise UnreadableImageError("no level is coarse enough for these tiles; lower --size or the downsample")
    with translate_decoder_errors():
        corners = find_tissue_tiles(slide, span, settings.min_tissue)
        has_raw_samples = isinstance(slide.read_region((0, 0, 1, 1), (1, 1)), Samples)
    if not corners:
        raise UnreadableImageError("no tissue was found; --min-tissue 0 keeps every tile")
    suffix: Literal[".jpg", ".png", ".tif"] = ".tif" if has_raw_samples else ".jpg" if slide.is_whole_slide else ".png"
    digest, series = _compute_slide_digest(file), slide.series_uid
    return TileGrid(digest=digest, settings=settings, span=span, extension=suffix, corners=corners, series=series)


def _choose_downsample(slide: Slide, mpp: float | None) -> float:
    if not mpp:
        factor = max(1, _DEFAULT_MPP / slide.mpp) if slide.is_whole_slide and slide.mpp else 1
    elif not slide.mpp:
        raise UnreadableImageError("its pixel size is not known; give --downsample instead of --mpp")
    elif mpp < slide.mpp / 2:
        raise UnreadableImageError(f"scanned at {slide.mpp:.3g} micrometres per pixel, too coarse for --mpp {mpp:g}")
    else:
        factor = mpp / slide.mpp
    # Scanners call anything from 0.49 to 0.51 mpp "20x". Round such a factor, since resampling would blur every tile.
    return round(factor) if abs(round(factor) / factor - 1) < 0.025 else factor


def write_missing_tiles(slide: Slide, grid: TileGrid, directory: Path) -> None:
    write_file(directory / GRID_FILE, grid.model_dump_json())
    corners, size = grid.find_missing_corners(directory), grid.settings.size

    def extract_tile(x: int, y: int) -> bytes:
        with translate_decoder_errors():
            return _encode_tile(slide.read_region((x, y, x + grid.span, y + grid.span), (size, size)), grid.extension)

    def write_tile(corner: tuple[int, int]) -> None:
        name = grid.get_file_name(corner)
        temporary_path = directory / f".{name}.part"  # `write_file` would call fsync for each tile.
        temporary_path.write_bytes(extract_tile(*corner))
        temporary_path.replace(directory / name)

    description = f"Tiling {directory.name}"
    if corners:
        estimated_bytes = len(extract_tile(*corners[len(corners) // 2])) * len(corners)
        require_disk_space(directory, estimated_bytes, description, "Free some space and run it again.")
    with ThreadPoolExecutor(os.process_cpu_count()) as pool, track_progress(description, len(corners)) as advance:
        for _ in pool.map(write_tile, corners):
            advance(1)
    downsample, existing_count = grid.span / size, len(grid.corners) - len(corners)
    scale = f"{slide.mpp * downsample:.3g} micrometres per pixel" if slide.mpp else f"a downsample of {downsample:g}"
    details = f", of which {existing_count:,} already existed" if existing_count else ""
    logger.info(f"{directory.name}: {len(grid.corners):,} tiles at {scale}{details}.")


def _encode_tile(tile: Image.Image | Samples, extension: str) -> bytes:
    """Encode `tile`. Raw samples keep their values and channels, so that `discover` can fit one scale to all tiles."""
    buffer = io.BytesIO()
    if isinstance(tile, Samples):
        _write_tiff(tile, buffer)
    elif extension == ".jpg":
        tile.save(buffer, "JPEG", quality=95, subsampling=0)
    else:
        tile.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def _write_tiff(tile: Samples, buffer: io.BytesIO) -> None:
    metadata: dict[str, object] = {"UUID": "00000000-0000-0000-0000-000000000000"}  # Fixed, for reproducible bytes.
    if bit_depth := re.fullmatch(r"(\d+)-bit", tile.sample_type):
        metadata["SignificantBits"] = int(bit_depth[1])
    if tile.colours is None:
        planes = tile.values.squeeze()
        photometric = "rgb" if tile.values.shape[2] == 3 else "miniswhite" if tile.inverted else "minisblack"
    else:
        planes, photometric = np.moveaxis(tile.values, 2, 0), "minisblack"
        rgba = np.c_[tile.colours * 255, np.full(len(tile.colours), 255)].round().astype(np.uint8)
        names = {"Name": list(tile.channel_names)} if tile.channel_names else {}
        metadata |= {"axes": "CYX", "Channel": {"Color": rgba.view(">i4")[:, 0].tolist()} | names}
    is_ome = bool(bit_depth) or tile.colours is not None
    tifffile.imwrite(buffer, planes, photometric=photometric, compression="zlib", ome=is_ome, metadata=metadata)
