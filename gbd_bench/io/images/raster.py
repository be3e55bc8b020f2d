"""Decode JPEG, PNG, BMP, WebP and GIF with Pillow."""

import io
import warnings

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from gbd_bench.io.images import samples
from gbd_bench.io.images.samples import DecodedImage, Samples, UnreadableImageError, convert_to_rgb, scale_to_uint8

MAX_TILED_PIXEL_COUNT = 400_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "GIF", "TIFF")
_PNG_BIT_DEPTH_OFFSET = 24

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # Pillow warns below MAX_PIXEL_COUNT.


def open_raster(data: bytes) -> ImageFile.ImageFile:
    """Read the header and validate the size, without decoding the pixels."""
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    samples.validate_image_size(image.width * image.height)
    return image


def load_oriented_image(image: Image.Image, min_size: int | None = None) -> Image.Image:
    """Decode and orient `image` in place. A JPEG may shrink by a factor of up to 8, down to `min_size` pixels."""
    if min_size:
        image.draft(None, (min_size, min_size))
    image.load()
    ImageOps.exif_transpose(image, in_place=True)
    return image


def decode_raster(data: bytes, min_size: int | None = None) -> DecodedImage:
    image = open_raster(data)
    if image.format == "PNG" and data[_PNG_BIT_DEPTH_OFFSET] == 16:
        return DecodedImage(decode_16_bit_png(data, image), has_default_rendering=False)
    is_animated = image.format in ("GIF", "PNG", "WEBP") and getattr(image, "is_animated", False)
    notes = ("took the first frame of an animation",) if is_animated else ()
    return DecodedImage(convert_to_rgb(load_oriented_image(image, min_size)), has_default_rendering=True, notes=notes)


def decode_16_bit_png(data: bytes, image: Image.Image) -> Samples:
    """Decode with imagecodecs. Pillow drops the low byte of 16-bit colour, which has 8 of a 12-bit image's bits."""
    from imagecodecs import png_decode

    # `getexif` decodes the pixels to look for a chunk that follows them, so it is called only if there is one.
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if b"eXIf" in data else 1
    values = samples.apply_orientation(np.atleast_3d(png_decode(data)), orientation)
    if values.shape[2] in (2, 4):
        return Samples(values[..., :-1], "16-bit", opacity=scale_to_uint8(values[..., -1], 65535))
    return Samples(values, "16-bit")


def load_large_raster(file: str, header: bytes) -> Image.Image | None:
    """Load an 8-bit image for tiling, without orienting it, or return None for a 16-bit PNG.

    These formats have no random access, so the entire image is decoded, which takes four bytes per pixel.
    """
    if header.startswith(b"\x89PNG") and header[_PNG_BIT_DEPTH_OFFSET] == 16:
        return None
    previous_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        image = Image.open(file, formats=_FORMATS)
    finally:
        Image.MAX_IMAGE_PIXELS = previous_limit
    if image.width * image.height > MAX_TILED_PIXEL_COUNT:
        image.close()
        raise UnreadableImageError(f"a {image.format} of more than {MAX_TILED_PIXEL_COUNT:,} pixels; save it as a TIFF")
    image.load()
    return image
