from pathlib import Path

import numpy as np
import pytest
import tifffile

from gbd_bench import GbdError
from gbd_bench.images.image_set import ImageSet, create_reader
from gbd_bench.images.metadata import hash_files, read_metadata_in_parallel
from gbd_bench.images.rendering import RenderingConfig
from tests.images.fixtures import write_images


def inspect_directory(config=None, reader=read_metadata_in_parallel):
    return ImageSet.scan(Path("lab")).inspect(Path("cache.parquet"), config or RenderingConfig(), reader)


@pytest.fixture(autouse=True)
def image_directory():
    write_images(Path("lab"), ["b.png", "a/1.png", "a/1_mask.png"])
    tifffile.imwrite("lab/deep.tif", np.full((8, 8), 1000, np.uint16))
    Path("lab/empty.jpg").touch()
    Path("lab/stack.czi").write_bytes(b"ZISRAWFILE")


def test_stages_separate_images_from_skipped_files_without_modifying_their_input():
    scanned = ImageSet.scan(Path("lab"))
    inspected = scanned.inspect(Path("cache.parquet"), RenderingConfig(), read_metadata_in_parallel)
    images = inspected.fit_scales().to_frame()
    assert list(scanned.files) == ["a/1.png", "b.png", "deep.tif", "empty.jpg"]
    assert (list(scanned.skipped), list(inspected.skipped)) == (["stack.czi"], ["empty.jpg", "stack.czi"])
    assert (scanned.metadata, inspected.rendering_config.scales) == ({}, {})
    assert images["path"].tolist() == ["a/1.png", "b.png", "deep.tif"]
    assert images["sha256"].tolist() == hash_files(images["file"].tolist())


def test_the_metadata_reader_receives_only_new_and_unreadable_files():
    names = []

    def record_names(files, channels):
        names.extend(Path(file).name for file in files)
        return read_metadata_in_parallel(files, channels)

    inspect_directory()
    write_images(Path("lab"), ["new.png"])
    inspect_directory(reader=record_names)
    assert names == ["empty.jpg", "new.png"]


def test_a_saved_scale_is_dropped_when_none_of_its_images_remains():
    image_set = inspect_directory().fit_scales()
    hashes = image_set.to_frame().set_index("path")["sha256"]
    assert list(image_set.drop_unused_scales({hashes["deep.tif"]}).rendering_config.scales) == ["16-bit grey"]
    assert image_set.drop_unused_scales({hashes["b.png"]}).rendering_config.scales == {}


def test_unreadable_files_are_a_warning_unless_no_file_is_readable(caplog):
    inspect_directory().report_unreadable(Path("lab"))
    assert caplog.records[-1].levelname == "WARNING"
    assert "Skipped 1 of 4 files: 'empty.jpg'" in caplog.text
    image_set = ImageSet({"empty.jpg": "lab/empty.jpg"}).inspect(Path("other.parquet"), None, read_metadata_in_parallel)
    with pytest.raises(GbdError, match="No image in lab can be read"):
        image_set.report_unreadable(Path("lab"))


def test_create_reader_renders_files_as_their_set_does():
    image_set = inspect_directory().fit_scales()
    images = image_set.to_frame()
    assert create_reader(images["file"].tolist(), image_set.rendering_config).renderings == images["rendering"].tolist()
    with pytest.raises(GbdError, match="Cannot read"):
        create_reader(["lab/empty.jpg"], image_set.rendering_config)
