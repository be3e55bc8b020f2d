import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from gbd_bench.io.images.reader import (
    LEGACY_RENDERING,
    UnreadableImageError,
    decode_image,
    encode_rendering,
    read_image,
)
from tests.images.fixtures import encode_image, make_image
from tests.io.fixtures import encode_tiff

IMAGE = make_image(0, (48, 32))
COLOUR = np.asarray(IMAGE)
PLANES = np.stack([np.asarray(make_image(seed, (48, 32)).convert("L")) for seed in range(9)])
PLANES_16_BIT = PLANES.astype(np.uint16) * 257


def render_pixels(data, *channels):
    return np.asarray(read_image(data, encode_rendering(channels, None)), int)


def add_alpha(mode):
    image = IMAGE.convert(mode)
    image.putalpha(Image.fromarray(PLANES[0]))
    return image


DEFAULT_RENDERING_FILES = {
    **{
        f"{mode} {compression}": encode_image(IMAGE.convert(mode), "TIFF", compression=compression)
        for mode, compressions in {
            "1": ["raw", "group3", "group4"],
            "P": ["raw", "tiff_lzw"],
            "CMYK": ["raw", "jpeg"],
            "RGBX": ["raw"],
            "YCbCr": ["jpeg", "tiff_lzw"],
            "L": ["jpeg"],
            "RGB": ["jpeg"],
        }.items()
        for compression in compressions
    },
    **{mode: encode_image(add_alpha(mode[:-1]), "TIFF") for mode in ("RGBA", "LA")},
    **{
        f"orientation {orientation}": encode_tiff(COLOUR, extratags=[(274, "H", 1, orientation)], compression="lzw")
        for orientation in range(1, 9)
    },
    "subsampled": encode_tiff(COLOUR, compression="jpeg"),
    "premultiplied": encode_tiff(
        np.asarray(add_alpha("RGB").convert("RGBa")), extrasamples=["assocalpha"], metadata=None
    ),
    "white is zero": encode_tiff(PLANES[0] > 128),
}


@pytest.mark.parametrize("name", DEFAULT_RENDERING_FILES)
def test_files_with_the_default_rendering_match_pillow(name):
    assert np.array_equal(
        read_image(DEFAULT_RENDERING_FILES[name]), read_image(DEFAULT_RENDERING_FILES[name], LEGACY_RENDERING)
    )
    assert decode_image(DEFAULT_RENDERING_FILES[name]).has_default_rendering


@pytest.mark.parametrize(
    "data",
    [
        encode_tiff(COLOUR, compression="jpeg2000", compressionargs={"reversible": True}),
        encode_tiff(COLOUR, compression="webp", compressionargs={"lossless": True}),
        encode_tiff(COLOUR, compression="jpeg", compressionargs={"level": 100}, subsampling=(1, 1), bigtiff=True),
        encode_tiff(np.asarray(IMAGE.convert("CMYK")) * np.uint16(257), photometric="separated"),
        encode_tiff(np.dstack([COLOUR, np.full((32, 48), 255, np.uint8)]) * np.uint16(257)),
        encode_tiff(
            np.arange(1536, dtype="u2").reshape(32, 48), colormap=np.resize(COLOUR, (65536, 3)).T * np.uint16(257)
        ),
    ],
    ids=["jpeg 2000", "webp", "big jpeg", "16-bit cmyk", "16-bit opaque", "16-bit palette"],
)
def test_uncommon_codecs_and_sample_types_are_decoded(data):
    assert np.abs(render_pixels(data) - COLOUR).mean() < 0.7


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("planes", [PLANES, PLANES_16_BIT], ids=["8", "16"])
@pytest.mark.parametrize("channel_count", [2, 4, 5, 9])
def test_every_channel_contributes_to_the_composite(planes, channel_count):
    values = np.moveaxis(planes[:channel_count], 0, 2)
    composite = render_pixels(encode_tiff(values))
    assert composite.shape == (32, 48, 3)
    assert f"composite of {channel_count} channels" in decode_image(encode_tiff(values)).notes[0]
    for channel in range(channel_count):
        masked_values = values * (np.arange(channel_count) != channel).astype(values.dtype)
        assert (composite - render_pixels(encode_tiff(masked_values))).max() > 20


def test_channels_are_selected_by_number_or_name():
    names = ["DAPI", "GFP", "Cy3", "Cy5"]
    ome = encode_tiff(
        PLANES_16_BIT[:4], ome=True, photometric="minisblack", metadata={"axes": "CYX", "Channel": {"Name": names}}
    )
    imagej = encode_tiff(PLANES_16_BIT[:4], imagej=True, metadata={"axes": "CYX", "Labels": names})
    for data in (ome, imagej):
        assert np.array_equal(render_pixels(data, "cy5", "1", "GFP"), np.dstack(PLANES[[3, 0, 1]]))
        assert np.array_equal(render_pixels(data, "3"), np.dstack(PLANES[[2, 2, 2]]))
        with pytest.raises(UnreadableImageError, match=r"no channel 5 among its 4 \(DAPI"):
            render_pixels(data, "5")
    assert np.array_equal(render_pixels(encode_tiff(PLANES_16_BIT), "9", "2", "3"), np.dstack(PLANES[[8, 1, 2]]))


def test_channel_colours_come_from_the_metadata():
    ramp, zeros = np.arange(256, dtype=np.uint8), np.zeros(256, np.uint8)
    luts = [np.stack([zeros, zeros, ramp]), np.stack([ramp, zeros, zeros])]
    imagej = encode_tiff(PLANES[:2], imagej=True, metadata={"axes": "CYX", "LUTs": luts})
    ome = encode_tiff(PLANES[:2], ome=True, metadata={"axes": "CYX", "Channel": {"Color": [65535, -16776961]}})
    for data in (imagej, ome):
        assert np.array_equal(render_pixels(data), np.dstack([PLANES[1], 0 * PLANES[0], PLANES[0]]))


def test_the_z_axis_is_projected_and_the_middle_time_frame_is_selected():
    hyperstack = PLANES_16_BIT.reshape(3, 3, 32, 48)[:, :, None] // np.array([1, 2, 3], np.uint16)[:, None, None]
    data = encode_tiff(hyperstack, imagej=True, metadata={"axes": "TZCYX"})
    assert np.abs(render_pixels(data) - PLANES[3:6].max(0)[..., None] / [1, 2, 3]).max() < 1
    assert [note.split()[2] for note in decode_image(data).notes] == ["maximum", "middle", "composite"]
    for stack in (encode_tiff(PLANES), encode_tiff(PLANES, truncate=True), encode_tiff(PLANES, metadata=None)):
        assert np.array_equal(render_pixels(stack)[..., 0], PLANES.max(0))
    assert np.array_equal(render_pixels(encode_tiff(np.stack([COLOUR // 2, COLOUR, COLOUR // 3]))), COLOUR)


def test_a_preview_is_skipped():
    buffer = io.BytesIO()
    with tifffile.TiffWriter(buffer) as writer:
        writer.write(COLOUR[::4, ::4], metadata=None)
        writer.write(COLOUR, metadata=None)
    assert np.array_equal(render_pixels(buffer.getvalue()), COLOUR)
    assert not decode_image(buffer.getvalue()).has_default_rendering


@pytest.mark.parametrize("compression", [None, "lzw", "jpeg", "packbits"])
def test_a_truncated_file_is_reported_as_damaged(compression):
    with pytest.raises(UnreadableImageError, match="damaged"):
        read_image(encode_tiff(COLOUR, compression=compression)[:-100])
