"""Generate encoded images for timing decoders."""

import io

import numpy as np
from PIL import Image


def encode_noisy_images(image_count: int, size: tuple[int, int], image_format: str = "JPEG") -> list[bytes]:
    """Return images of `size` (width, height) that compress like photographs: about 1.5 bits per pixel as JPEG."""
    rng, encoded_images = np.random.default_rng(0), []
    for _ in range(image_count):
        coarse = Image.fromarray(rng.integers(40, 216, (24, 32, 3), dtype=np.uint8))
        noisy = np.asarray(coarse.resize(size)) + rng.normal(0, 4, (size[1], size[0], 1))
        buffer = io.BytesIO()
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(buffer, image_format, quality=85)
        encoded_images.append(buffer.getvalue())
    return encoded_images
