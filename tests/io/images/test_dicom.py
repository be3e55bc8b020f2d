import sys
from pathlib import Path

import numpy as np
import pydicom
import pytest

from gbd_bench.io.images.reader import LEGACY_RENDERING, UnreadableImageError, decode_image, is_image, read_image
from tests.io.fixtures import encode_dicom, make_dataset

SAMPLE_DIRECTORY = Path(pydicom.__file__).parent / "data/test_files"
HOUNSFIELD = np.array([[-1000, 0, 20, 40, 60, 80, 900]])
CT = (HOUNSFIELD + 1024).astype(np.int16)
RESCALE, WINDOW = {"RescaleSlope": 1, "RescaleIntercept": -1024}, {"WindowCenter": 40.5, "WindowWidth": 81}
WINDOWED = [0, 0, 64, 128, 191, 255, 255]


def read_first_row(data, *rendering):
    return np.asarray(read_image(data, *rendering))[0, :, 0].tolist()


def test_the_window_applies_to_rescaled_values():
    assert read_first_row(encode_dicom(CT, **RESCALE, **WINDOW)) == WINDOWED
    sigmoid = 255 / (1 + np.exp(-4 * (HOUNSFIELD[0] - 40.5) / 81))
    assert read_first_row(encode_dicom(CT, **RESCALE, **WINDOW, VOILUTFunction="SIGMOID")) == sigmoid.round().tolist()


def test_an_8_bit_window_changes_the_pixels_and_the_rendering():
    data = encode_dicom(np.array([[0, 20, 40, 200]], np.uint8), **WINDOW)
    assert (read_first_row(data), decode_image(data).has_default_rendering) == ([0, 64, 128, 255], False)


@pytest.mark.parametrize(
    "invalid_window", [{"WindowCenter": 40, "WindowWidth": 0}, {"WindowCenter": "", "WindowWidth": ""}]
)
def test_an_invalid_window_is_ignored(invalid_window):
    assert (
        read_first_row(encode_dicom(CT, **RESCALE, **invalid_window))
        == ((HOUNSFIELD[0] + 1000) * 255 / 1900).round().tolist()
    )


def test_an_enhanced_image_uses_the_window_of_its_middle_frame():
    windows = [
        make_dataset(WindowCenter=0, WindowWidth=9),
        make_dataset(**WINDOW),
        make_dataset(WindowCenter=0, WindowWidth=9),
    ]
    data = encode_dicom(
        np.stack([CT] * 3),
        SharedFunctionalGroupsSequence=[make_dataset(PixelValueTransformationSequence=[make_dataset(**RESCALE)])],
        PerFrameFunctionalGroupsSequence=[make_dataset(FrameVOILUTSequence=[window]) for window in windows],
    )
    assert (read_first_row(data), decode_image(data).notes) == (WINDOWED, ("took the middle frame of several",))


@pytest.mark.parametrize("bit_depth", [8, 12])
def test_a_lut_takes_precedence_over_a_window(bit_depth):
    entries = (np.linspace(1, 0, 1001) * (2**bit_depth - 1)).round().astype("<u2")
    lut = make_dataset()
    lut.add_new("LUTDescriptor", "SS", [1001, -100, bit_depth])
    lut.add_new("LUTData", "OW", entries.tobytes())
    expected = (900 - HOUNSFIELD[0]).clip(0, 1000) * 0.255
    assert np.abs(read_first_row(encode_dicom(CT, **RESCALE, **WINDOW, VOILUTSequence=[lut])) - expected).max() < 1


@pytest.mark.parametrize(
    ("interpretation", "shape"), [("MONOCHROME1", None), ("MONOCHROME1", "INVERSE"), ("MONOCHROME2", "INVERSE")]
)
def test_polarity_is_inverted_once(interpretation, shape):
    data = encode_dicom(CT, interpretation, **RESCALE, **WINDOW, PresentationLUTShape=shape)
    assert read_first_row(data) == [255, 255, 191, 128, 64, 0, 0]


@pytest.mark.parametrize(
    "padding",
    [
        {"PixelPaddingValue": -2000},
        {"PixelPaddingValue": 63536},
        {"PixelPaddingValue": -3000, "PixelPaddingRangeLimit": -1500},
    ],
)
def test_padding_is_black_and_excluded_from_the_scale(padding):
    values = np.array([[-2000, 1000, 1020, 1100]], np.int16)
    assert read_first_row(encode_dicom(values, **padding)) == [0, 0, 51, 255]
    assert read_first_row(encode_dicom(values, "MONOCHROME1", **padding)) == [0, 255, 204, 0]


@pytest.mark.parametrize(
    ("reference", "variants"),
    [
        ("MR_small", ["MR_small_RLE", "MR_small_bigendian", "MR_small_jp2klossless", "MR_small_jpeg_ls_lossless"]),
        ("SC_rgb_rle", ["SC_rgb_jpeg_gdcm", "SC_rgb_rle_16bit", "SC_rgb_rle_32bit", "SC_rgb_jls_lossy_line"]),
    ],
)
def test_third_party_encodings_of_one_image_are_equal(reference, variants):
    expected = np.asarray(read_image(SAMPLE_DIRECTORY / f"{reference}.dcm"), int)
    for name in variants:
        tolerance = 2 if "lossy" in name else 0
        assert np.abs(read_image(SAMPLE_DIRECTORY / f"{name}.dcm") - expected).max() <= tolerance


def test_the_legacy_rendering_ignores_rescale_and_window():
    assert (
        read_first_row(encode_dicom(CT, **RESCALE, **WINDOW), LEGACY_RENDERING) == (CT[0] / 4095 * 255).round().tolist()
    )


@pytest.mark.parametrize("offset", [0, 128, 132])
def test_dicom_is_detected_by_content(offset):
    Path("a.IMA").write_bytes(encode_dicom(CT)[offset:])
    Path("b.txt").write_text("DICM is how such files start. " * 9)
    Path("c.bin").write_bytes(np.arange(8, 200, dtype="<u2").tobytes())
    assert [is_image(name, name) for name in ("a.IMA", "b.txt", "c.bin")] == [True, False, False]


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ((SAMPLE_DIRECTORY / "reportsi.dcm").read_bytes(), r"no image \(Basic Text SR"),
        (encode_dicom(np.stack([CT, CT]), TotalPixelMatrixColumns=14), "gbd-bench tile"),
        (encode_dicom(CT)[:-6], "truncated"),
        (encode_dicom(CT).replace(b"1.2.840.10008.1.2.1\0", b"1.2.840.113619.5.2\0\0"), "private transfer syntax"),
    ],
    ids=["report", "slide", "truncated", "private"],
)
def test_an_unreadable_file_reports_its_reason(data, reason):
    with pytest.raises(UnreadableImageError, match=reason):
        read_image(data)


def test_a_missing_extra_is_named(monkeypatch):
    data = encode_dicom(CT)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    with pytest.raises(UnreadableImageError, match=r"gbd-bench\[dicom\]"):
        read_image(data)
