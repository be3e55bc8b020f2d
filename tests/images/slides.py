"""Create synthetic slides: rectangles of two stains on glass, in an Aperio-style pyramidal TIFF."""

import numpy as np
import tifffile

GLASS = (238, 236, 240)
STAINS = {"pink": (225, 130, 170), "purple": (100, 60, 160)}


def get_stain_regions(size):
    """Return each stain's (left, top, right, bottom). The layout is not symmetric under any flip or rotation."""
    fractions = {"pink": (0.1, 0.05, 0.6, 0.35), "purple": (0.55, 0.6, 0.85, 0.95)}
    return {stain: tuple(round(size * fraction) for fraction in box) for stain, box in fractions.items()}


def get_dominant_stain(size, x, y, span):
    """Return the stain that covers the largest fraction of a tile, and that fraction."""
    fractions = {
        stain: max(0, min(x + span, right) - max(x, left)) * max(0, min(y + span, bottom) - max(y, top)) / span**2
        for stain, (left, top, right, bottom) in get_stain_regions(size).items()
    }
    return max(fractions.items(), key=lambda item: item[1])


def paint_region(size, left, top, extent, step=1, seed=0):
    """Return [extent,extent,3] pixels from (left, top), downsampled by `step`."""
    xs, ys = left + step * np.arange(extent), top + step * np.arange(extent)
    pixels = np.full((extent, extent, 3), GLASS, np.int16)
    for stain, box in get_stain_regions(size).items():
        inside = ((box[1] <= ys) & (ys < box[3]))[:, None] & (box[0] <= xs) & (xs < box[2])
        if inside.any():
            noise = np.random.default_rng([seed, left, top]).integers(-12, 13, (extent, extent, 1))
            pixels[inside] = (STAINS[stain] + noise)[inside]
    return pixels.astype(np.uint8)


def write_slide(path, size, mpp=0.5, steps=(1, 4), seed=0):
    """Write a slide tile by tile, so that any `size` takes little memory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tifffile.TiffWriter(path) as tiff:
        for step in steps:
            starts = range(0, size // step * step, 256 * step)
            tiff.write(
                (paint_region(size, left, top, 256, step, seed) for top in starts for left in starts),
                shape=(size // step, size // step, 3),
                dtype="uint8",
                tile=(256, 256),
                compression="jpeg",
                subfiletype=int(step > 1),
                description=f"Aperio Image Library\n{size}x{size}|MPP = {mpp}" if mpp else None,
                metadata=None,
            )
    return path
