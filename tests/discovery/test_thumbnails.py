import hashlib
import io
from pathlib import Path

import numpy as np
from PIL import Image

from gbd_bench.discovery.review import thumbnails
from gbd_bench.images.reader import ImageReader


def test_the_thumbnail_size_is_the_largest_that_fits_the_byte_limit(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 255, (4, 60, 120, 3), dtype=np.uint8)
    files = [str(tmp_path / f"{number}.png") for number in range(4)]
    for file, pixels in zip(files, noise, strict=True):
        Image.fromarray(pixels).resize((800, 400)).save(file)
    hashes = [hashlib.sha256(Path(file).read_bytes()).hexdigest() for file in files]
    reader = ImageReader(files, hashes, [""] * 4)
    assert thumbnails.choose_thumbnail_size(files) == thumbnails.THUMBNAIL_SIZES[0]

    monkeypatch.setattr(thumbnails, "MAX_TOTAL_BYTES", 20_000)
    size = thumbnails.choose_thumbnail_size(files)
    larger_size = thumbnails.THUMBNAIL_SIZES[thumbnails.THUMBNAIL_SIZES.index(size) - 1]
    small, larger = thumbnails.load_thumbnails(reader, size), thumbnails.load_thumbnails(reader, larger_size)
    assert sum(map(len, small)) <= 22_000
    assert sum(map(len, larger)) > 18_000
    assert Image.open(io.BytesIO(small[0])).size == (size, size // 2)
