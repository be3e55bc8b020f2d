"""Test that intensity scales and channels persist from `prepare` and `discover` to `assign`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from PIL import Image

from gbd_bench import assign, discover, export, huggingface_dataset, load_manifest, make_split, prepare, tile
from gbd_bench.discovery.collection import read_collection
from gbd_bench.images.rendering import RenderingConfig
from gbd_bench.io.images.intensity import compute_value_range, fit_intensity_scale
from gbd_bench.io.images.reader import read_image
from gbd_bench.splits.masking import build_task
from tests.images.fixtures import make_image, write_images
from tests.io.fixtures import encode_dicom, encode_tiff


def make_samples(seed, peak):
    grey = np.asarray(make_image(seed, (32, 32)).convert("L"), float)
    return (grey * peak / grey.max()).round().astype(np.uint16)


def write_bytes(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


def write_tiff_classes(root, peaks, count=6):
    for name, peak in peaks.items():
        for index in range(count):
            write_bytes(f"{root}/{name}/{index}.tif", encode_tiff(make_samples(f"{root}{name}{index}", peak)))


def read_images(paths, reader):
    return {path: np.asarray(reader(row), int) for row, path in enumerate(paths)}


def read_manifest_images(manifest):
    return read_images(manifest.images["path"], manifest.create_reader(manifest.images["id"].tolist()))


def get_peaks(images):
    return {(path.split("/")[0], int(pixels.max())) for path, pixels in images.items()}


@pytest.mark.parametrize("defect_value", [65535, np.nan, np.inf, -1e9])
@pytest.mark.parametrize("region", [np.s_[5, 5], np.s_[::7, ::9], np.s_[:, 3], np.s_[8:11, 8:11]])
def test_defective_pixels_do_not_affect_the_value_range(defect_value, region):
    values = make_samples(0, 900).astype(np.float32)
    values[region] = np.median(values)
    expected_range = [values.min(), values.max()]
    values[region] = defect_value
    assert compute_value_range(values[..., None]) == expected_range


def test_small_bright_spots_are_not_defects():
    values = np.random.default_rng(0).integers(95, 105, (512, 512, 1))
    values[100:106, 50:56] = 3000
    assert compute_value_range(values) == [95, 3000]


def test_the_scale_covers_a_rare_bright_class_and_amplifies_a_faint_stain():
    assert fit_intensity_scale([[0, 1000]] * 99 + [[0, 3500], [0, 60_000]], has_stains=False) == ((0,), (4095,))
    assert fit_intensity_scale([[0, 4000, 0, 1500, 0, 200]], has_stains=True).high == (4095, 4095, 255)
    assert fit_intensity_scale([[0, 4000, 0, 1500, 0, 200]], has_stains=False).high == (4095, 4095, 4095)


def test_files_of_one_group_share_a_scale_that_added_images_do_not_change(cli):
    write_tiff_classes("lab", {"dim": 900, "bright": 3600, "rare": 1800})
    write_bytes("lab/rare/0.tif", encode_tiff(make_samples(0, 1800).astype(np.float32) / 1800))
    write_images(Path("lab"), ["rare/1.png"])
    assert "17 files (16-bit grey): one intensity scale, 0 to 4095" in cli("prepare", "lab", "--from", "lab").stderr
    manifest, split = load_manifest("lab"), make_split("lab", "longtail")
    before, keys = read_manifest_images(manifest), build_task(split)[0].content_hashes
    assert get_peaks(before) == {("dim", 56), ("bright", 224), ("rare", 112), ("rare", 255)}
    assert set(keys) & set(manifest.images["sha256"]) == {manifest.images.set_index("path")["sha256"]["rare/1.png"]}

    write_bytes("lab/bright/new.tif", encode_tiff(make_samples(1, 16_000)))
    assert "1 of them are clipped by it: new.tif. --rescale" in cli("prepare", "lab", "--from", "lab").stderr
    after = read_manifest_images(load_manifest("lab"))
    assert all(np.array_equal(after[path], before[path]) for path in before)
    assert build_task(split)[0].content_hashes == keys

    assert "18 images of lab are now rendered differently" in cli("prepare", "lab", "--from", "lab", "--rescale").stderr
    assert ("dim", 14) in get_peaks(read_manifest_images(load_manifest("lab")))
    assert len(set(build_task(split)[0].content_hashes) - set(keys)) == 17


def test_each_declared_bit_depth_gets_a_separate_scale():
    micro_manager = [(51123, "s", 0, json.dumps({"BitDepth": 14}), True)]
    for name, peak, options in (
        ("twelve", 3600, {"ome": True, "metadata": {"SignificantBits": 12}}),
        ("twelve_dim", 900, {"ome": True, "metadata": {"SignificantBits": 12}}),
        ("fourteen", 14_400, {"extratags": micro_manager}),
        ("sixteen", 57_600, {"ome": True, "metadata": {"SignificantBits": 16}}),
        ("sixteen_dim", 14_400, {}),
    ):
        write_bytes(f"lab/{name}/0.tif", encode_tiff(make_samples(0, peak), **options))
    expected = {"twelve": 224, "twelve_dim": 56, "fourteen": 224, "sixteen": 224, "sixteen_dim": 56}
    assert dict(get_peaks(read_manifest_images(prepare("lab", "lab")))) == expected
    tile("lab", "tiles", size=32, min_tissue=0)
    assert get_peaks(read_manifest_images(prepare("tiles", "tiles"))) == {
        (f"{name}_0", peak) for name, peak in expected.items()
    }


def test_new_data_under_the_same_name_gets_a_new_scale():
    write_tiff_classes("old", {"a": 60_000}, 1)
    write_tiff_classes("new", {"a": 1023}, 1)
    prepare("lab", "old")
    assert get_peaks(read_manifest_images(prepare("lab", "new"))) == {("0.tif", 255)}


def test_channels_persist_until_replaced(cli):
    stains = np.stack([make_samples(seed, 255) for seed in range(5)])
    write_bytes("lab/a/0.tif", encode_tiff(stains, imagej=True, metadata={"axes": "CYX"}))
    assert "1 file: made a composite of 5 channels as red, green," in cli("prepare", "lab", "--from", "lab").stderr
    composite = read_manifest_images(load_manifest("lab"))["0.tif"]
    cli("prepare", "lab", "--from", "lab", "--channels", "5,1,2")
    write_images(Path("lab"), ["a/1.png"])
    assert np.array_equal(read_manifest_images(prepare("lab", "lab"))["0.tif"], np.dstack(stains[[4, 0, 1]]))
    assert np.array_equal(read_manifest_images(prepare("lab", "lab", channels="all"))["0.tif"], composite)
    assert "counting from 1" in cli("prepare", "lab", "--from", "lab", "--channels", "0,1", code=2).stderr


@pytest.mark.parametrize(("channel_count", "channels"), [(1, "1"), (5, "2"), (5, "2,3")])
def test_channels_log_a_warning_only_without_a_multi_channel_file(caplog, channel_count, channels):
    planes = np.stack([make_samples(seed, 255) for seed in range(channel_count)])
    write_bytes("lab/a/0.tif", encode_tiff(planes, imagej=True, metadata={"axes": "CYX"}))
    for _ in range(2):  # The second call reads the notes from the metadata cache.
        caplog.clear()
        prepare("lab", "lab", channels=channels)
        assert ("--channels changes nothing" in caplog.text) == (channel_count == 1)


def test_a_legacy_manifest_preserves_its_pixels_and_cache_keys(home):
    write_tiff_classes("lab", {"dim": 900, "bright": 3600}, 1)
    prepare("lab", "lab")
    table = pq.read_table(path := home / "datasets/lab/manifest.parquet")
    header = json.loads(table.schema.metadata[b"gbd_bench"])
    del header["display"]
    pq.write_table(table.drop_columns("rendering").replace_schema_metadata({"gbd_bench": json.dumps(header)}), path)
    manifest = load_manifest("lab")
    assert get_peaks(read_manifest_images(manifest)) == {("dim", 224), ("bright", 224)}
    assert manifest.create_reader(manifest.images["id"].tolist()).cache_keys == manifest.images["sha256"].tolist()
    legacy_collection = read_collection(Path("lab"), rendering_config=None)
    assert get_peaks(read_images(legacy_collection.images["path"], legacy_collection.create_reader())) == {
        ("dim", 224),
        ("bright", 224),
    }


def test_assign_renders_new_images_with_the_models_scale(tiny_backbone):
    write_tiff_classes("lab", {"dim": 900, "bright": 3600}, 12)
    labels = pd.DataFrame(
        [(f"{name}/{n}.tif", name) for name in ("dim", "bright") for n in range(6)], columns=["path", "label"]
    )
    cohorts = discover("lab", labels, out="discovery", clusters=2, backbone=tiny_backbone, validate=False).cohorts
    assert cohorts["cohort"].tolist() == ["bright"] * 12 + ["dim"] * 12
    write_tiff_classes("new_images", {"dim": 900})  # A newly fitted scale would render them as bright.
    write_bytes("new_images/cut.tif", encode_tiff(make_samples(0, 900))[:-99])
    assert set(assign("discovery", "new_images", "new")["cohort"]) == {"dim"}
    [(path, reason)] = pd.read_csv("new/skipped.csv").to_numpy()
    assert (path, reason[:7]) == ("cut.tif", "damaged")
    assign("discovery", "new_images", "discovery")
    assert [path.name for path in Path("discovery").glob("*skipped.csv")] == ["assignments-skipped.csv"]


def test_prepare_writes_the_skipped_table_even_when_it_fails(cli, home):
    write_images(Path("lab"), ["a/0.png"])
    write_bytes("lab/a/scan.IMA", encode_dicom(make_samples(0, 900)))
    write_bytes("lab/a/nan.tif", encode_tiff(np.full((9, 9), np.nan)))
    write_bytes("lab/a/empty.jpg", b"")
    write_bytes("lab/a/stack.czi", b"ZISRAWFILE")
    table = home / "datasets/lab/skipped.csv"
    assert str(table) in cli("prepare", "lab", "--from", "lab", code=2).stderr
    reasons = {Path(path).name: reason for path, reason in pd.read_csv(table).to_numpy()}
    assert {name: reason[:16] for name, reason in reasons.items()} == {
        "nan.tif": "no pixel has a v",
        "empty.jpg": "empty file",
        "stack.czi": "the .czi format ",
    }
    for name in reasons:
        Path("lab/a", name).unlink()
    assert (len(prepare("lab", "lab").images), table.exists()) == (2, False)


def test_a_masked_export_has_one_format():
    write_images(Path("lab"), [f"{name}/{n}.jpg" for name in "abc" for n in range(6)])
    prepare("jpegs", "lab")
    export(make_split("jpegs", "longtail"), "jpegs")
    assert {path.suffix for path in Path("jpegs/images").iterdir()} == {".jpg"}

    write_tiff_classes("lab", {"rare": 900}, 2)
    manifest, split = prepare("lab", "lab"), make_split("lab", "longtail")
    export(split, "csv")
    export(split, "hub", format="hub")
    huggingface_dataset("lab")  # Caches copies in both formats.
    for data in (pq.read_table("hub/data"), huggingface_dataset(split).data):
        assert {Path(image["path"]).suffix for image in data["image"].to_pylist()} == {".png"}
    reader = manifest.create_reader(split.ids)
    assert all(np.array_equal(Image.open(f"csv/images/{id_}.png"), reader(row)) for row, id_ in enumerate(split.ids))


@pytest.mark.reference
def test_the_reference_images_render_as_expected(shared):
    directory = shutil.copytree(shared / "data/inputs/pictures", "pictures")
    collection = read_collection(Path(directory), rendering_config=RenderingConfig())
    for images in (
        read_manifest_images(prepare("lab", directory)),
        read_images(collection.images["path"], collection.create_reader()),
    ):
        for expected, names in {
            "expected-grey.png": ["no-preamble.dcm", "double.tif", "one-nan.tif"],
            "expected-colour.png": ["planar.tif", "imagej-channels.tif"],
        }.items():
            for name in names:
                is_mismatch = np.abs(images[name] - read_image(f"pictures/{expected}")).max(2) > 1
                assert is_mismatch.sum() == (name == "one-nan.tif")
        assert images["head-ct.dcm"][32, 42, 0] - images["head-ct.dcm"][32, 25, 0] == pytest.approx(110, abs=5)
        assert images["brightness/bright.tif"].mean() / images["brightness/dim.tif"].mean() == pytest.approx(
            4, abs=0.02
        )
