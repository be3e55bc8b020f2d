"""Encode and cache the thumbnails that the review page embeds."""

import io
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gbd_bench.features.cache.store import ArrayStore
from gbd_bench.features.whole_image import MIN_DECODE_PIXELS, convert_to_image, convert_to_tensor, resize_pixels
from gbd_bench.images.reader import ImageReader
from gbd_bench.io.images.reader import UnreadableImageError, read_image

THUMBNAIL_SIZES = (384, 288, 224, 160, 128, 96, 80, 64, 48)
MAX_TOTAL_BYTES = 60_000_000  # A browser loads a page of this size in about a second.
_MAX_SAMPLE_FILES = 16
_MAX_WEBP_PIXELS = 128  # JPEG encodes larger thumbnails ten times as fast. For smaller ones WebP halves the size.


def choose_thumbnail_size(files: Sequence[str]) -> int:
    """Return the largest of `THUMBNAIL_SIZES` at which `files` fit in `MAX_TOTAL_BYTES`, estimated from a sample."""
    sample = []
    for file in sorted(files)[:: math.ceil(len(files) / _MAX_SAMPLE_FILES)]:
        with suppress(UnreadableImageError):
            pixels = convert_to_tensor(read_image(file, min_size=MIN_DECODE_PIXELS))
            sample.append(_downscale(pixels, THUMBNAIL_SIZES[0]))
    for size in THUMBNAIL_SIZES:
        if sum(_encode_thumbnail(pixels, size).size for pixels in sample) * len(files) <= MAX_TOTAL_BYTES * len(sample):
            return size
    return THUMBNAIL_SIZES[-1]


class ThumbnailCache:
    """Thumbnails of at most `size` pixels in width and height, cached by image content."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.store = ArrayStore("images", "uint8", thumbnail=size)
        self._is_missing = self.store.get_miss_predicate()
        self._pending: dict[str, NDArray] = {}

    def add(self, key: str, pixels: Tensor) -> None:
        """Buffer the thumbnail of `pixels` that were already decoded, perhaps at a reduced size. Thread-safe."""
        if self.size <= THUMBNAIL_SIZES[0] and self._is_missing(key):
            self._pending[key] = _encode_thumbnail(pixels, self.size)

    def flush(self) -> None:
        self.store.add_arrays(self._pending)
        self._pending = {}


def load_thumbnails(reader: ImageReader, size: int) -> list[bytes]:
    """Return the thumbnail of each image of `reader` as JPEG or WebP, from the cache if possible."""
    decode_size = size if size > THUMBNAIL_SIZES[0] else MIN_DECODE_PIXELS

    def encode_rows(rows: list[int]) -> Iterator[NDArray]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            yield from pool.map(lambda row: _encode_thumbnail(convert_to_tensor(reader(row, decode_size)), size), rows)

    description = f"{len(reader.files):,} thumbnails"
    records = ThumbnailCache(size).store.get_or_compute(reader.cache_keys, encode_rows, description)
    ends = records.offsets + records.shapes[:, 1]
    return [records.data[start:end].tobytes() for start, end in zip(records.offsets, ends, strict=True)]


def _downscale(pixels: Tensor, size: int) -> Tensor:
    scale = size / max(pixels.shape[1:])
    if scale >= 1:
        return pixels
    return resize_pixels(pixels, *(max(1, round(length * scale)) for length in pixels.shape[1:]))


def _encode_thumbnail(pixels: Tensor, size: int) -> NDArray[np.uint8]:
    image, buffer = convert_to_image(_downscale(pixels, size)), io.BytesIO()
    if max(image.size) > _MAX_WEBP_PIXELS:
        image.save(buffer, "JPEG", quality=80)
    else:
        image.save(buffer, "WEBP", quality=65, method=2)
    return np.frombuffer(buffer.getvalue(), np.uint8)[None]
