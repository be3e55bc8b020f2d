"""Read regions of whole slides, with OpenSlide, and of large images."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol
from xml.etree import ElementTree

import numpy as np
from PIL import Image
from tifffile import RESUNIT, TiffFile

from gbd_bench.io.images import reader
from gbd_bench.io.images.memory_map import release_mapped_pages
from gbd_bench.io.images.raster import load_large_raster
from gbd_bench.io.images.samples import Samples, UnreadableImageError, convert_to_rgb
from gbd_bench.io.images.tiff import map_tiff, open_tiff

type Box = tuple[int, int, int, int]  # Left, top, right and bottom, in pixels at full resolution.
type Size = tuple[int, int]
_MICRONS_PER_UNIT: dict[int, int] = {RESUNIT.CENTIMETER: 10_000, RESUNIT.INCH: 25_400}
_MAX_MICRONS_PER_PIXEL = 20.0  # A coarser resolution is that of a screen or a printer.


class Slide(Protocol):
    """An image whose regions any thread can read.

    Attributes:
        mpp: Micrometres per pixel, if the file specifies it.
        downsamples: The downsampling factor of each pyramid level, starting with 1.
        is_whole_slide: Whether OpenSlide reads it.
        series_uid: Equal for the files of one DICOM slide, and otherwise empty.
    """

    size: Size
    mpp: float | None
    downsamples: tuple[float, ...]
    is_whole_slide: bool
    series_uid: str

    def read_region(self, box: Box, size: Size) -> Image.Image | Samples:
        """Return `box` resized to `size`: as `Samples` for stains and high bit depths, and otherwise in RGB."""


@contextmanager
def open_slide(file: str, temporary_directory: Path) -> Iterator[Slide]:
    with reader.translate_decoder_errors(), Path(file).open("rb") as stream:
        header = stream.read(reader.HEADER_BYTES)
    with reader.translate_decoder_errors(header):
        slide = _open_whole_slide(file) or _open_large_image(file, header, temporary_directory)
    try:
        yield slide
    finally:
        if isinstance(slide, _WholeSlide):
            slide.handle.close()


def _open_whole_slide(file: str) -> _WholeSlide | None:
    if not find_spec("openslide"):
        if file.lower().endswith(reader.SLIDE_SUFFIXES):
            raise UnreadableImageError("slides need an extra: pip install 'gbd-bench[slides]'")
        return None
    from openslide import OpenSlide, OpenSlideError

    vendor = OpenSlide.detect_format(file)
    if vendor == "generic-tiff":
        with open_tiff(file) as tiff:  # OpenSlide would convert stains and high bit depths to 8-bit colour.
            if tiff.pages.first.dtype != np.uint8 or tiff.pages.first.samplesperpixel != 3:
                return None
        with suppress(OpenSlideError):  # tifffile has more codecs.
            return _WholeSlide(OpenSlide(file))
        return None
    return _WholeSlide(OpenSlide(file)) if vendor else None


class _WholeSlide:
    """An OpenSlide `handle`. The origin is the corner of the scanned area, as in QuPath."""

    is_whole_slide = True

    def __init__(self, handle: Any) -> None:
        self.handle = handle
        properties = handle.properties
        defaults = {"x": 0, "y": 0, "width": handle.dimensions[0], "height": handle.dimensions[1]}
        x, y, width, height = (int(properties.get(f"openslide.bounds-{name}", defaults[name])) for name in defaults)
        self._origin, self.size = (x, y), (width, height)
        self.mpp = _filter_mpp(float(properties.get("openslide.mpp-x", 0)))
        self.downsamples: tuple[float, ...] = handle.level_downsamples
        self.series_uid: str = properties.get("dicom.SeriesInstanceUID", "")
        self._background_colour = "#" + properties.get("openslide.background-color", "ffffff")

    def read_region(self, box: Box, size: Size) -> Image.Image:
        width, height = box[2] - box[0], box[3] - box[1]
        # A level's downsampling factor is often slightly above its nominal value.
        level = self.handle.get_best_level_for_downsample(1.01 * min(width / size[0], height / size[1]))
        extent = tuple(max(1, round(length / self.downsamples[level])) for length in (width, height))
        region = self.handle.read_region((self._origin[0] + box[0], self._origin[1] + box[1]), level, extent)
        image = Image.new("RGB", region.size, self._background_colour)
        image.paste(region, mask=region)
        return _resize_image(image, size)


class _LargeImage:
    is_whole_slide = False
    series_uid = ""
    downsamples: tuple[float, ...] = (1.0,)

    def __init__(self, content: Image.Image | Samples, mpp: float | None = None) -> None:
        self._content, self.mpp = content, mpp
        self.size: Size = content.size if isinstance(content, Image.Image) else content.values.shape[1::-1]

    def read_region(self, box: Box, size: Size) -> Image.Image | Samples:
        content = self._content
        if isinstance(content, Image.Image):
            return _resize_image(convert_to_rgb(content.crop(box)), size)
        window = np.s_[box[1] : box[3], box[0] : box[2]]
        opacity = None if content.opacity is None else np.array(content.opacity[window])
        values = np.array(content.values[window], content.values.dtype.newbyteorder("="))
        release_mapped_pages(content.values)
        if not content.scale_group and content.colours is None:
            return _resize_image(replace(content, values=values, opacity=opacity).render_image(), size)
        if values.shape[1::-1] != size:
            planes = (Image.fromarray(plane.astype(np.float32)) for plane in np.moveaxis(values, 2, 0))
            means = np.dstack([np.asarray(plane.resize(size, Image.Resampling.BOX)) for plane in planes])
            values = (means if values.dtype.kind == "f" else means.round()).astype(values.dtype)
        return replace(content, values=values, opacity=None)


def _open_large_image(file: str, header: bytes, temporary_directory: Path) -> _LargeImage:
    if header.startswith(reader.TIFF_SIGNATURES) and not reader.is_dicom(header):
        with open_tiff(file) as tiff:
            return _LargeImage(map_tiff(tiff, temporary_directory), _filter_mpp(_read_tiff_mpp(tiff)))
    image = None if reader.is_dicom(header) else load_large_raster(file, header)
    return _LargeImage(image or reader.decode_image(reader.read_image_bytes(file)).content)


def _read_tiff_mpp(tiff: TiffFile) -> float:
    if tiff.ome_metadata:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels[@PhysicalSizeX]")
        if pixels is not None:
            microns_per_unit = {"µm": 1, "nm": 0.001, "mm": 1000}.get(pixels.get("PhysicalSizeXUnit", "µm"), 0)
            return float(pixels.attrib["PhysicalSizeX"]) * microns_per_unit
    page = tiff.pages.first
    is_in_microns = (tiff.imagej_metadata or {}).get("unit") in ("micron", "um", "µm", "\\u00B5m")
    microns_per_unit = 1 if is_in_microns else _MICRONS_PER_UNIT.get(page.resolutionunit, 0)
    return microns_per_unit / page.resolution[0] if page.resolution[0] else 0


def _filter_mpp(mpp: float) -> float | None:
    """Return `mpp` if it is plausible for a microscope, and otherwise None."""
    return mpp if 0 < mpp <= _MAX_MICRONS_PER_PIXEL else None


def _resize_image(image: Image.Image, size: Size) -> Image.Image:
    return image if image.size == size else image.resize(size, Image.Resampling.HAMMING, reducing_gap=1)
