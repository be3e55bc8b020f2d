"""Render images as release 0.1 did, for the manifests and models that it saved.

It used the first frame, scaled each image separately, and read only the polarity and palette from a DICOM header.
"""

import io
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from gbd_bench.io.images.raster import decode_16_bit_png, load_oriented_image, open_raster
from gbd_bench.io.images.samples import UnreadableImageError, apply_orientation, convert_to_rgb


def render_raster(data: bytes, min_size: int | None = None) -> Image.Image:
    try:
        image = open_raster(data)
    except UnidentifiedImageError:
        if data.startswith((b"II", b"MM")):
            raise UnreadableImageError("a TIFF that a model of release 0.1 cannot read; run `discover` again") from None
        raise
    if image.mode == "RGB" and any("RGB;16" in str(tile.args) for tile in image.tile):
        if image.format == "PNG":
            return _render_values(decode_16_bit_png(data, image).values[..., :3])
        from tifffile import imread

        values = imread(io.BytesIO(data), key=0)
        return _render_values(apply_orientation(values, image.getexif().get(ExifTags.Base.Orientation, 1)))
    load_oriented_image(image, min_size)
    return convert_to_rgb(_render_values(np.asarray(image)) if image.mode[0] in "IF" else image)


def render_dicom(data: bytes) -> Image.Image:
    from pydicom.pixels import apply_color_lut

    from gbd_bench.io.images.dicom import read_dataset, read_frame

    with warnings.catch_warnings(action="ignore"):
        dataset = read_dataset(data)
        values = read_frame(dataset, 0)
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            values = apply_color_lut(values, dataset)
    image = Image.fromarray(values) if values.dtype == np.uint8 else _render_values(values)
    return convert_to_rgb(ImageOps.invert(image) if dataset.PhotometricInterpretation == "MONOCHROME1" else image)


def _render_values(values: NDArray[Any]) -> Image.Image:
    """Scale to 8 bits by the bit depth in use or, for floats, negative values and narrow ranges, by the extremes."""
    scaled = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    low, high = float(scaled.min()), float(scaled.max())
    white_level = next((2**bits - 1 for bits in (8, 10, 12, 14, 16) if high < 2**bits), high)
    if low == high or (values.dtype.kind in "iu" and low >= 0 and high - low >= white_level / 8):
        low, high = 0, white_level
    scaled -= low
    scaled *= 255 / (high - low)
    return Image.fromarray(scaled.round(out=scaled).clip(0, 255, out=scaled).astype(np.uint8))
