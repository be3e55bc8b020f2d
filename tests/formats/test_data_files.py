"""A manifest and splits in each stored format. Later releases must open them: never rewrite them."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from gbd_bench import GbdError
from gbd_bench.datasets.manifest import load_manifest
from gbd_bench.splits.catalogue import load_split
from gbd_bench.splits.make import make_split

FIXTURE_DIRECTORY = Path(__file__).parent


@pytest.fixture
def manifest_path(home):
    (home / "datasets/skin").mkdir(parents=True)
    return shutil.copy(FIXTURE_DIRECTORY / "manifest-1.parquet", home / "datasets/skin/manifest.parquet")


def test_the_manifest_loads(manifest_path, home):
    manifest = load_manifest("skin")
    assert manifest.root == home / "images"
    assert [(info.name, info.order, info.normal) for info in manifest.classes] == [
        ("melanoma", 1, False),
        ("naevus", 0, True),
    ]
    row = manifest.images.set_index("path").loc["b2.png"]
    assert row[["taxonomy", "patient", "width"]].tolist() == ["skin/melanocytic/melanoma", "p2", 24]


def test_the_split_loads_and_is_reproduced_from_the_manifest(manifest_path):
    split = load_split(FIXTURE_DIRECTORY / "split-1.json")
    counts = [len(ids) for ids in (split.labelled_ids, split.unlabelled_ids, split.unscored, split.left_out)]
    assert counts == [1, 2, 1, 1]
    assert make_split("skin", "normal").model_copy(update={"patients": []}) == split


def test_a_format_2_split_loads_with_its_test_images_and_is_rewritten_unchanged():
    split = load_split(FIXTURE_DIRECTORY / "split-2.json")
    assert (split.format, len(split.ids), split.test_ids) == (2, 6, ["a3", "b3"])
    assert split.to_bytes() == (FIXTURE_DIRECTORY / "split-2.json").read_bytes()


def test_a_newer_manifest_is_refused(manifest_path):
    table = pq.read_table(manifest_path)
    pq.write_table(table.replace_schema_metadata({"gbd_bench": '{"format": 2}'}), manifest_path)
    with pytest.raises(GbdError, match="newer"):
        load_manifest("skin")
