"""Create small images and class directories for the tests of datasets and splits."""

import io
import zlib

import numpy as np
from PIL import Image

CLASS_TABLE = "class,parent,normal\nsegmented,myeloid/mature,1\nband,myeloid/mature,1\nblast,myeloid/young,0\nhairy,lymphoid,0\nplasma,lymphoid,0\n"  # noqa: E501
CLASS_SIZES = {"segmented": 9, "band": 4, "blast": 6, "hairy": 3, "plasma": 2}


def make_image(seed, size=(24, 16)):
    """Return a smooth random image. `seed` may be a string."""
    generator = np.random.default_rng(zlib.crc32(str(seed).encode()))
    coarse = generator.integers(0, 256, (size[1] // 4, size[0] // 4, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def encode_image(image, format="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def write_images(root, names):
    """Write a distinct image to each of `names` under `root`."""
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        make_image(name).save(root / name)
    return root


def write_class_directories(root, sizes=CLASS_SIZES):
    return write_images(root, [f"{name}/{n}.png" for name, size in sizes.items() for n in range(size)])
