"""Decode TIFF of any sample type and layout with tifffile, including ImageJ and OME channels and stacks."""

import io
import logging
import math
import operator
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from imagecodecs import tiff_decode
from numpy.typing import NDArray
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile, TiffPage, TiffPageSeries

from gbd_bench.io.images import samples
from gbd_bench.io.images.channels import create_composite
from gbd_bench.io.images.memory_map import map_samples
from gbd_bench.io.images.raster import decode_raster
from gbd_bench.io.images.samples import DecodedImage, Samples, UnreadableImageError, convert_to_rgb, scale_to_uint8

_ORIENTATION_TAG, _XMP_TAG, _MICRO_MANAGER_TAG = 274, 700, 51123
_JPEG_CODECS = {COMPRESSION.JPEG, COMPRESSION.OJPEG}
_OBSOLETE_CODECS = (COMPRESSION.OJPEG, COMPRESSION.CCITTRLE, COMPRESSION.CCITTFAX3, COMPRESSION.CCITTFAX4)
_ALPHA_TYPES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # Its messages do not name the file.


def open_tiff(source: io.BytesIO | str) -> TiffFile:
    """Open `source` without the other files of its acquisition, so that its hash covers all of its pixels."""
    tiff = TiffFile(source, _multifile=False, is_mmstack=False, is_ndtiff=False)
    if not tiff.pages:
        tiff.close()
        raise UnreadableImageError("damaged: a TIFF without an image, perhaps truncated")
    return tiff


def decode_tiff(data: bytes, channels: Sequence[str] = ()) -> DecodedImage:
    # Closing the stream frees the bytes immediately. tifffile's reference cycles would retain them.
    with io.BytesIO(data) as stream, open_tiff(stream) as tiff:
        series_index, image, notes = _select_main_image(tiff)
        page = image.keyframe
        samples.validate_image_size(page.imagewidth * page.imagelength, image.nbytes)
        is_first_page_only = series_index == 0 and image.size == page.size
        if is_first_page_only and _requires_pillow(page):
            decoded = decode_raster(data)._replace(notes=notes)
            if channels and page.samplesperpixel > 1:
                return create_composite(Samples(np.asarray(decoded.content)), tiff, 0, channels)
            return decoded
        values, axis_notes = _reduce_to_plane(_read_values(image, data), image.axes, selects_channels=bool(channels))
        values = samples.apply_orientation(values, page.tags.valueof(_ORIENTATION_TAG, 1))
        content, has_default_rendering, channel_notes = _interpret_values(values, tiff, series_index, page, channels)
        return DecodedImage(content, has_default_rendering and is_first_page_only, notes + axis_notes + channel_notes)


def map_tiff(tiff: TiffFile, temporary_directory: Path) -> Image.Image | Samples:
    """Return the main image of a TIFF of any size, with memory-mapped samples and without orienting it."""
    series_index, image, _ = _select_main_image(tiff)
    _require_decodable_page(image.keyframe)
    values, _ = _reduce_to_plane(map_samples(image, temporary_directory), image.axes, selects_channels=False)
    return _interpret_values(values, tiff, series_index, image.keyframe, channels=()).content


def _require_decodable_page(page: TiffPage) -> None:
    if page.dtype is None or not page.size:
        raise UnreadableImageError("damaged: a TIFF without samples of a known type")
    if page.compression not in TIFF.DECOMPRESSORS:
        name = getattr(page.compression, "name", page.compression)
        raise UnreadableImageError(f"TIFF compressed with {name}, which has no decoder")
    end_offsets = map(operator.add, page.dataoffsets, page.databytecounts, strict=False)
    if page.compression != COMPRESSION.NONE and max(end_offsets) > page.parent.filehandle.size:
        raise UnreadableImageError("damaged: a TIFF that is truncated")  # Some codecs would pad the missing data.


def _read_values(image: TiffPage | TiffPageSeries, data: bytes) -> NDArray[Any]:
    """Decode the samples, with fast paths for 8-bit pages that are uncompressed or LZW-compressed RGB."""
    _require_decodable_page(page := image.keyframe)
    if image is page and page.dtype == np.uint8 and page.bitspersample == 8:
        if page.is_final and page.dataoffsets[0] + page.nbytes <= len(data):
            return np.ndarray(page.shape, np.uint8, data, page.dataoffsets[0])
        if page.compression == COMPRESSION.LZW and page.photometric == PHOTOMETRIC.RGB:
            return tiff_decode(data).reshape(page.shape)  # libtiff takes two thirds of the time.
    return image.asarray(maxworkers=1)


def _select_main_image(tiff: TiffFile) -> tuple[int, TiffPage | TiffPageSeries, tuple[str, ...]]:
    """Return the index of the first largest series, the series, and notes. Smaller ones are previews or labels."""
    page = tiff.pages.first
    # A long stack may have a header only for its first plane.
    if not (tiff.pages.is_multipage or page.is_imagej or page.is_stk or "truncated" in page.description):
        return 0, page, ()  # Parsing the series would double the time for a single-page file.
    areas = [series.keyframe.imagewidth * series.keyframe.imagelength for series in tiff.series]
    index = areas.index(max(areas))
    notes = ("took the first of several images",) if areas.count(areas[index]) > 1 else ()
    return index, tiff.series[index], notes


def _requires_pillow(page: TiffPage) -> bool:
    """Return whether `page` uses YCbCr or Lab colour, an obsolete codec or XMP orientation, which Pillow supports."""
    if page.bitspersample not in (1, 8) or page.samplesperpixel > 3 or page.parent.is_bigtiff:
        return False
    is_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression not in TIFF.IMAGE_COMPRESSIONS - _JPEG_CODECS
    return (
        page.compression in _OBSOLETE_CODECS
        or page.photometric == PHOTOMETRIC.CIELAB
        or (is_ycbcr and (page.is_subsampled or page.compression != COMPRESSION.NONE))
        or (_XMP_TAG in page.tags and b"tiff:Orientation" in bytes(page.tags[_XMP_TAG].value))
    )


def _reduce_to_plane(values: NDArray[Any], axes: str, selects_channels: bool) -> tuple[NDArray[Any], tuple[str, ...]]:
    """Return [H, W, C] values, and notes. `axes` has tifffile's codes, where Q and I are pages of unknown meaning."""
    if axes in ("YX", "YXS"):
        return np.atleast_3d(values), ()
    if axes == "QYX" and 2 * values.shape[2] < min(values.shape[:2]):
        axes = "YXS"  # A channels-last array, which tifffile saves as one page per row.
    sizes = dict(zip(axes, values.shape, strict=True))
    if selects_channels and sizes.get("C", 1) == sizes.get("S", 1) == 1:
        axes = axes.replace("I", "C", 1) if "I" in axes else "C".join(axes.rsplit("Q", 1))
    notes = []
    for index, axis in reversed(list(enumerate(axes))):
        if axis in "YXCS":
            continue
        length = values.shape[index]
        if length > 1 and axis in "ZQI" and sizes.get("S", 1) == 1:
            values = np.fmax.reduce(values, index)
            hint = "" if axis == "Z" else " (if its pages are channels, list them with --channels)"
            notes.append(f"took the maximum projection of a stack{hint}")
        else:
            values = values.take(length // 2, index)
            if length > 1:
                notes.append("took the middle frame of several")
        axes = axes[:index] + axes[index + 1 :]
    values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
    return values.reshape(*values.shape[:2], math.prod(values.shape[2:])), tuple(dict.fromkeys(notes))


def _interpret_values(
    values: NDArray[Any], tiff: TiffFile, series_index: int, page: TiffPage, channels: Sequence[str]
) -> DecodedImage:
    """Apply the photometric interpretation, bit depth and extra samples of `page` to [H, W, C] `values`."""
    photometric, bit_depth, channel_count = page.photometric, page.bitspersample, values.shape[2]
    if photometric == PHOTOMETRIC.PALETTE and channel_count == 1 and page.colormap is not None:
        is_16_bit = bool(page.colormap.max() > 255)  # Some writers fill the 16-bit table with 8-bit colours.
        palette = (page.colormap >> 8 if is_16_bit else page.colormap).astype(np.uint8).T
        return DecodedImage(Samples(palette.take(values[..., 0], 0, mode="clip")), has_default_rendering=is_16_bit)
    if photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB, PHOTOMETRIC.ITULAB, PHOTOMETRIC.CFA):
        raise UnreadableImageError(f"TIFF in {bit_depth}-bit {PHOTOMETRIC(photometric).name}; save it as RGB")
    if values.dtype.kind == "c":
        values = np.abs(values)
    elif isinstance(bit_depth, tuple):  # Such as RGB 565, which tifffile has already expanded.
        bit_depth = 8
    elif bit_depth < 8:
        values = scale_to_uint8(values.astype(np.uint8), 2**bit_depth - 1)
    sample_type, white_level = _get_sample_format(values.dtype, bit_depth)
    is_8_bit = not sample_type
    if photometric == PHOTOMETRIC.SEPARATED and channel_count in (4, 5):
        return DecodedImage(_convert_colour_space(values[..., :4], white_level, "CMYK"), has_default_rendering=is_8_bit)
    if photometric == PHOTOMETRIC.YCBCR and page.compression not in _JPEG_CODECS:  # The JPEG decoder returns RGB.
        return DecodedImage(_convert_colour_space(values[..., :3], white_level, "YCbCr"), has_default_rendering=False)

    if sample_type == "16-bit":
        sample_type = f"{_read_significant_bits(tiff, series_index, page)}-bit"
    primary_count = 3 if photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.LINEAR_RAW) else 1
    stored = Samples(values, sample_type, inverted=photometric == PHOTOMETRIC.MINISWHITE)
    if channel_count == 1 or (channel_count == primary_count and not channels):
        return DecodedImage(stored, has_default_rendering=is_8_bit)
    if channel_count == primary_count + 1 and not channels and page.extrasamples:
        extra = values[..., -1]
        if page.extrasamples[0] in _ALPHA_TYPES and _is_opacity(extra, white_level, tiff, is_8_bit):
            return DecodedImage(_separate_alpha(stored, white_level, page), has_default_rendering=is_8_bit)
        if is_8_bit and extra.min() == extra.max():  # Padding to four bytes.
            return DecodedImage(replace(stored, values=values[..., :-1]), has_default_rendering=primary_count == 3)
    return create_composite(stored, tiff, series_index, channels)


def _get_sample_format(dtype: np.dtype, bit_depth: int) -> tuple[str, float]:
    """Return the `Samples.sample_type` and the white level."""
    if dtype.kind == "u":
        return (f"{bit_depth}-bit", 2**bit_depth - 1) if bit_depth > 8 else ("", np.iinfo(dtype).max)
    if dtype.kind == "f":
        return f"{bit_depth}-bit float", 1.0
    return f"signed {bit_depth}-bit", np.iinfo(dtype).max


def _convert_colour_space(values: NDArray[Any], white_level: float, mode: str) -> Image.Image:
    return convert_to_rgb(Image.frombytes(mode, values.shape[1::-1], scale_to_uint8(values, white_level).tobytes()))


def _read_significant_bits(tiff: TiffFile, series_index: int, page: TiffPage) -> int:
    """Return the camera's bit depth from the OME or Micro-Manager metadata of a 16-bit file, or 16."""
    depths = re.findall(r'<(?:\w+:)?Pixels\s[^>]*?SignificantBits="(\d\d?)"', tiff.ome_metadata or "")[series_index:]
    if isinstance(metadata := page.tags.valueof(_MICRO_MANAGER_TAG), dict):
        depths.append(str(metadata.get("BitDepth")))
    return next((int(depth) for depth in depths if depth.isdecimal() and 8 < int(depth) < 16), 16)


def _is_opacity(channel: NDArray[Any], white_level: float, tiff: TiffFile, is_8_bit: bool) -> bool:
    """Return whether a `channel` tagged as alpha is opacity. Scientific software tags any fourth channel as alpha."""
    is_scientific = not is_8_bit or tiff.is_shaped or tiff.is_ome or tiff.is_imagej
    return not is_scientific or 2 * int(np.count_nonzero(channel == white_level)) >= channel.size


def _separate_alpha(stored: Samples, white_level: float, page: TiffPage) -> Samples:
    colour, alpha = stored.values[..., :-1], stored.values[..., -1:]
    if page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA:  # The colours are premultiplied.
        straight = np.divide(colour * float(white_level), alpha, out=np.zeros(colour.shape), where=alpha > 0)
        colour = straight.clip(max=white_level).astype(colour.dtype)
    return replace(stored, values=colour, opacity=scale_to_uint8(alpha[..., 0], white_level))
