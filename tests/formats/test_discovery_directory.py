"""A second discovery run: its model, search index and `round.json`, and a review export with hidden names."""

from pathlib import Path

import pytest

from gbd_bench import assign, discover, search
from gbd_bench.discovery.run import DiscoveryRun
from tests.formats.helpers import assert_columns_match, assert_keys_survive, read_json

pytestmark = pytest.mark.usefixtures("release_files")


def test_the_json_files_keep_every_stored_key():
    assert_keys_survive(DiscoveryRun(Path("discovery")).read_state(), read_json("discovery/round.json"))
    assert_keys_survive(DiscoveryRun(Path("discovery")).load_model()[0], read_json("discovery/model.json"))


def test_the_assignments_are_unchanged(expected):
    assert_columns_match(assign("discovery", "images"), expected["assign"], tolerance=5e-3)


@pytest.mark.parametrize(
    ("key", "examples"),
    [("search-rare", {}), ("search-like", {"like": "coral/1.png", "unlike": "blue/8.png"})],
)
def test_the_search_order_is_unchanged(key, examples, expected):
    assert_columns_match(search("discovery", **examples), expected[key], tolerance=1e-4)


def test_a_new_file_is_encoded_into_the_stored_search_space(expected):
    table, columns = search("discovery", like="query.png"), expected["search-file"]
    assert table["path"][0] == columns["path"][0]
    # The file's features are rounded to int8, so scores that almost tie may swap between processors.
    expected_scores = dict(zip(columns["path"], columns["score"], strict=True))
    assert table.set_index("path")["score"].to_dict() == pytest.approx(expected_scores, abs=5e-3)


@pytest.mark.parametrize(
    ("key", "tables"), [("import-export", ["export.csv"]), ("import-both", ["labels.csv", "export.csv"])]
)
def test_the_next_discovery_run_imports_the_export(key, tables, expected):
    options = {"backbone": "tiny.safetensors", "image_size": 32, "settings": {"dimensions": 12}}
    result = discover("images", tables, out="discovery", clusters=4, validate=False, **options)
    assert_columns_match(result.cohorts, expected[key]["cohorts"])
    assert result.rejected == expected[key]["rejected"] == ["amber/0.png", "blue/1.png"]
    record = read_json("discovery/round.json")
    assert record["superseded"] == expected[key]["superseded"]
    assert record["last_number"] == expected[key]["last_number"]
