"""Memory-map the samples of a TIFF of any size."""

import mmap
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import TiffPage, TiffPageSeries

from gbd_bench.core.paths import require_disk_space

_READ_BUFFER_BYTES = 2**24


def map_samples(image: TiffPage | TiffPageSeries, temporary_directory: Path) -> NDArray[Any]:
    """Map the file itself if its samples are contiguous, and otherwise a decoded copy in `temporary_directory`."""
    keyframe = image.keyframe
    pages = [image] if isinstance(image, TiffPage) else list(image)
    if keyframe.is_memmappable and (isinstance(image, TiffPage) or image.dataoffset is not None):
        return image.asarray(out="memmap")
    purpose = f"Unpacking {keyframe.parent.filename}"
    require_disk_space(temporary_directory, image.nbytes, purpose, "Choose another --out.")
    with tempfile.TemporaryFile(dir=temporary_directory) as file:
        values = np.memmap(file, np.dtype(keyframe.dtype), "w+", shape=(len(pages), *keyframe.shaped))
    for page_index, page in enumerate(pages):
        segments = page.segments(maxworkers=1, buffersize=_READ_BUFFER_BYTES) if page else ()
        for segment, (plane, z, y, x, _), _ in segments:
            if segment is not None:
                depth, height, width = segment.shape[:3]
                target = values[page_index, plane, z : z + depth, y : y + height, x : x + width]
                target[...] = segment[tuple(map(slice, target.shape))]  # Edge tiles are padded.
            if x == 0:
                release_mapped_pages(values)
    return values.reshape(image.shape)


def release_mapped_pages(values: NDArray[Any]) -> None:
    """Release the resident memory of `values` if it is memory-mapped."""
    base: Any = values
    while isinstance(base, np.ndarray):
        base = base.base
    if isinstance(base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        base.madvise(mmap.MADV_DONTNEED)
