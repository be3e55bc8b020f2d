"""Resize whole images for an encoder. The benchmark's centre crop would miss a finding near the edge."""

import hashlib
from dataclasses import replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from gbd_bench.core.task import Task
from gbd_bench.features.transforms import compute_resize_length

MIN_DECODE_PIXELS = 224  # A JPEG is decoded at down to 1/8 scale, as long as both edges have this length.


def convert_to_tensor(image: Image.Image) -> Tensor:
    """Return uint8 pixels [3, H, W] in the channels-last layout, for which `resize_pixels` is fastest."""
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)


def resize_pixels(pixels: Tensor, height: int, width: int) -> Tensor:
    """Resize uint8 `pixels` [3, H, W] like Pillow's bicubic filter, in a third of the time."""
    return F.interpolate(pixels[None], (height, width), mode="bicubic", antialias=True)[0]


def convert_to_image(pixels: Tensor) -> Image.Image:
    return Image.fromarray(pixels.permute(1, 2, 0).numpy())


def fit_images_to_crop(task: Task, image_size: int) -> Task:
    """Return `task` with each image resized to the centre crop of `image_size` and padded by reflection.

    A pipeline that crops then evaluates on the whole image, and trains on translated copies of it.
    """
    margin = compute_resize_length(image_size) - image_size
    leading_margin = round(margin / 2)

    def read_padded_image(row: int) -> Image.Image:
        square = resize_pixels(convert_to_tensor(task.read_image(row)), image_size, image_size)
        return convert_to_image(F.pad(square, (leading_margin, margin - leading_margin) * 2, mode="reflect"))

    hashes = [hashlib.sha256(f"{key} whole at {image_size}".encode()).hexdigest() for key in task.content_hashes]
    return replace(task, read_image=read_padded_image, content_hashes=hashes)
