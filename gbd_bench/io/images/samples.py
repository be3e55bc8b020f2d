"""Define the output of the decoders, and convert stored samples to 8-bit RGB."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gbd_bench.core.errors import GbdError
from gbd_bench.io.images.intensity import IntensityScale

MAX_PIXEL_COUNT = 120_000_000
MAX_SAMPLE_BYTES = 2_000_000_000
TILING_HINT = "cut it into tiles with `gbd-bench tile`"
WHOLE_SLIDE_REASON = f"a whole slide; {TILING_HINT}"
PIXEL_LIMIT_REASON = f"more than {MAX_PIXEL_COUNT:,} pixels; {TILING_HINT}"


class UnreadableImageError(GbdError):
    """A file contains no usable image. The message is only the reason, without the path."""


def validate_image_size(pixel_count: int, sample_byte_count: int = 0) -> None:
    if pixel_count > MAX_PIXEL_COUNT:
        raise UnreadableImageError(PIXEL_LIMIT_REASON)
    if sample_byte_count > MAX_SAMPLE_BYTES:
        raise UnreadableImageError(f"more than {MAX_SAMPLE_BYTES:,} bytes of samples; save fewer planes to a file")


@dataclass(frozen=True)
class Samples:
    """The stored values of an image, and the metadata that determines their rendering.

    Attributes:
        values: [H, W, C]. NaN marks a pixel without a value, which is rendered black.
        sample_type: Such as `16-bit` or `DICOM MR`. Empty if the values already range from 0 to 255.
        colours: [C, 3] RGB from 0 to 1, for stains. None if the values are grey or RGB.
        inverted: Whether the lowest value is white.
        opacity: [H, W] from 0 to 255.
    """

    values: NDArray[Any]
    sample_type: str = ""
    colours: NDArray[np.float32] | None = None
    inverted: bool = False
    opacity: NDArray[np.uint8] | None = None
    channel_names: tuple[str, ...] = ()

    @property
    def scale_group(self) -> str:
        """The key of the files that share an intensity scale. Empty if the values need no scale."""
        channel_count = self.values.shape[2]
        layout = f"{channel_count}-channel" if self.colours is not None else "RGB" if channel_count == 3 else "grey"
        return f"{self.sample_type} {layout}" if self.sample_type else ""

    @property
    def is_rgb(self) -> bool:
        """Whether `values` already equals the rendered image."""
        is_unmapped = not (self.sample_type or self.inverted) and self.colours is None and self.opacity is None
        return is_unmapped and self.values.shape[2] == 3

    def render_image(self, scale: IntensityScale | None = None) -> Image.Image:
        """Convert to 8-bit RGB. `scale` is required if `scale_group` is not empty."""
        levels = scale.map_values(self.values) if scale else self.values
        if self.inverted:
            levels = 255 - levels
        if levels.dtype != np.uint8:
            levels = np.nan_to_num(levels, copy=False)
        if self.colours is not None:
            # The weights of each primary sum to 1 or less, so that no stain can saturate another.
            levels = levels @ (self.colours / self.colours.sum(0).clip(min=1))
        if levels.dtype != np.uint8:
            levels = levels.round().astype(np.uint8)
        image = Image.fromarray(levels[..., 0] if levels.shape[2] == 1 else levels)
        if self.opacity is not None:
            image.putalpha(Image.fromarray(self.opacity))
        return convert_to_rgb(image)


class ChannelNote(StrEnum):
    """How a multi-channel image was rendered. The value starts the note's text, which the metadata caches store."""

    SINGLE_CHANNEL = "showed channel"
    COMPOSITE = "made a composite"

    @classmethod
    def parse(cls, note: str) -> Self | None:
        return next((member for member in cls if note.startswith(member)), None)


class DecodedImage(NamedTuple):
    """The image in a file.

    Attributes:
        has_default_rendering: Whether it is a single 8-bit image, whose pixels are the same in every release.
        notes: How the file was reduced to one image, as phrases that follow "3 files: ".
    """

    content: Image.Image | Samples
    has_default_rendering: bool
    notes: tuple[str, ...] = ()


def scale_to_uint8(values: NDArray[Any], white_level: float) -> NDArray[np.uint8]:
    """Map the range [0, `white_level`] linearly to [0, 255]."""
    if values.dtype == np.uint8 and white_level == 255:
        return values
    return np.nan_to_num(values * np.float32(255 / white_level)).clip(0, 255).round().astype(np.uint8)


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Composite `image` on white, and remove its metadata so that none can reach a report."""
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if image.getchannel("A").getbbox():  # An all-zero fourth channel is padding, not full transparency.
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if image.mode != "RGB" or image.format == "WEBP":  # Pillow's WebP image class requires its `info`.
        image = image.convert("RGB")
    image.info = {}
    return image


def apply_orientation(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Transpose and flip [H, W, ...] `values` according to the TIFF and EXIF tag `orientation`."""
    if orientation in (5, 6, 7, 8):
        values = values.swapaxes(0, 1)
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
