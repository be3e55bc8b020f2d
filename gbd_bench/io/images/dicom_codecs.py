"""A pydicom decoding plugin on imagecodecs, whose JPEG libraries all have permissive licences.

pydicom's plugin for 12-bit and lossless JPEG needs pylibjpeg-libjpeg, which is under the GPL.
"""

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

PLUGIN_NAME = "gbd-bench"
_JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
_JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
_JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
TRANSFER_SYNTAXES = (*_JPEG, *_JPEG_LS, *_JPEG_2000)


def is_available(syntax: str) -> bool:
    return syntax in TRANSFER_SYNTAXES


def decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    if runner.transfer_syntax in _JPEG:
        # Equal input and output colour spaces leave the conversion to pydicom, which follows the header.
        colour_space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg_decode(frame, colorspace=colour_space, outcolorspace=colour_space)
    elif runner.transfer_syntax in _JPEG_LS:
        values = imagecodecs.jpegls_decode(frame)
    else:
        values = imagecodecs.jpeg2k_decode(frame)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    if values.ndim == 3:
        runner.set_option("planar_configuration", int(values.shape[:2] != (runner.rows, runner.columns)))
    runner.set_option("bits_allocated", 8 * values.itemsize)
    return values.tobytes()


for _syntax in TRANSFER_SYNTAXES:
    get_decoder(_syntax).add_plugin(PLUGIN_NAME, (__name__, "decode_frame"))
