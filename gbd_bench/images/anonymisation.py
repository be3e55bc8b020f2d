"""Encode copies of images that have no metadata and that any library decodes to the same pixels."""

import io
from collections.abc import Sequence

from PIL import ExifTags, Image

from gbd_bench.images.reader import ImageSource
from gbd_bench.io.images.reader import read_image
from gbd_bench.io.parallel import map_files

_START_OF_SCAN_MARKER = 0xDA
# Comments, and the application segments other than JFIF and Adobe, which define the colour space.
_METADATA_MARKERS = {0xFE, *range(0xE1, 0xEE), 0xEF}


def encode_anonymised_copy(source: ImageSource, as_png: bool = False) -> tuple[bytes, str]:
    """Return the content and extension of a copy that has the pixels of `source`."""
    data = source.read_bytes()
    if not as_png and (jpeg := _strip_jpeg_metadata(data)):
        return jpeg, ".jpg"
    buffer = io.BytesIO()
    read_image(data, source.rendering).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue(), ".png"


def requires_png(sources: Sequence[ImageSource]) -> bool:
    """Return whether any copy must be a PNG. If so all must, since mixed formats could reveal hidden labels."""
    if not all(map(_is_plain_jpeg, sources[:8])):
        return True
    return sum(map_files(_is_plain_jpeg, sources, "Checking formats")) < len(sources)


def _is_plain_jpeg(source: ImageSource) -> bool:
    return _strip_jpeg_metadata(source.read_bytes()) is not None


def _strip_jpeg_metadata(data: bytes) -> bytes | None:
    """Drop the metadata segments without recompression. Return None unless `data` is a regular, upright RGB JPEG."""
    if not data.startswith(b"\xff\xd8\xff"):
        return None
    with Image.open(io.BytesIO(data)) as image:
        if image.format != "JPEG" or image.getexif().get(ExifTags.Base.Orientation, 1) != 1 or image.mode != "RGB":
            return None
    segments, start = [data[:2]], 2
    while data[start : start + 1] == b"\xff" and 0xC0 <= (marker := data[start + 1]) < 0xFF:
        if marker == _START_OF_SCAN_MARKER:
            end = data.find(b"\xff\xd9", start)  # Cameras append records after the end-of-image marker.
            return b"".join([*segments, data[start : end + 2]]) if end > 0 else None
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        if marker not in _METADATA_MARKERS:
            segments.append(data[start:end])
        start = end
    return None
