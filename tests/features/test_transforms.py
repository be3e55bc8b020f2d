import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.transforms import functional as TF

from gbd_bench.core.task import Task
from gbd_bench.features.transforms import load_resized_images, repeat_centre_view, resize_image, stream_pixels
from gbd_bench.models.runtime.device import choose_hardware

SIZES = [(360, 363), (600, 450), (224, 224), (150, 411), (259, 256), (31, 17)]
IMAGES = [
    Image.fromarray(np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8))
    for width, height in SIZES
]
TASK = Task(IMAGES.__getitem__, list("abcdef"), np.full(6, -1), 0, 2)
RESIZE = transforms.Resize(256, transforms.InterpolationMode.BICUBIC)


@pytest.mark.parametrize(("image_size", "resize_length"), [(224, 256), (112, 128), (98, 112)])
def test_the_centre_view_matches_torchvision(image_size, resize_length, device):
    hardware = choose_hardware(device)
    resized = [TF.resize(image, resize_length, transforms.InterpolationMode.BICUBIC) for image in IMAGES]
    expected = torch.stack([TF.to_tensor(TF.center_crop(image, image_size)) for image in resized])
    crops = load_resized_images(TASK, hardware, image_size).crop_views(torch.arange(6), repeat_centre_view(6), hardware)
    torch.testing.assert_close(crops.cpu(), expected)
    rows = [0, 0, 0, 1, 2, 2, 2, 2, 2, 3, 5, 4, 0]
    chunks = stream_pixels(TASK.read_image, rows, repeat_centre_view(len(rows)), hardware, image_size)
    torch.testing.assert_close(torch.cat(list(chunks)).cpu(), expected[rows])


@pytest.mark.parametrize(("offset", "is_flipped"), [(0.0, False), (0.4, True), (1 - 2**-24, True)])
def test_training_views_cover_every_offset_and_flip(offset, is_flipped, device):
    hardware = choose_hardware(device)
    views = torch.tensor([offset, offset, 0.1 if is_flipped else 0.9]).expand(6, 3)
    crops = load_resized_images(TASK, hardware).crop_views(torch.arange(6), views, hardware).cpu()
    for crop, image in zip(crops, map(RESIZE, IMAGES), strict=True):
        top, left = (int(views[0, 0].item() * (length - 223)) for length in (image.height, image.width))
        expected = TF.to_tensor(TF.crop(image, top, left, 224, 224))
        torch.testing.assert_close(crop, expected.flip(2) if is_flipped else expected)


def test_an_extreme_aspect_ratio_is_limited():
    assert resize_image(Image.new("RGB", (50_000, 1))).shape == (256, 3 * 4096)
