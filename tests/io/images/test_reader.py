import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gbd_bench.io.images.reader import LEGACY_RENDERING, UnreadableImageError, read_image
from tests.images.fixtures import encode_image, make_image
from tests.io.fixtures import encode_dicom, encode_tiff

COLOUR = make_image(0, (48, 32))
GREY = COLOUR.convert("L")
RAMP = np.tile(np.arange(256, dtype=np.uint16), (4, 1))


def compute_mean_error(data, expected):
    image = read_image(data)
    assert (image.mode, image.size) == ("RGB", expected.size)
    return np.abs(np.asarray(image, float) - np.asarray(expected.convert("RGB"))).mean()


def encode_png(width, height, bit_depth, rows):
    def encode_chunk(chunk_type, body):
        return struct.pack(">I", len(body)) + chunk_type + body + struct.pack(">I", zlib.crc32(chunk_type + body))

    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bit_depth, 2, 0, 0, 0))
    body = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + header + encode_chunk(b"IDAT", body) + encode_chunk(b"IEND", b"")


@pytest.mark.parametrize(
    ("mode", "image_format"),
    [
        *(("RGB", image_format) for image_format in ["JPEG", "PNG", "TIFF", "BMP", "WEBP"]),
        *(("L", image_format) for image_format in ["JPEG", "PNG", "TIFF", "BMP"]),
        *(("P", image_format) for image_format in ["PNG", "TIFF", "BMP"]),
        *(("RGBA", image_format) for image_format in ["PNG", "TIFF", "WEBP"]),
        ("LA", "PNG"), ("1", "TIFF"), ("CMYK", "JPEG"), ("CMYK", "TIFF"),
    ],
)  # fmt: skip
def test_every_mode_is_converted_to_rgb(mode, image_format):
    options = {"JPEG": {"quality": 98, "subsampling": 0}, "WEBP": {"lossless": True}}.get(image_format, {})
    stored = COLOUR.convert(mode)
    assert compute_mean_error(encode_image(stored, image_format, **options), stored) < 2


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "transpose"), [(3, "ROTATE_180"), (6, "ROTATE_90"), (2, "FLIP_LEFT_RIGHT")])
def test_exif_orientation_is_applied_once(image_format, orientation, transpose):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"quality": 98} if image_format in ("JPEG", "WEBP") else {}
    assert (
        compute_mean_error(
            encode_image(GREY.transpose(Image.Transpose[transpose]), image_format, exif=exif, **options), GREY
        )
        < 3
    )


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
@pytest.mark.parametrize("values", [RAMP * 257, RAMP * 16, RAMP, RAMP * 4 + 30_000], ids=["16", "12", "8", "narrow"])
def test_16_bit_grey_keeps_its_contrast(image_format, values):
    assert (
        compute_mean_error(encode_image(Image.fromarray(values), image_format), Image.fromarray(RAMP.astype(np.uint8)))
        < 1
    )


def test_16_bit_images_keep_their_brightness():
    dim_image = Image.fromarray(np.asarray(GREY) // 2 + 40)
    assert (
        compute_mean_error(encode_image(Image.fromarray(np.asarray(dim_image).astype(np.uint16) * 257)), dim_image) == 0
    )


@pytest.mark.parametrize("values", [(RAMP / 255).astype(np.float32), RAMP.astype(np.int32) * 9 - 1000])
def test_floats_and_negative_values_are_stretched(values):
    assert (
        compute_mean_error(encode_image(Image.fromarray(values), "TIFF"), Image.fromarray(RAMP.astype(np.uint8))) == 0
    )


@pytest.mark.parametrize("scale", [257, 16])
def test_16_bit_colour_keeps_all_its_levels(scale):
    values = np.asarray(COLOUR).astype(np.uint16) * scale
    files = [encode_tiff(values, byteorder=order, compression=codec) for order in "<>" for codec in (None, "zlib")]
    files.append(encode_png(48, 32, 16, [row.astype(">u2").tobytes() for row in values]))
    assert max(compute_mean_error(file, COLOUR) for file in files) < 1
    assert all(np.array_equal(read_image(file, LEGACY_RENDERING), read_image(file)) for file in files)


def test_transparency_is_composited_on_white_unless_alpha_is_all_zero():
    image = COLOUR.copy()
    image.putalpha(0)
    assert compute_mean_error(encode_image(image), COLOUR) == 0
    image.putpixel((0, 0), (1, 2, 3, 255))
    assert [read_image(encode_image(image)).getpixel((x, 0)) for x in (0, 1)] == [(1, 2, 3), (255, 255, 255)]


def test_min_size_bounds_the_reduction_of_a_jpeg():
    data = encode_image(make_image(0, (800, 400)), "JPEG")
    assert [read_image(data, min_size=min_size).size for min_size in (None, 100, 101)] == [
        (800, 400),
        (200, 100),
        (400, 200),
    ]


def test_dicom_is_read_without_its_metadata():
    data = encode_dicom(np.asarray(COLOUR), "RGB")
    assert compute_mean_error(data, COLOUR) == 0
    assert read_image(data).info == {}
    assert compute_mean_error(encode_dicom(RAMP * 16, "MONOCHROME1"), Image.fromarray(255 - RAMP.astype(np.uint8))) < 1


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (encode_image(make_image(0, (200, 200)), "JPEG")[:-2000], "truncated"),
        (encode_png(12_000, 12_000, 8, []), "pixels"),
        (encode_png(90_000, 90_000, 8, []), "pixels"),
        (bytes(128) + b"DICM", "DICOM"),
    ],
    ids=["empty", "text", "truncated", "large", "huge", "dicom"],
)
def test_an_unreadable_file_reports_its_reason(data, reason):
    with pytest.raises(UnreadableImageError, match=reason):
        read_image(data)


SAMPLES = [encode_image(make_image(1), image_format) for image_format in ["JPEG", "PNG", "TIFF", "BMP", "WEBP"]]
SAMPLES += [encode_dicom(RAMP, "MONOCHROME2"), encode_tiff(np.asarray(make_image(1), np.uint16))]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.sampled_from(SAMPLES), st.dictionaries(st.integers(0, 600), st.integers(0, 255), max_size=4))
def test_a_corrupt_file_decodes_or_reports_a_reason(sample, changes):
    data = bytearray(sample)
    for offset, value in changes.items():
        data[offset % len(data)] = value
    try:
        assert read_image(bytes(data)).mode == "RGB"
    except UnreadableImageError as error:
        assert str(error)
