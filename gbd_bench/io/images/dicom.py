"""Decode DICOM with pydicom, and apply the header's rescale, window or LUT, padding and polarity."""

import io
import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, dcmread, pixels, uid
from pydicom.multival import MultiValue

from gbd_bench.io.images import samples
from gbd_bench.io.images.dicom_codecs import PLUGIN_NAME, TRANSFER_SYNTAXES
from gbd_bench.io.images.samples import DecodedImage, Samples, UnreadableImageError, scale_to_uint8

_SYNTAX_BY_ENCODING = {  # The keys are (implicit VR, little-endian).
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}


def decode_dicom(data: bytes) -> DecodedImage:
    """Decode the middle frame. pydicom's warnings and errors are not shown, as they may quote patient data."""
    with warnings.catch_warnings(action="ignore"):
        failure_reason = "header cannot be read"
        try:
            dataset = read_dataset(data)
            frame_count = int(dataset.get("NumberOfFrames") or 1)
            if frame_count > 1 and "TotalPixelMatrixColumns" in dataset:  # The frames are tiles of one image.
                raise UnreadableImageError(samples.WHOLE_SLIDE_REASON)
            failure_reason = "pixel data is truncated or cannot be decoded"
            values = read_frame(dataset, frame_count // 2)
            failure_reason = "rescale, window or palette is not valid"
            content, is_unmodified = _interpret_frame(values, dataset, frame_count // 2)
        except UnreadableImageError:
            raise
        except Exception:
            raise UnreadableImageError(f"damaged: DICOM whose {failure_reason}") from None
    notes = ("took the middle frame of several",) if frame_count > 1 else ()
    return DecodedImage(content, is_unmodified and frame_count == 1 and data[128:132] == b"DICM", notes)


def read_dataset(data: bytes) -> Dataset:
    dataset = dcmread(io.BytesIO(bytes(128) + data if data.startswith(b"DICM") else data), force=True)
    if not any(keyword in dataset for keyword in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
        sop_class = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
        if not sop_class or sop_class.name == sop_class or "Image Storage" in sop_class.name:
            raise UnreadableImageError("DICOM without pixel data, perhaps truncated")
        raise UnreadableImageError(f"DICOM that contains no image ({sop_class.name})")
    samples.validate_image_size(dataset.Rows * dataset.Columns)
    if not dataset.file_meta.get("TransferSyntaxUID"):
        dataset.file_meta.TransferSyntaxUID = _SYNTAX_BY_ENCODING[dataset.original_encoding]  # type: ignore[index]
    return dataset


def read_frame(dataset: Dataset, frame_index: int) -> NDArray[Any]:
    """Return the stored values of a frame: [H, W], or [H, W, 3] in RGB."""
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        pixels.get_decoder(syntax)
    except NotImplementedError:
        name = syntax.name if syntax.name != syntax else "a private transfer syntax"
        raise UnreadableImageError(f"DICOM in {name}, which has no decoder") from None
    plugin = PLUGIN_NAME if syntax in TRANSFER_SYNTAXES else "pillow" if syntax == uid.JPEGBaseline8Bit else ""
    values = pixels.pixel_array(dataset, index=frame_index, decoding_plugin=plugin)
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _interpret_frame(stored: NDArray[Any], dataset: Dataset, frame_index: int) -> tuple[Samples, bool]:
    """Return the samples, and whether they are 8-bit values that the header does not modify."""
    bit_depth = dataset.get("BitsStored") or dataset.BitsAllocated
    if dataset.PhotometricInterpretation == "PALETTE COLOR":
        dataset.pop("PixelPresentation", None)  # pydicom would treat the palette as a supplemental one.
        colours = pixels.apply_color_lut(stored, dataset)[..., :3]
        return Samples(scale_to_uint8(colours, 65535 if colours.max() > 255 else 255)), colours.dtype == np.uint8
    modality = re.sub("[^A-Z]", "", str(dataset.get("Modality") or ""))[:8]
    sample_type = f"DICOM {modality}".strip()
    fits_uint8 = bit_depth <= 8 and stored.dtype.kind == "u"
    is_8_bit = bit_depth == 8 and stored.itemsize == 1
    if stored.ndim == 3:
        if fits_uint8:
            return Samples(scale_to_uint8(stored, 2**bit_depth - 1)), is_8_bit
        return Samples(stored, f"{sample_type} {bit_depth}-bit"), False

    is_monochrome1 = dataset.PhotometricInterpretation == "MONOCHROME1"
    # A MONOCHROME1 radiograph also specifies INVERSE, which denotes the same inversion.
    is_inverted = is_monochrome1 or dataset.get("PresentationLUTShape") == "INVERSE"
    rescale_header = _get_frame_header(dataset, frame_index, "PixelValueTransformationSequence")
    rescaled = _apply_rescale(stored, rescale_header, dataset)
    values = stored if rescaled is None else rescaled
    levels = _apply_window(values, _get_frame_header(dataset, frame_index, "FrameVOILUTSequence"), dataset)
    padding_mask = _find_padding(stored, dataset)
    uses_stored_values = levels is None and rescaled is None and fits_uint8
    if uses_stored_values:
        levels = scale_to_uint8(stored, 2**bit_depth - 1)
    if levels is not None:
        values, sample_type = levels, ""
    elif modality != "CT":  # Hounsfield units are the same on every scanner.
        sample_type += f" {bit_depth}-bit"
    if padding_mask is not None:
        values = np.where(padding_mask, np.float32("nan"), values)
    is_unmodified = uses_stored_values and is_8_bit and padding_mask is None and is_inverted == is_monochrome1
    return Samples(values[..., None], sample_type, inverted=is_inverted), is_unmodified


def _get_frame_header(dataset: Dataset, frame_index: int, keyword: str) -> Dataset:
    """Return the functional group `keyword` of an enhanced multi-frame image, and otherwise `dataset` itself."""
    frame_groups = (dataset.get("PerFrameFunctionalGroupsSequence") or [])[frame_index : frame_index + 1]
    groups = [*frame_groups, *(dataset.get("SharedFunctionalGroupsSequence") or [])]
    return next((group[keyword][0] for group in groups if group.get(keyword)), dataset)


def _get_first_number(header: Dataset, keyword: str, default: float) -> float:
    value = header.get(keyword)
    value = value[0] if isinstance(value, MultiValue) else value
    return default if value in (None, "") else float(value)


def _apply_rescale(stored: NDArray[Any], header: Dataset, dataset: Dataset) -> NDArray[Any] | None:
    """Convert `stored` to the modality's units, or return None if the transformation is the identity."""
    if header.get("ModalityLUTSequence"):
        return _apply_lut(stored, header.ModalityLUTSequence[0], dataset)
    slope = _get_first_number(header, "RescaleSlope", 1) or 1
    intercept = _get_first_number(header, "RescaleIntercept", 0)
    return None if (slope, intercept) == (1, 0) else stored * np.float32(slope) + np.float32(intercept)


def _apply_window(values: NDArray[Any], header: Dataset, dataset: Dataset) -> NDArray[Any] | None:
    """Map `values` to [0, 255] with the first VOI LUT or window, or return None if there is no valid one."""
    if header.get("VOILUTSequence") and (lut := header.VOILUTSequence[0]).get("LUTData"):
        return (_apply_lut(values, lut, dataset) * (255 / (2 ** lut.LUTDescriptor[2] - 1))).clip(0, 255)
    centre, width = _get_first_number(header, "WindowCenter", np.nan), _get_first_number(header, "WindowWidth", 0)
    if np.isnan(centre) or width <= 0:
        return None
    window = Dataset()  # pydicom's output range is that of the stored values, so this header declares 8 bits.
    window.PhotometricInterpretation, window.BitsStored, window.PixelRepresentation = "MONOCHROME2", 8, 0
    window.add_new("WindowCenter", "FD", centre)
    window.add_new("WindowWidth", "FD", width)
    window.VOILUTFunction = header.get("VOILUTFunction") or "LINEAR"
    if window.VOILUTFunction == "LINEAR" and width <= 1:  # LINEAR is undefined for such widths, which floats have.
        window.VOILUTFunction = "LINEAR_EXACT"
    return pixels.apply_windowing(values, window)


def _apply_lut(values: NDArray[Any], lut: Dataset, dataset: Dataset) -> NDArray[Any]:
    """Look up `values` in `lut`. pydicom's implementation overflows its index in a long table of 8-bit entries."""
    entry_count = lut.LUTDescriptor[0] % 2**16 or 2**16
    first_value, entries = lut.LUTDescriptor[1], lut.LUTData
    if isinstance(entries, bytes):
        byte_order = "<" if dataset.file_meta.TransferSyntaxUID.is_little_endian else ">"
        entries = np.frombuffer(entries, f"{byte_order}u2" if len(entries) >= 2 * entry_count else "u1", entry_count)
    return np.array(entries, np.float32, ndmin=1).take(np.rint(values).astype(np.int64) - first_value, mode="clip")


def _find_padding(stored: NDArray[Any], dataset: Dataset) -> NDArray[np.bool_] | None:
    """Return the mask of padding pixels, such as those outside a CT's field of view, or None if there are none."""
    prefix = {"float32": "Float", "float64": "DoubleFloat"}.get(stored.dtype.name, "")
    value, range_limit = dataset.get(f"{prefix}PixelPaddingValue"), dataset.get(f"{prefix}PixelPaddingRangeLimit")
    if value is None:
        return None
    limits = np.array([value] if range_limit is None else [value, range_limit])
    if stored.dtype == np.int16:  # Some scanners write -2000 as an unsigned number.
        limits = limits.astype(np.int16)
    padding_mask = (stored >= limits.min()) & (stored <= limits.max())
    return padding_mask if padding_mask.any() else None
