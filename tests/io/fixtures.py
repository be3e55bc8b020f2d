"""Encode TIFF and DICOM files with tifffile and pydicom."""

import io

import imagecodecs
import numpy as np
import tifffile
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate


def encode_tiff(values, **options):
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()


def make_dataset(**fields):
    dataset = Dataset()
    dataset.update(fields)
    return dataset


def _encode_jpeg(frame, bit_depth, **options):
    colour_space = "RGB" if frame.ndim == 3 else None
    return imagecodecs.jpeg8_encode(
        frame, bitspersample=bit_depth, colorspace=colour_space, outcolorspace=colour_space, **options
    )


def _mask_bits(frame, bit_depth):
    return frame.view(f"u{frame.itemsize}") & (2**bit_depth - 1)


ENCODERS = {
    uid.JPEGLosslessSV1: lambda frame, bit_depth: _encode_jpeg(
        _mask_bits(frame, bit_depth), bit_depth, lossless=True, predictor=1
    ),
    uid.JPEGLossless: lambda frame, bit_depth: _encode_jpeg(
        _mask_bits(frame, bit_depth), bit_depth, lossless=True, predictor=5
    ),
    uid.JPEGExtended12Bit: lambda frame, bit_depth: _encode_jpeg(frame, bit_depth, level=100),
    uid.JPEGLSLossless: lambda frame, _: imagecodecs.jpegls_encode(frame.view(f"u{frame.itemsize}")),
    uid.JPEG2000Lossless: lambda frame, bit_depth: imagecodecs.jpeg2k_encode(
        frame, codecformat="j2k", bitspersample=bit_depth, reversible=True, mct=False
    ),
}


def encode_dicom(
    values, interpretation="MONOCHROME2", bit_depth=None, syntax=uid.ExplicitVRLittleEndian, bare=False, **fields
):
    """Return a DICOM file. With `bare`, it has neither a preamble nor file meta information."""
    dataset = make_dataset(
        SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID="1.2.3", PatientName="Secret^Name"
    )
    dataset.file_meta = FileMetaDataset()
    bit_depth = bit_depth or 8 * values.itemsize
    dataset.set_pixel_data(values, interpretation, bit_depth, generate_instance_uid=False)
    for keyword, value in fields.items():
        if keyword.startswith("PixelPadding"):
            dataset.add_new(keyword, "SS" if value < 0 else "US", value)
        else:
            setattr(dataset, keyword, value)
    if syntax == uid.RLELossless:
        dataset.compress(syntax, generate_instance_uid=False)
    elif syntax in ENCODERS:
        frames = values if "NumberOfFrames" in dataset else [values]
        dataset.PixelData = encapsulate([bytes(ENCODERS[syntax](frame, bit_depth)) for frame in frames])
        dataset["PixelData"].VR = "OB"
    elif syntax == uid.ExplicitVRBigEndian:
        dataset.PixelData = np.ascontiguousarray(values).byteswap().tobytes()
    dataset.file_meta.TransferSyntaxUID = syntax
    if bare:
        dataset.file_meta = FileMetaDataset()
    buffer = io.BytesIO()
    encoding = {"implicit_vr": syntax.is_implicit_VR, "little_endian": syntax.is_little_endian}
    dataset.save_as(buffer, enforce_file_format=not bare, **encoding)
    return buffer.getvalue()
