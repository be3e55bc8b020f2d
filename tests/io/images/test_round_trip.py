"""Encode and decode images with every sample type, byte order, layout and compression."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from gbd_bench.io.images.reader import LEGACY_RENDERING, UnreadableImageError, decode_image, read_image
from tests.io.fixtures import encode_dicom, encode_tiff

DETERMINISTIC_SETTINGS = settings(max_examples=200, deadline=None, derandomize=True)
# For each sample type, the (factor, offset) pairs that map levels from 0 to 255 to stored values.
LINEAR_MAPS = {
    "u1": [(1, 0)],
    "i1": [(1, -128)],
    "u2": [(257, 0), (4095 / 255, 0), (2, 40_000)],
    "i2": [(9, -1000), (1023 / 255, 0)],
    "u4": [(16_843_009, 0), (1, 2**31)],
    "i4": [(1000, -77)],
    "u8": [(257, 0)],
    "i8": [(3, -(2**40))],
    "f2": [(1 / 255, 0)],
    "f4": [(1 / 255, 0), (1, 0), (0.2, 1000), (1e-7, 0)],
    "f8": [(1 / 255, 0), (1e-3, 1e6), (1e30, -1e31)],
}


@st.composite
def generate_levels(draw, channel_count):
    """Return [H, W, channel_count] levels in uniform patches, which include black and white."""
    height, width = draw(st.sampled_from([(18, 24), (33, 17), (40, 40)]))
    patches = np.random.default_rng(draw(st.integers(0, 9))).integers(0, 256, (5, 5, channel_count))
    patches[0, 0], patches[1, 1] = 0, 255
    return patches.repeat(8, 0).repeat(8, 1)[:height, :width]


def assert_round_trip(data, levels, tolerance=0):
    actual = np.asarray(read_image(data), int)
    assert actual.shape[:2] == levels.shape[:2]
    assert np.abs(actual - levels).max() <= tolerance
    if decode_image(data).has_default_rendering:  # Its cache keys are unchanged, so its pixels must be too.
        try:
            legacy_image = read_image(data, LEGACY_RENDERING)
        except UnreadableImageError:
            return
        assert np.array_equal(legacy_image, actual)


@DETERMINISTIC_SETTINGS
@given(st.data())
def test_tiff_round_trip(data):
    def draw_option(*options):
        return data.draw(st.sampled_from(options))

    layout = draw_option("minisblack", "miniswhite", "rgb", "planar", "imagej", "ome", "last")
    dtype = np.dtype(
        draw_option("u1", "u2", "f4") if layout in ("imagej", "ome") else draw_option("u1", "u1", "u1", *LINEAR_MAPS)
    )
    levels = data.draw(generate_levels(1 if layout.startswith("min") else 3))
    factor, offset = draw_option(*LINEAR_MAPS[dtype.str[1:]])
    values = (255 - levels if layout == "miniswhite" else levels) * float(factor) + offset
    values = (values if dtype.kind == "f" else values.round()).astype(dtype)
    channels_first = np.moveaxis(values, 2, 0)
    values, options = {
        "rgb": (values, {"photometric": "rgb"}),
        "planar": (channels_first, {"photometric": "rgb", "planarconfig": "separate"}),
        "imagej": (channels_first, {"imagej": True, "metadata": {"axes": "CYX"}}),
        "ome": (channels_first, {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}}),
        "last": (values, {"photometric": "minisblack", "planarconfig": draw_option("contig", None)}),
    }.get(layout, (values[..., 0], {"photometric": layout, "metadata": draw_option({}, None)}))
    compression = draw_option(None, "lzw", "zlib", "packbits", "zstd", "lzma")
    options |= draw_option({}, {"rowsperstrip": 7}, {"tile": (16, 16)}) | {
        "byteorder": draw_option("<", ">"),
        "bigtiff": layout != "imagej" and draw_option(False, False, True),
        "compression": compression,
        "predictor": compression in ("lzw", "zlib") and dtype.itemsize < 8 and draw_option(False, True),
    }
    assert_round_trip(encode_tiff(values, **options), levels, tolerance=0 if dtype == np.uint8 else 1)


@DETERMINISTIC_SETTINGS
@given(st.data())
def test_dicom_round_trip(data):
    def draw_option(*options):
        return data.draw(st.sampled_from(options))

    uncompressed_syntaxes = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian]
    syntax = draw_option(
        *uncompressed_syntaxes, uid.DeflatedExplicitVRLittleEndian, uid.RLELossless, uid.JPEGLossless,
        uid.JPEGLosslessSV1, uid.JPEGExtended12Bit, uid.JPEGLSLossless, uid.JPEG2000Lossless,
    )  # fmt: skip
    interpretation = draw_option("MONOCHROME2", "MONOCHROME1", "RGB")
    is_grey = interpretation != "RGB"
    is_lossy = syntax == uid.JPEGExtended12Bit
    bit_depth = 12 if is_lossy else draw_option(8, 10, 12, 16)
    is_signed = is_grey and not is_lossy and draw_option(False, True)
    levels = data.draw(generate_levels(1 if is_grey else 3))
    minimum = -(2 ** (bit_depth - 1)) if is_signed else 0
    span = 2**bit_depth - 1
    values = ((255 - levels if interpretation == "MONOCHROME1" else levels) * span / 255 + minimum).round()
    values = values.astype(f"{'i' if is_signed else 'u'}{2 if bit_depth > 8 else 1}").squeeze()
    fields = {}
    if is_grey and draw_option(False, True):
        slope, intercept = draw_option((1, -1024), (2.5, 7))
        fields = {"RescaleSlope": slope, "RescaleIntercept": intercept}
        if draw_option(False, True):
            centre = (minimum + span / 2) * slope + intercept
            fields |= {"WindowCenter": [centre + 0.5, 0], "WindowWidth": [span * slope + 1, 9]}
        elif intercept == 7:
            fields["RescaleIntercept"] = -20_000  # A scale from zero would end at the next power of two.
    if draw_option(False, True):
        values = np.stack([values[::-1], values, values[:, ::-1]])
    content = encode_dicom(
        values,
        interpretation,
        bit_depth,
        syntax,
        syntax in uncompressed_syntaxes and draw_option(False, True),
        **fields,
    )
    offset = draw_option(0, 0, 128, 132)
    assert_round_trip(content[offset:] if content[128:132] == b"DICM" else content, levels, tolerance=1)
