"""Fit intensity scales, which map stored values to 8 bits identically for a group of images."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

_MAX_OUTLIER_BLOCK_COUNT = 4  # The number of 2 x 2 pixel blocks that may be entirely hot or dead.
_UNCLIPPED_FILE_FRACTION = 0.95
_WHITE_LEVELS = (1.0, *(2.0**bits - 1 for bits in range(8, 33)))


class IntensityScale(NamedTuple):
    """The black level and the white level of each channel."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    def map_values(self, values: NDArray[Any]) -> NDArray[Any]:
        """Map [H, W, C] `values` linearly to floats clipped to [0, 255]. NaN is preserved."""
        dtype = np.result_type(values.dtype, np.float32)
        low, high = np.array(self.low, dtype), np.array(self.high, dtype)
        levels = values - low
        with np.errstate(over="ignore"):
            levels *= 255 / (high - low)
        return levels.clip(0, 255, out=levels)


def compute_value_range(values: NDArray[Any]) -> list[float]:
    """Return [min, max, min, max, ...] for the channels of [H, W, C] `values`. A channel of no finite value has NaN."""
    return [bound for channel in range(values.shape[2]) for bound in _compute_plane_range(values[..., channel])]


def _compute_plane_range(plane: NDArray[Any]) -> tuple[float, float]:
    """Return the range of an [H, W] `plane` without hot or dead pixels, by minimum and maximum pooling.

    A defective pixel or column is isolated, whereas even a small bright feature fills a 2 x 2 block.
    """
    plane = np.ascontiguousarray(plane)
    if plane.dtype.kind == "f" and not (finite_mask := np.isfinite(plane)).all():
        if not finite_mask.any():
            return np.nan, np.nan
        plane = np.where(finite_mask, plane, np.median(plane[finite_mask]))
    minimum, maximum = float(plane.min()), float(plane.max())
    height, width = (length // 2 * 2 for length in plane.shape)
    rank = _MAX_OUTLIER_BLOCK_COUNT
    if height * width < 64 * rank:
        return minimum, maximum
    even_rows, odd_rows = plane[0:height:2, :width], plane[1:height:2, :width]
    minima, maxima = np.minimum(even_rows, odd_rows), np.maximum(even_rows, odd_rows)
    minima = np.minimum(minima[:, ::2], minima[:, 1::2]).ravel()
    maxima = np.maximum(maxima[:, ::2], maxima[:, 1::2]).ravel()
    bounds = float(np.partition(maxima, rank)[rank]), float(np.partition(minima, -rank - 1)[-rank - 1])
    low, high = min(bounds), max(bounds)
    floor, ceiling = 2 * low - high, 2 * high - low  # Isolated pixels count unless they would double the range.
    if minimum < floor:
        minimum = float(plane.min(where=plane >= floor, initial=low))
    if maximum > ceiling:
        maximum = float(plane.max(where=plane <= ceiling, initial=high))
    return minimum, maximum


def fit_intensity_scale(ranges: Sequence[Sequence[float]], has_stains: bool) -> IntensityScale:
    """Fit one scale to `ranges`, which has the result of `compute_value_range` for each image.

    The channels share one range, which preserves their balance. Only a stain under 1/8 of it gets a separate range.
    """
    image_ranges = np.array(ranges, float).reshape(len(ranges), -1, 2)  # [image_count, C, 2]
    lows, highs = np.array([_merge_ranges(channel_ranges) for channel_ranges in image_ranges.swapaxes(0, 1)]).T
    shared = _expand_to_bit_depth(lows.min(), highs.max())
    faint_mask = has_stains & (lows < highs) & (highs - lows < (shared[1] - shared[0]) / 8)
    bounds = [_expand_to_bit_depth(lows[i], highs[i]) if is_faint else shared for i, is_faint in enumerate(faint_mask)]
    return IntensityScale(*zip(*bounds, strict=True))


def _merge_ranges(ranges: NDArray[np.float64]) -> tuple[float, float]:
    """Return the union of [n, 2] `ranges` without outliers, so that a few bright artefacts do not darken all images."""
    lows, highs = ranges[~np.isnan(ranges[:, 0])].T
    if not len(lows):
        return 0.0, 0.0
    low = np.quantile(lows, 1 - _UNCLIPPED_FILE_FRACTION, method="lower")
    high = np.quantile(highs, _UNCLIPPED_FILE_FRACTION, method="higher")
    margin = 3 * (high - low) or np.inf  # A rare class may be several times brighter than the others.
    return lows[lows >= low - margin].min(), highs[highs <= high + margin].max()


def _expand_to_bit_depth(low: float, high: float) -> tuple[float, float]:
    """Expand the range to the bit depth in use, such as 12 bits in a 16-bit file, if that leaves 64 output levels."""
    white_level = next((level for level in _WHITE_LEVELS if high <= level), high)
    if low >= 0 and (low == high or high - low >= white_level / 4):
        return 0.0, float(white_level)
    return float(low), float(high if high > low else 0)
