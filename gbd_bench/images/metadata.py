"""Decode and hash image files in parallel, and cache the results."""

import hashlib
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from PIL import ExifTags
from PIL.Image import Image

from gbd_bench.core.atomic import write_atomically
from gbd_bench.core.errors import format_error
from gbd_bench.io.filesystem import get_file_signature
from gbd_bench.io.images.intensity import compute_value_range
from gbd_bench.io.images.raster import open_raster
from gbd_bench.io.images.reader import LEGACY_RENDERING, decode_image, read_image, read_image_bytes
from gbd_bench.io.images.samples import DecodedImage, Samples, UnreadableImageError
from gbd_bench.io.parallel import map_files

# The stored names of the fields of `ImageMetadata`, in the same order.
COLUMNS = ("stamp", "width", "height", "bytes", "sha256", "pixels", "ordinary", "kind", "range", "notes")
_MIN_SAVE_INTERVAL_SECONDS = 20.0


class ImageMetadata(NamedTuple):
    """A readable image file.

    Attributes:
        pixel_digest: Equal for identical images in different files. With a `scale_group` it covers the stored samples,
            so it does not depend on the intensity scale.
        scale_group: Files in one group share an intensity scale. Empty if the file needs none.
        value_range: With a `scale_group`, the minimum and maximum of each channel in turn.
        notes: The steps that reduced the file to one RGB image, one per line.
    """

    file_signature: str
    width: int
    height: int
    byte_count: int
    sha256: str
    pixel_digest: str
    has_default_rendering: bool
    scale_group: str
    value_range: list[float]
    notes: str


# Takes files and channels, and yields each file's metadata or the reason why it is unreadable.
type MetadataReader = Callable[[Sequence[str], Sequence[str] | None], Iterator[ImageMetadata | str]]


def hash_files(files: Sequence[str]) -> list[str]:
    """Return each file's SHA-256 hex digest, or "" if it cannot be read."""
    return list(map_files(_hash_file, files, "Verifying images"))


def _hash_file(file: str) -> str:
    try:
        return hashlib.sha256(read_image_bytes(file)).hexdigest()
    except UnreadableImageError:
        return ""


def load_metadata(
    files: Collection[str], cache_path: Path, channels: Sequence[str] | None, reader: MetadataReader
) -> tuple[dict[str, ImageMetadata], dict[str, str]]:
    """Return the metadata of the readable `files`, and the reason for each other one. Saves periodically, to resume."""
    cache = _read_cache(cache_path, channels)
    metadata = {
        file: cache[file] for file in files if file in cache and cache[file].file_signature == get_file_signature(file)
    }
    changed_files = [file for file in files if file not in metadata]
    errors = {}
    last_save_time = time.monotonic()
    for file, result in zip(changed_files, reader(changed_files, channels), strict=True):
        if isinstance(result, str):
            errors[file] = result
        else:
            metadata[file] = result
        if time.monotonic() - last_save_time > max(_MIN_SAVE_INTERVAL_SECONDS, len(metadata) / 5000):
            _write_cache(cache_path, metadata, channels)
            last_save_time = time.monotonic()
    if len(changed_files) > len(errors):
        _write_cache(cache_path, metadata, channels)
    return metadata, errors


def read_metadata_in_parallel(files: Sequence[str], channels: Sequence[str] | None) -> Iterator[ImageMetadata | str]:
    return map_files(partial(read_image_metadata, channels=channels), files, "Checking images")


def read_image_metadata(file: str, channels: Sequence[str] | None = ()) -> ImageMetadata | str:
    return inspect_image(file, channels)[0]


def inspect_image(
    file: str, channels: Sequence[str] | None, min_size: int | None = None
) -> tuple[ImageMetadata | str, Image | None]:
    """Return the metadata of `file` or the reason why it is unreadable. `channels=None` decodes as release 0.1 did.

    With `min_size`, a file that has the default rendering also gives its image, reduced as by `read_image`.
    """
    signature = get_file_signature(file)
    try:
        data = read_image_bytes(file)
        if channels is None:
            decoded = DecodedImage(read_image(data, LEGACY_RENDERING), True)
        else:
            decoded = decode_image(data, channels, min_size)
    except UnreadableImageError as error:
        return format_error(error), None
    content, is_default = decoded.content, decoded.has_default_rendering
    group = content.scale_group if isinstance(content, Samples) else ""
    if isinstance(content, Samples) and (group or content.is_rgb):
        height, width = content.values.shape[:2]
        pixels = np.ascontiguousarray(content.values).data
        value_range = compute_value_range(content.values) if group else []
        if group and np.isnan(value_range).all():
            return "no pixel has a value: all are NaN, infinite or padding", None
    else:
        content = content.render_image() if isinstance(content, Samples) else content
        width, height = content.size
        pixels = memoryview(content.tobytes())
        value_range = []
    sha256, digest = hashlib.sha256(data).hexdigest(), xxhash.xxh3_128_hexdigest(pixels, seed=width)
    if min_size and data.startswith(b"\xff\xd8") and min(width, height) >= min_size:  # A JPEG may have been reduced.
        header = open_raster(data)
        is_transposed = header.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        width, height = (header.height, header.width) if is_transposed else header.size
    notes = "\n".join(decoded.notes)
    metadata = ImageMetadata(signature, width, height, len(data), sha256, digest, is_default, group, value_range, notes)
    if not (min_size and is_default):
        return metadata, None
    return metadata, content.render_image() if isinstance(content, Samples) else content


def _make_cache_header(channels: Sequence[str] | None) -> dict[bytes, bytes]:
    return {b"channels": repr(channels if channels is None else list(channels)).encode()}


def _read_cache(path: Path, channels: Sequence[str] | None) -> dict[str, ImageMetadata]:
    import pyarrow as pa  # Imported here, so that worker processes do not load it.
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(path, page_checksum_verification=True).read()
        files, *columns = (table[name].to_pylist() for name in ("file", *COLUMNS))
    except OSError, ValueError, KeyError, pa.ArrowException:
        return {}  # Missing or corrupt: every file is inspected again.
    if table.schema.metadata != _make_cache_header(channels):
        return {}
    return dict(zip(files, map(ImageMetadata._make, zip(*columns, strict=True)), strict=True))


def _write_cache(path: Path, metadata: dict[str, ImageMetadata], channels: Sequence[str] | None) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = dict(zip(COLUMNS, zip(*metadata.values(), strict=True), strict=False))
    table = pa.table({"file": list(metadata), **columns}, metadata=_make_cache_header(channels))
    with write_atomically(path) as temporary_path:
        pq.write_table(table, temporary_path, use_dictionary=False, write_page_checksum=True)
