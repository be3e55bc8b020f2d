"""A small dataset of coloured patterns, for tests that train."""

import numpy as np
from PIL import Image

from gbd_bench import make_split, prepare, write_split
from gbd_bench.core.task import Task

CLASS_SIZES = {"amber": 12, "blue": 10, "coral": 8, "dusk": 6}


def make_toy_image(class_index, seed):
    rng = np.random.default_rng([class_index, seed])
    colour = np.random.default_rng(class_index).integers(40, 216, 3)
    noise = rng.normal(0, 25, (6, rng.integers(5, 9), 3))
    return Image.fromarray((colour + noise).clip(0, 255).astype(np.uint8))


def prepare_toy_split(directory):
    """Prepare the dataset `toy` in the current data directory, and return the path of its long-tail split."""
    for class_index, (name, image_count) in enumerate(CLASS_SIZES.items()):
        (directory / "images" / name).mkdir(parents=True, exist_ok=True)
        for seed in range(image_count):
            make_toy_image(class_index, seed).save(directory / "images" / name / f"{seed}.png")
    classes_path = directory / "classes.csv"
    classes_path.write_text("class,parent,normal\namber,warm,1\nblue,cool,1\ncoral,warm,0\ndusk,cool,0\n")
    prepare("toy", directory / "images", classes=classes_path)
    return write_split(make_split("toy", "longtail"), directory / "splits")


def make_toy_task(image_count=20, labelled_count=6):
    labels = np.where(np.arange(image_count) < labelled_count, np.arange(image_count) % 2, -1)
    content_hashes = [f"{row:064x}" for row in range(image_count)]
    return Task(lambda row: make_toy_image(row % 4, row), content_hashes, labels, min(labelled_count, 2), 4)
