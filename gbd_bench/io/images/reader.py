"""Read an image of any supported format as oriented 8-bit RGB."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from gbd_bench.core.errors import GbdError
from gbd_bench.io.images import legacy
from gbd_bench.io.images.intensity import IntensityScale, compute_value_range, fit_intensity_scale
from gbd_bench.io.images.raster import decode_raster
from gbd_bench.io.images.samples import PIXEL_LIMIT_REASON, TILING_HINT, WHOLE_SLIDE_REASON, DecodedImage, Samples
from gbd_bench.io.images.samples import UnreadableImageError as UnreadableImageError

MAX_FILE_BYTES = 1_000_000_000
# A rendering is a string that, with a file's bytes, determines its pixels. `encode_rendering` creates all others.
DEFAULT_RENDERING = ""
LEGACY_RENDERING = "0.1"
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".dcm", ".dicom")
SLIDE_SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide", ".qptiff", ".btf")
_UNSUPPORTED_SUFFIXES = {
    ".heic", ".heif", ".avif", ".jp2", ".jxl", ".psd", ".ppm", ".pgm", ".dng", ".nef", ".cr2", ".cr3", ".arw",
    ".czi", ".nd2", ".lif", ".lsm", ".oib", ".oir", ".vsi", ".ims", ".stk", ".nii", ".nrrd", ".mha", ".mhd",
}  # fmt: skip
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
HEADER_BYTES = 132  # DICOM's preamble and prefix, which is the longest signature.
# The first element is of group 2 or 8, and has an explicit value representation or a short length.
_DICOM_WITHOUT_PREAMBLE = re.compile(
    rb"DICM\x02\0|[\x02\x08]\0[\0-\x70]\0(UL|OB|UI|CS|DA|TM|SH|LO|[\0-\x7f]\0\0\0)|\0\x08\0[\0-\x70](UL|CS|UI|DA)"
)


def is_dicom(header: bytes) -> bool:
    return header[128:132] == b"DICM" or bool(_DICOM_WITHOUT_PREAMBLE.match(header))


def is_image(name: str, file: str) -> bool:
    """Return whether `name` has an image suffix, or `file` is DICOM, which may have any suffix or none."""
    if name.lower().endswith(IMAGE_SUFFIXES):
        return True
    try:
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123 (a Path per file is a measurable cost)
            return is_dicom(stream.read(HEADER_BYTES))
    except OSError:
        return False


def get_unsupported_reason(name: str) -> str | None:
    """Return why `is_image` rejects `name` if its suffix is that of another image format, and otherwise None."""
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    if suffix in SLIDE_SUFFIXES:
        return WHOLE_SLIDE_REASON
    return f"the {suffix} format is not read; export it as TIFF or PNG" if suffix in _UNSUPPORTED_SUFFIXES else None


def read_image_bytes(path: str | Path) -> bytes:
    """Return the content of `path`, or raise `UnreadableImageError` if it is unreadable or over `MAX_FILE_BYTES`."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
                raise UnreadableImageError(f"more than {MAX_FILE_BYTES:,} bytes; {TILING_HINT}")
            return file.read()
    except OSError as error:
        raise UnreadableImageError(error.strerror) from None


def encode_rendering(channels: Sequence[str], scale: IntensityScale | None) -> str:
    """Return the rendering of a file for which `DecodedImage.has_default_rendering` is false."""
    return json.dumps({"channels": list(channels), "scale": scale}, separators=(",", ":"))


def read_image(
    source: str | Path | bytes, rendering: str = DEFAULT_RENDERING, min_size: int | None = None
) -> Image.Image:
    """Decode and render `source`, which is a path or the content of a file.

    Args:
        rendering: From the file's image set. If it has no intensity scale, one is fitted to this image if needed.
        min_size: Allows decoding at a lower resolution where that is faster, down to this width and height.
    """
    data = source if isinstance(source, bytes) else read_image_bytes(source)
    with translate_decoder_errors(data):
        if rendering == LEGACY_RENDERING:
            return legacy.render_dicom(data) if is_dicom(data) else legacy.render_raster(data, min_size)
        options = json.loads(rendering) if rendering else {}
        content = decode_image(data, options.get("channels", ()), min_size).content
        if not isinstance(content, Samples):
            return content
        if not content.scale_group:
            return content.render_image()
        if options.get("scale"):
            return content.render_image(IntensityScale(*options["scale"]))
        scale = fit_intensity_scale([compute_value_range(content.values)], has_stains=content.colours is not None)
        return content.render_image(scale)


def decode_image(data: bytes, channels: Sequence[str] = (), min_size: int | None = None) -> DecodedImage:
    """Decode `data` according to its signature. The DICOM and TIFF libraries are imported on first use."""
    with translate_decoder_errors(data):
        if is_dicom(data):
            from gbd_bench.io.images.dicom import decode_dicom

            return decode_dicom(data)
        if data.startswith(TIFF_SIGNATURES):
            from gbd_bench.io.images.tiff import decode_tiff

            return decode_tiff(data, channels)
        return decode_raster(data, min_size)


@contextmanager
def translate_decoder_errors(header: bytes = b"") -> Iterator[None]:
    """Convert any exception from decoding a file that starts with `header` to `UnreadableImageError`."""
    if is_dicom(header) and not find_spec("pydicom"):
        raise UnreadableImageError("DICOM needs an extra: pip install 'gbd-bench[dicom]'")
    try:
        yield
    except GbdError:
        raise
    except UnidentifiedImageError:
        has_signature = header.startswith((b"\xff\xd8\xff", b"\x89PNG", *TIFF_SIGNATURES))
        reason = "damaged: its header cannot be read" if has_signature else "not an image in a known format"
        raise UnreadableImageError(reason if header else "empty file") from None
    except Image.DecompressionBombError:
        raise UnreadableImageError(PIXEL_LIMIT_REASON) from None
    except MemoryError:
        raise UnreadableImageError("too large for the available memory") from None
    except Exception as error:  # Decoders raise nearly every type of exception on corrupt files.
        if isinstance(error, OSError) and error.errno:  # A file system error, not a corrupt file.
            raise UnreadableImageError(error.strerror) from None
        raise UnreadableImageError(f"damaged: {str(error) or type(error).__name__}") from None
