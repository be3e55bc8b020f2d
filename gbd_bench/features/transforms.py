"""Turn images into batches of views: resize once, then crop and flip on the device.

A view is three numbers in [0, 1): the crop's relative top and left offsets, and a value that flips it if below 0.5.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from gbd_bench.core.task import Task
from gbd_bench.features.cache.store import ArrayStore, PackedArrays
from gbd_bench.models.backbones.base import DEFAULT_IMAGE_SIZE
from gbd_bench.models.runtime.device import Hardware

CENTRE_VIEW = (-1.0, -1.0, 1.0)  # Negative offsets centre the crop.
_DEFAULT_RESIZE_PIXELS = 256
_MAX_ASPECT_RATIO = 16  # A longer image is cropped to its middle, or resizing a thin strip would take gigabytes.
_PREFETCH_COUNT = 256

type ReadImage = Callable[[int], Image.Image]


def repeat_centre_view(count: int) -> Tensor:
    return torch.tensor(CENTRE_VIEW).expand(count, 3)


def compute_resize_length(image_size: int) -> int:
    """Return the length of the shorter edge before a crop of `image_size`: 256 for 224, and proportional otherwise."""
    return round(image_size * _DEFAULT_RESIZE_PIXELS / DEFAULT_IMAGE_SIZE)


def format_transform_key(image_size: int) -> str:
    return f"bicubic {compute_resize_length(image_size)}, crop {image_size}"


def resize_image(image: Image.Image, image_size: int = DEFAULT_IMAGE_SIZE) -> NDArray[np.uint8]:
    """Resize the shorter edge of `image` to `compute_resize_length(image_size)`, and return [height, width * 3]."""
    shorter_length, target_length = min(image.size), compute_resize_length(image_size)
    width, height = (min(length, _MAX_ASPECT_RATIO * shorter_length) for length in image.size)
    left, top = (image.width - width) // 2, (image.height - height) // 2
    size = (int(target_length * width / shorter_length), int(target_length * height / shorter_length))
    resized = image.resize(size, Image.Resampling.BICUBIC, (left, top, left + width, top + height))
    return np.asarray(resized).reshape(size[1], -1)


def decode_images(read_image: ReadImage, rows: Sequence[int], image_size: int) -> Iterator[NDArray[np.uint8]]:
    """Yield the resized images of `rows`, which worker threads prefetch."""
    with ThreadPoolExecutor(min(16, torch.get_num_threads())) as pool:
        yield from pool.map(lambda row: resize_image(read_image(row), image_size), rows, buffersize=_PREFETCH_COUNT)


@dataclass(frozen=True)
class PackedImages:
    """Resized images of any shapes, packed into one uint8 tensor on the host or the GPU."""

    data: Tensor
    offsets: Tensor
    shapes: Tensor
    image_size: int

    @classmethod
    def from_arrays(cls, arrays: Sequence[NDArray[np.uint8]], image_size: int, hardware: Hardware) -> PackedImages:
        sizes = torch.tensor([array.size for array in arrays])
        data = hardware.copy_to_device(torch.from_numpy(np.concatenate([array.reshape(-1) for array in arrays])))
        shapes = hardware.copy_to_device(torch.tensor([array.shape for array in arrays]))
        return cls(data, hardware.copy_to_device(sizes.cumsum(0) - sizes), shapes, image_size)

    def crop_views(self, rows: Tensor, views: Tensor, hardware: Hardware) -> Tensor:
        """Return pixels [B, 3, S, S] in [0, 1] on the device, for `rows` [B] and `views` [B, 3]."""
        if not self.data.is_cpu:
            rows, views = hardware.copy_to_device(rows), hardware.copy_to_device(views)
        height, stride = self.shapes[rows].unbind(1)
        margins = torch.stack([height, stride // 3], 1) - self.image_size
        fractions = views[:, :2].double()
        top, left = torch.where(fractions < 0, (margins / 2).round(), fractions * (margins + 1)).long().unbind(1)
        lines = top[:, None] + torch.arange(self.image_size, device=top.device)
        starts = (self.offsets[rows] + 3 * left)[:, None] + lines * stride[:, None]
        # Each line of a crop is contiguous, so one gather over a sliding window extracts all the crops.
        crops = hardware.copy_to_device(self.data.unfold(0, 3 * self.image_size, 1)[starts]).unflatten(2, (-1, 3))
        flip_mask = hardware.copy_to_device(views[:, 2] < 0.5)[:, None, None, None]
        return torch.where(flip_mask, crops.flip(2), crops).permute(0, 3, 1, 2) / 255


def upload_arrays(arrays: PackedArrays, hardware: Hardware) -> tuple[Tensor, Tensor]:
    """Return the flat data and the offsets of `arrays`: on the GPU if they fit, and otherwise still memory-mapped."""
    data, offsets = torch.from_numpy(arrays.data), torch.from_numpy(arrays.offsets)
    sizes = torch.from_numpy(arrays.shapes).prod(1)
    if not hardware.has_free_memory(int(sizes.sum()) * data.itemsize):
        return data, offsets
    device_data = data.new_empty(int(sizes.sum()), device=hardware.device)
    for target, offset in zip(device_data.split(sizes.tolist()), offsets.tolist(), strict=True):
        target.copy_(data[offset : offset + len(target)], non_blocking=True)
    return device_data, (sizes.cumsum(0) - sizes).to(hardware.device)


def load_resized_images(task: Task, hardware: Hardware, image_size: int = DEFAULT_IMAGE_SIZE) -> PackedImages:
    """Return all resized images of `task`, through the cache."""
    store = ArrayStore("images", "uint8", transform=format_transform_key(image_size))
    decode_rows = partial(decode_images, task.read_image, image_size=image_size)
    arrays = store.get_or_compute(task.content_hashes, decode_rows, f"{len(task):,} resized images")
    data, offsets = upload_arrays(arrays, hardware)
    return PackedImages(data, offsets, torch.from_numpy(arrays.shapes).to(data.device), image_size)


def stream_pixels(
    read_image: ReadImage, rows: Sequence[int], views: Tensor, hardware: Hardware, image_size: int = DEFAULT_IMAGE_SIZE
) -> Iterator[Tensor]:
    """Yield chunks of the `views` [n, 3] of `rows`, bypassing the cache. Consecutive equal rows are decoded once."""
    distinct_rows = [row for row, _ in groupby(rows)]
    decoded = zip(distinct_rows, decode_images(read_image, distinct_rows, image_size), strict=True)
    arrays: dict[int, NDArray[np.uint8]] = {}
    for start in range(0, len(rows), hardware.chunk_size):
        chunk = slice(start, start + hardware.chunk_size)
        arrays = {row: arrays[row] for row in rows[chunk] if row in arrays}
        while not arrays.keys() >= set(rows[chunk]):
            arrays.update([next(decoded)])
        index_by_row = {row: index for index, row in enumerate(arrays)}
        images = PackedImages.from_arrays(list(arrays.values()), image_size, hardware)
        yield images.crop_views(torch.tensor([index_by_row[row] for row in rows[chunk]]), views[chunk], hardware)
