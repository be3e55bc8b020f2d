import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from gbd_bench import GbdError, prepare, tile
from gbd_bench.discovery.collection import read_collection
from gbd_bench.images.tiling import grid
from gbd_bench.io.images import samples
from gbd_bench.io.images.reader import read_image
from tests.images.fixtures import make_image
from tests.images.slides import STAINS, get_dominant_stain, paint_region, write_slide

SLIDE_SIZE = 2048


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    return write_slide(tmp_path_factory.mktemp("slides") / "case 1.svs", SLIDE_SIZE, mpp=0.252)


def assert_tiles_cover_tissue(table, slide_size):
    """Assert that `table` lists exactly the tiles with tissue, and that their pixels match their coordinates."""
    [span] = set(table["width"]) | set(table["height"])
    offsets = {*range(0, slide_size - span, span), slide_size - span}
    coverage = {(x, y): get_dominant_stain(slide_size, x, y, span) for x in offsets for y in offsets}
    corners = set(zip(table["x"], table["y"], strict=True))
    assert {corner for corner, (_, fraction) in coverage.items() if fraction > 0.35} <= corners
    assert corners <= {corner for corner, (_, fraction) in coverage.items() if fraction > 0.1}
    for row in table.itertuples():
        actual = np.asarray(read_image(Path("out", row.path)).resize((4, 4), Image.Resampling.BOX), float)
        expected = paint_region(slide_size, row.x, row.y, span).reshape(4, span // 4, 4, span // 4, 3).mean((1, 3))
        assert np.abs(actual - expected).mean() < 4


@pytest.mark.parametrize(
    ("options", "span"), [({}, 128), ({"mpp": 1.0}, 256), ({"mpp": 0.756}, 192), ({"downsample": 1}, 64)]
)
def test_a_slide_is_tiled_at_the_requested_resolution(slide, options, span):
    table = tile(slide, "out", size=64, **options)
    assert (set(table["width"]), set(table["slide"])) == ({span}, {"case 1"})
    assert Image.open(f"out/{table['path'][0]}").size == (64, 64)
    pd.testing.assert_frame_equal(pd.read_csv("out/tiles.csv"), table)
    assert_tiles_cover_tissue(table, SLIDE_SIZE)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "plain.tif", "zlib.tif", "zlib planar tiled.tif"])
def test_an_image_above_the_decoding_limit_is_tiled(name, monkeypatch):
    pixels = paint_region(640, 0, 0, 640)
    if "planar" in name:
        tifffile.imwrite(name, np.moveaxis(pixels, 2, 0), photometric="rgb", tile=(96, 112), compression="zlib")
        monkeypatch.setitem(sys.modules, "openslide", None)
    elif name.endswith(".tif"):
        tifffile.imwrite(name, pixels, compression="zlib" if "zlib" in name else None, rowsperstrip=16)
    else:
        Image.fromarray(pixels).save(name)
    monkeypatch.setattr(samples, "MAX_PIXEL_COUNT", 100_000)
    with pytest.raises(GbdError, match="gbd-bench tile"):
        read_image(name)
    assert_tiles_cover_tissue(tile(name, "out", size=64), 640)


def test_the_error_names_the_missing_extra(slide, monkeypatch):
    monkeypatch.setitem(sys.modules, "openslide", None)
    with pytest.raises(GbdError, match=r"gbd-bench\[slides\]"):
        tile(slide, "out")


def test_a_wide_margin_gets_a_tile_and_a_narrow_one_does_not():
    Image.new("RGB", (160, 135), STAINS["pink"]).save("a.png")
    table = tile("a.png", "out", size=64)
    assert (sorted(set(table["x"])), sorted(set(table["y"]))) == ([0, 64, 96], [0, 64])


def test_stains_keep_their_values_names_and_colours():
    values = np.random.default_rng(0).integers(95, 105, (2, 256, 256)).astype(np.uint16)
    values[1, 64:128, 128:192] += (np.indices((64, 64)) % 16 < 6).all(0) * np.uint16(3000)
    channel = {"Name": ["DAPI", "GFP"], "Color": [0x0000FFFF, 0x00FF00FF]}
    metadata = {"axes": "CYX", "Channel": channel, "PhysicalSizeX": 0.3}
    tifffile.imwrite("cells.ome.tif", values, tile=(64, 64), byteorder=">", metadata=metadata)
    table = tile("cells.ome.tif", "out", size=64, mpp=0.3)
    assert table["path"].tolist() == ["cells/x128_y64.tif"]
    assert np.array_equal(tifffile.imread("out/cells/x128_y64.tif"), values[:, 64:128, 128:192])
    assert np.asarray(read_image("out/cells/x128_y64.tif")).max((0, 1))[0] == 0  # Blue and green.
    assert read_image("out/cells/x128_y64.tif", '{"channels":["gfp"]}').getpixel((1, 1))[0] > 180


def test_a_second_call_writes_only_the_missing_tiles(slide, monkeypatch):
    expected = tile(slide, "expected", size=64)
    encode, calls = grid._encode_tile, []

    def interrupt_encoding(*arguments):
        calls.append(None)
        if len(calls) == 20:
            raise KeyboardInterrupt
        return encode(*arguments)

    monkeypatch.setattr(grid, "_encode_tile", interrupt_encoding)
    with pytest.raises(KeyboardInterrupt):
        tile(slide, "out", size=64)
    first, *other_tiles = sorted(Path("out").rglob("*.jpg"))
    first.write_bytes(b"")
    modification_times = [path.stat().st_mtime_ns for path in other_tiles]
    assert 10 < len(other_tiles) < len(expected) - 1
    assert tile(slide, "out", size=64).equals(expected)
    assert modification_times == [path.stat().st_mtime_ns for path in other_tiles]
    assert all(Path("out", path).read_bytes() == Path("expected", path).read_bytes() for path in expected["path"])


def test_other_tiles_and_files_are_never_replaced(slide, cli):
    tile(slide, "out", size=128)
    assert "--size 128" in cli("tile", slide, "--out", "out", code=2).stderr
    other = write_slide(Path(slide.name), 1024)
    assert "another slide" in cli("tile", other, "--out", "out", "--size", 128, code=2).stderr
    Path("out/tiles.csv").write_text(edited := Path("out/tiles.csv").read_text() + "mine")
    assert "left alone" in cli("tile", slide, "--out", "out", "--size", 128, code=2).stderr
    assert Path("out/tiles.csv").read_text() == edited


@pytest.mark.parametrize("name", ["out/case 1", "out/case 1/notes.txt"])
def test_a_users_file_at_a_slides_directory_is_preserved(slide, name):
    Path(name).parent.mkdir(parents=True)
    Path(name).write_text("notes")
    with pytest.raises(GbdError, match="Choose another --out"):
        tile(slide, "out")
    assert Path(name).read_text() == "notes"


def test_a_directory_gives_one_table_and_a_reason_for_each_skipped_slide(slide, cli):
    write_slide(Path("slides/more/b.tif"), 512, mpp=None)
    Path("slides/cut.svs").write_bytes(slide.read_bytes()[:9000])
    Image.new("RGB", (300, 300), (240, 240, 240)).save("slides/blank.png")
    Image.new("RGB", (50, 300)).save("slides/thin.png")
    for _ in range(2):  # The tiles of the first call are not slides.
        assert list(cli("tile", "slides", "--out", "slides/out", "--size", 128, "--json").json["slides"]) == ["more_b"]
    reasons = pd.read_csv("slides/out/skipped.csv")["reason"].tolist()
    assert all(word in reason for word, reason in zip(["no tissue", "damaged", "smaller"], reasons, strict=True))
    assert set(tile(shutil.copy(slide, "c.svs"), "slides/out", size=128)["slide"]) == {"c", "more_b"}
    assert "--downsample" in cli("tile", "slides/more", "--out", "new", "--mpp", 1, code=2).stderr


@pytest.mark.parametrize("options", [{"size": 0}, {"mpp": 0}, {"mpp": 1, "downsample": 2}, {"min_tissue": 25}])
def test_invalid_options_are_rejected(slide, options):
    with pytest.raises(GbdError, match=f"--{next(iter(options))[:3]}"):
        tile(slide, "out", **options)


def write_two_tile_images(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        make_image(name, (32, 16)).save(name)


def get_rows(manifest):
    return sorted(manifest.images[["key", "class", "patient"]].to_numpy().tolist())


def test_tiles_nested_in_an_image_directory_are_excluded():
    write_two_tile_images("lab/oak/0.png", "lab/oak/0_mask.png", "lab/elm/1.png")
    before = get_rows(prepare("lab", "lab"))
    assert set(tile("lab", "lab/tiles", size=16, min_tissue=0)["slide"]) == {"oak_0", "elm_1"}
    assert get_rows(prepare("lab", "lab")) == before
    assert sorted(read_collection(Path("lab"), []).images["path"]) == ["elm/1.png", "oak/0.png"]


def test_a_slide_is_a_group_and_never_a_class():
    write_two_tile_images("oak/a.png", "oak/b.png", "elm/a.png")
    for name in ("oak", "elm"):
        tile(name, f"tiles/{name}", size=16, min_tissue=0)

    def prepare_groups(*arguments, **options):
        return {(label, patient) for _, label, patient in get_rows(prepare(*arguments, **options))}

    assert prepare_groups("one", "tiles/oak") == {("", "a"), ("", "b")}
    assert prepare_groups("slide", "tiles/elm") == {("", "a")}
    assert prepare_groups("both", "tiles") == {("oak", "oak/a"), ("oak", "oak/b"), ("elm", "elm/a")}
    write_two_tile_images("elm/c.png")
    tile("elm", "tiles/elm", size=16, min_tissue=0)
    assert ("elm", "elm/c") in prepare_groups("both", "tiles")
    labels = pd.DataFrame({"path": ["a/x0_y0.png"], "label": "k", "patient": "p"})
    assert prepare_groups("labelled", "tiles/oak", labels=labels) == {("k", "p"), ("", "p"), ("", "b")}
    assert set(read_collection(Path("tiles"), []).extra_columns["patient"]) == {"oak_a", "oak_b", "elm_a", "elm_c"}
