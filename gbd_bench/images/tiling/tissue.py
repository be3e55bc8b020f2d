"""Detect the tiles that contain tissue, by thresholding an overview with 8 x 8 pixels per tile."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from gbd_bench.io.images.samples import Samples, scale_to_uint8
from gbd_bench.io.images.slides import Slide

_TILE_PIXELS = 8  # The width of a tile in the overview.
_READ_WIDTH_PIXELS = 2048
_MIN_BACKGROUND_FRACTION = 0.05


def find_tissue_tiles(slide: Slide, span: int, min_tissue: float) -> list[tuple[int, int]]:
    """Return the (x, y) corners of the tiles, `span` pixels wide, whose tissue fraction is at least `min_tissue`."""
    corners = [(x, y) for y in _list_offsets(slide.size[1], span) for x in _list_offsets(slide.size[0], span)]
    if not min_tissue:
        return corners
    mask = _compute_tissue_mask(_read_overview(slide, span))

    def get_window(offset: int) -> slice:
        return slice(offset * _TILE_PIXELS // span, offset * _TILE_PIXELS // span + _TILE_PIXELS)

    return [(x, y) for x, y in corners if mask[get_window(y), get_window(x)].mean() >= min_tissue]


def _list_offsets(length: int, span: int) -> list[int]:
    """List the tile offsets along an axis. A margin of a quarter tile or more gets a last, overlapping tile."""
    offsets = list(range(0, length - span + 1, span))
    return [*offsets, length - span] if 4 * (length % span) >= span else offsets


def _read_overview(slide: Slide, span: int) -> NDArray[np.uint8]:
    """Return the [H,W,3] overview. It is read in blocks, since a slide may have no low-resolution level."""
    level_downsample = max(factor for factor in slide.downsamples if factor <= max(1, span / _TILE_PIXELS))
    step = _TILE_PIXELS * max(1, int(_READ_WIDTH_PIXELS * level_downsample / span))
    width, height = (length * _TILE_PIXELS // span for length in slide.size)
    rows = []
    for top in range(0, height, step):
        row = []
        for left in range(0, width, step):
            right, bottom = min(left + step, width), min(top + step, height)
            x0, y0, x1, y1 = (offset * span // _TILE_PIXELS for offset in (left, top, right, bottom))
            block = slide.read_region((x0, y0, x1, y1), (right - left, bottom - top))
            row.append(block.values if isinstance(block, Samples) else np.asarray(block))
        rows.append(np.hstack(row))
    values = np.vstack(rows)
    return _convert_to_rgb(values, block.colours is not None) if isinstance(block, Samples) else values


def _convert_to_rgb(values: NDArray, has_stains: bool) -> NDArray[np.uint8]:
    """Scale [H,W,C] `values` to [H,W,3]. Grey or stain channels become the largest signal above the camera's offset."""
    levels = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    if has_stains or levels.shape[2] != 3:
        levels = (levels - np.quantile(levels, 0.02, axis=(0, 1))).max(2, keepdims=True)
    return np.broadcast_to(scale_to_uint8(levels, float(np.quantile(levels, 0.999)) or 1), (*values.shape[:2], 3))


def _compute_tissue_mask(overview: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Return an [H,W] mask that excludes the glass or dark field, and the white or black of unscanned areas."""
    colours = overview.astype(np.int16)
    minimum, maximum = colours.min(2), colours.max(2)
    is_pale, is_dark = (minimum > 190) & (maximum - minimum < 20), maximum < 48
    is_glass = is_pale & (minimum < 254)
    has_glass = is_glass.mean() >= _MIN_BACKGROUND_FRACTION
    if has_glass or is_pale.mean() > is_dark.mean():
        white = np.median(colours[is_glass], 0).astype(np.int16) if has_glass else 255
        return ((white - colours).max(2) > 16) & (maximum > 8)
    black = np.median(colours[is_dark], 0).astype(np.int16) if is_dark.mean() >= _MIN_BACKGROUND_FRACTION else 0
    foreground = Image.fromarray(((colours - black).max(2) > 6).astype(np.uint8))
    return np.asarray(foreground.filter(ImageFilter.MaxFilter(3))) > 0  # Dilated, since fluorescent cells are sparse.
