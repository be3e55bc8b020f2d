"""Select the channels of a microscopy image, and assign each a colour in the composite."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from tifffile import TiffFile

from gbd_bench.core.errors import format_items
from gbd_bench.io.images.samples import ChannelNote, DecodedImage, Samples, UnreadableImageError

_IMAGEJ_COLOURS = {
    "red": (1, 0, 0), "green": (0, 1, 0), "blue": (0, 0, 1), "grey": (1, 1, 1),
    "cyan": (0, 1, 1), "magenta": (1, 0, 1), "yellow": (1, 1, 0),
}  # fmt: skip


def create_composite(samples: Samples, tiff: TiffFile, series_index: int, channels: Sequence[str]) -> DecodedImage:
    """Select `channels` in the default colours or, if it is empty, all channels in the file's colours if it has any."""
    channel_count = samples.values.shape[2]
    names, file_colours = _read_channel_metadata(tiff, series_index, channel_count)
    colours, description = _get_default_colours(len(channels) or channel_count)
    if channels:
        values = samples.values[..., [_find_channel_index(channel, names, channel_count) for channel in channels]]
        if len(channels) == 1:
            composite, note = replace(samples, values=values), f"{ChannelNote.SINGLE_CHANNEL} {channels[0]} in grey"
        else:
            composite = replace(samples, values=values, colours=colours)
            note = f"{ChannelNote.COMPOSITE} of channels {', '.join(channels)} {description}"
    else:
        if len(set(file_colours)) == len(file_colours) == channel_count and all(map(any, file_colours)):
            colours, description = np.array(np.divide(file_colours, 255), np.float32), "in the file's own colours"
        channel_names = tuple(names) if len(names) == channel_count and all(names) else ()
        composite = replace(samples, colours=colours, channel_names=channel_names)
        note = f"{ChannelNote.COMPOSITE} of {channel_count} channels {description} (--channels chooses others)"
    return DecodedImage(composite, has_default_rendering=False, notes=(note,))


def _find_channel_index(channel: str, names: list[str], channel_count: int) -> int:
    """Resolve `channel`, which is a one-based number or a case-insensitive name."""
    if channel.isdecimal() and 1 <= int(channel) <= channel_count:
        return int(channel) - 1
    if channel.casefold() in (folded_names := [name.casefold() for name in names]):
        return folded_names.index(channel.casefold())
    name_list = f" ({format_items(names, 8)})" if any(names) else ""
    raise UnreadableImageError(f"no channel {channel} among its {channel_count}{name_list}; check --channels")


def _get_default_colours(channel_count: int) -> tuple[NDArray[np.float32], str]:
    """Return [channel_count, 3] RGB colours, and a phrase that describes them."""
    if channel_count <= len(_IMAGEJ_COLOURS):
        names = list(_IMAGEJ_COLOURS)[:channel_count]
        return np.array([_IMAGEJ_COLOURS[name] for name in names], np.float32), f"as {', '.join(names)}"
    hues = [colorsys.hsv_to_rgb(index / channel_count, 1, 1) for index in range(channel_count)]
    return np.array(hues, np.float32), "around the colour wheel"


def _read_channel_metadata(tiff: TiffFile, series_index: int, channel_count: int) -> tuple[list[str], list[tuple]]:
    """Return the channel names and 8-bit RGB colours in the OME or ImageJ metadata. Either may be incomplete."""
    with suppress(ElementTree.ParseError, IndexError, TypeError, ValueError):
        if tiff.ome_metadata:
            image = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image")[series_index]
            channels = image.findall("{*}Pixels/{*}Channel")[:channel_count]
            rgba = [int(channel.get("Color", -1)) % 2**32 for channel in channels]  # White by default.
            return [channel.get("Name", "") for channel in channels], [tuple(colour.to_bytes(4)[:3]) for colour in rgba]
        if metadata := tiff.imagej_metadata:
            colours = [tuple(lut[:, -1].tolist()) for lut in metadata.get("LUTs", [])]
            return list(metadata.get("Labels", [])[:channel_count]), colours
    return [], []
