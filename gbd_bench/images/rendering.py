"""Decide how files are rendered as 8-bit RGB: the channels, and one intensity scale for each scale group."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.logging import logger
from gbd_bench.images.metadata import ImageMetadata
from gbd_bench.io.images.intensity import IntensityScale, fit_intensity_scale
from gbd_bench.io.images.reader import DEFAULT_RENDERING, LEGACY_RENDERING, encode_rendering
from gbd_bench.io.images.samples import ChannelNote

type Channels = str | Sequence[str | int]
_MIN_GREY_LEVELS = 20
_MAX_CLIPPED_GREY_LEVELS = 64


class RenderingConfig(BaseModel, frozen=True):
    """The rendering of an image set, stored with a manifest or a model. Those of release 0.1 have None instead."""

    channels: tuple[str, ...] = ()  # Of a multi-channel TIFF, by number from 1 or by name. Empty selects all.
    scales: dict[str, IntensityScale] = {}  # By `ImageMetadata.scale_group`.


def parse_channels(value: Channels | None) -> tuple[str, ...]:
    """Parse the `value` of `--channels`, such as `1,3`, `DAPI,GFP` or `all`."""
    if value is None or value == "all":
        return ()
    channels = tuple(str(item).strip() for item in (value.split(",") if isinstance(value, str) else value))
    if not (channels and all(channel.strip("0") for channel in channels)) or len(set(channels)) < len(channels):
        raise GbdError(
            f"--channels is {value!r}. List distinct channels by number, counting from 1, or by name: "
            "`1,3` or `DAPI,GFP`."
        )
    return channels


def fit_rendering_config(files: dict[str, ImageMetadata], config: RenderingConfig, hint: str = "") -> RenderingConfig:
    """Return `config` with a scale for each group of `files` that lacks one, and log how the files are rendered."""
    notes = Counter(note for metadata in files.values() if metadata.notes for note in metadata.notes.splitlines())
    for note, file_count in sorted(notes.items()):
        logger.warning(f"{_format_file_count(file_count)}: {note}.")
    if config.channels and not any(map(ChannelNote.parse, notes)):
        logger.warning("No file is a TIFF with several channels, so --channels changes nothing.")
    groups: dict[str, dict[str, list[float]]] = defaultdict(dict)
    for file, metadata in files.items():
        if metadata.scale_group:
            groups[metadata.scale_group][file] = metadata.value_range
    scales = dict(config.scales)
    for group, ranges in sorted(groups.items()):
        is_saved = group in scales
        if not is_saved:
            scales[group] = fit_intensity_scale(list(ranges.values()), has_stains=group.endswith("-channel"))
        intervals = [f"{low:g} to {high:g}" for low, high in zip(*scales[group], strict=True)]
        limits = intervals[0] if len(set(intervals)) == 1 else format_items(intervals, 8)
        origin = "the saved" if is_saved else "one"
        logger.info(f"{_format_file_count(len(ranges))} ({group}): {origin} intensity scale, {limits}.")
        _warn_of_poor_fit(ranges, scales[group], hint if is_saved else "")
    return RenderingConfig(channels=config.channels, scales=scales)


def _warn_of_poor_fit(ranges: dict[str, list[float]], scale: IntensityScale, hint: str) -> None:
    """Log the files whose value `ranges` are clipped by `scale`, or have too little contrast on it."""
    extremes = np.array(list(ranges.values())).reshape(len(ranges), -1, 2).transpose(2, 0, 1)  # [2, files, channels]
    low, high = 255 * (extremes - scale.low) / np.subtract(scale.high, scale.low)
    is_clipped = ((low < -_MAX_CLIPPED_GREY_LEVELS) | (high > 255 + _MAX_CLIPPED_GREY_LEVELS)).any(1)
    is_faint = (high > low).any(1) & ~(high - low >= _MIN_GREY_LEVELS).any(1) & ~is_clipped
    problems = {"are clipped by it": is_clipped, f"span under {_MIN_GREY_LEVELS} grey levels on it": is_faint}
    for problem, mask in problems.items():
        if names := [Path(file).name for file, is_affected in zip(ranges, mask, strict=True) if is_affected]:
            logger.warning(f"{len(names):,} of them {problem}: {format_items(names, 3)}. {hint}".strip())


def _format_file_count(count: int) -> str:
    return "1 file" if count == 1 else f"{count:,} files"


def get_renderings(files: Sequence[ImageMetadata], config: RenderingConfig | None) -> list[str]:
    """Return each file's rendering. `config` must have a scale for each of their groups."""
    if config is None:
        return [LEGACY_RENDERING] * len(files)
    by_group = {group: encode_rendering(config.channels, scale) for group, scale in config.scales.items()}
    by_group[""] = encode_rendering(config.channels, None)
    return [DEFAULT_RENDERING if file.has_default_rendering else by_group[file.scale_group] for file in files]
