import json
from pathlib import Path

import pandas as pd
from PIL import Image

from gbd_bench import discover, tile
from gbd_bench.discovery.collection import read_collection
from tests.images.fixtures import write_images
from tests.images.slides import get_dominant_stain, write_slide

SLIDE_PIXELS = 1536


def test_exported_tiles_have_the_position_and_cohort_of_their_tissue(tiny_backbone):
    table = tile(
        [write_slide(Path(f"{name}.svs"), SLIDE_PIXELS, seed=seed) for seed, name in enumerate("ab")], "tiles", size=128
    )
    table[["stain", "share"]] = [get_dominant_stain(SLIDE_PIXELS, row.x, row.y, 128) for row in table.itertuples()]
    pure_tiles = table[table["share"] == 1]
    labels = pure_tiles.groupby("stain").head(5).rename(columns={"stain": "label"})[["path", "label"]]
    Path("tiles", table["path"].iloc[-1]).unlink()
    result = discover("tiles", labels, out="run", clusters=2, backbone=tiny_backbone, validate=False)

    cohorts, exported_paths = result.cohorts.set_index("path"), []
    for slide in "ab":
        collection = json.loads(Path(f"run/geojson/{slide}.geojson").read_text())
        assert collection["type"] == "FeatureCollection"
        for feature in collection["features"]:
            [ring], properties = feature["geometry"]["coordinates"], feature["properties"]
            (x, y), path = ring[0], properties["metadata"]["path"]
            assert ring == [[x, y], [x + 128, y], [x + 128, y + 128], [x, y + 128], [x, y]]
            assert (path, properties["objectType"]) == (f"{slide}/x{x}_y{y}.jpg", "tile")
            assert properties["measurements"] == cohorts.loc[path, ["confidence", "novelty"]].to_dict()
            stain, share = get_dominant_stain(SLIDE_PIXELS, x, y, 128)
            assert share < 1 or properties["classification"]["name"] == stain
            assert len(properties["classification"]["color"]) == 3
            exported_paths.append(path)
    assert sorted(exported_paths) == sorted(table["path"][:-1])
    assert set(read_collection(Path("tiles"), []).extra_columns["patient"]) == {"a", "b"}


def test_patients_from_the_labels_take_precedence_over_slides_in_the_next_run(tiny_backbone):
    table = tile([write_slide(Path(f"{name}.svs"), 768, seed=ord(name)) for name in "ab"], "tiles", size=128)
    labels = table.groupby("slide").head(1)[["path"]].assign(label="pink", patient="P1")
    result = discover("tiles", labels, out="run", clusters=2, backbone=tiny_backbone, validate=False)
    result.cohorts[["path", "status"]].assign(label="").to_csv("export.csv", index=False)
    assert set(result.cohorts["patient"]) == {"P1"}
    assert set(read_collection(Path("tiles"), "export.csv", output_directory=Path("run")).extra_columns["patient"]) == {
        "P1"
    }


def test_tiles_without_a_size_column_take_their_image_size(tiny_backbone):
    names = [f"{number}.png" for number in range(12)]
    table = pd.DataFrame({"path": names, "slide": "../s:1", "x": [*range(0, 1100, 100), ""], "y": 7})
    discover(write_images(Path("tiles"), names), table, out="run", clusters=2, backbone=tiny_backbone, validate=False)
    [file] = Path("run/geojson").iterdir()
    rings = [feature["geometry"]["coordinates"][0] for feature in json.loads(file.read_text())["features"]]
    assert sorted(ring[0] + ring[2] for ring in rings) == [[x, 7, x + 24, 23] for x in range(0, 1100, 100)]


def test_messages_on_slides_and_large_images_suggest_tile(cli, caplog):
    write_slide(Path("lab/a.svs"), 256)
    assert "gbd-bench tile" in cli("prepare", "lab", "--from", "lab", code=2).stderr
    write_images(Path("lab"), ["small.png"])
    assert "gbd-bench tile" in read_collection(Path("lab")).skipped["a.svs"]
    assert "far larger" not in caplog.text
    Image.new("L", (2048, 2048)).save("lab/large.png")
    read_collection(Path("lab"))
    assert "large.png (2048 x 2048). If small details matter" in caplog.text
