import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance

from gbd_bench.images.duplicates import compute_signature, find_near_duplicates
from gbd_bench.io.images.reader import read_image
from tests.images.fixtures import encode_image, make_image

ORIENTATIONS = [None, *Image.Transpose]


def perturb_image(image, orientation):
    image = ImageEnhance.Brightness(image.resize((image.width * 3 // 4, image.height * 3 // 4))).enhance(0.9)
    return read_image(encode_image(image if orientation is None else image.transpose(orientation), "JPEG", quality=60))


def add_frame(image):
    """Mask `image` as an endoscope does: off centre, in a black frame."""
    window = Image.new("L", image.size)
    ImageDraw.Draw(window).ellipse((image.width * 0.2, -5, image.width, image.height + 5), 255)
    return Image.composite(image, Image.new("RGB", image.size), window)


def assert_groups_match_duplicates(images, duplicate_count):
    copies = [perturb_image(images[n], ORIENTATIONS[n % 8]) for n in range(duplicate_count)]
    groups = find_near_duplicates(np.stack([compute_signature(image) for image in images + copies]))
    assert groups[len(images) :].tolist() == groups[:duplicate_count].tolist()
    assert len(set(groups)) == len(images)


@pytest.mark.parametrize("image_count", [1, 8, 900])
def test_duplicates_are_detected_in_all_eight_orientations(image_count, monkeypatch):
    monkeypatch.setattr("gbd_bench.images.duplicates._MAX_LEAF_IMAGES", 200)
    assert_groups_match_duplicates([make_image(n, (96, 64)) for n in range(image_count)], min(image_count, 64))


def test_many_duplicates_of_one_image_form_one_group():
    images = [perturb_image(make_image(0, (96, 64)).resize((96 + n, 64)), ORIENTATIONS[n % 8]) for n in range(40)]
    groups = find_near_duplicates(np.stack([compute_signature(image) for image in [make_image(1, (96, 64)), *images]]))
    assert sorted(np.bincount(groups)) == [1, 40]


@pytest.mark.reference
@pytest.mark.parametrize("name", ["blood_pbc", "dermoscopy_ham10000"])
@pytest.mark.parametrize("transform", [lambda image: image, add_frame], ids=["plain", "framed"])
def test_similar_real_images_are_not_duplicates(shared, name, transform):
    files = sorted((shared / "data/images" / name).glob("*/*"))[::7]
    assert_groups_match_duplicates([transform(read_image(file)) for file in files], 48)
