"""Test that a dataset and a suite each need one file. `tests/leaderboard/test_tables.py` adds a metric."""

import sys
from pathlib import Path

from gbd_bench import load_split, submit
from gbd_bench.datasets import benchmarks
from tests.datasets.benchmarks import fakes
from tests.leaderboard.helpers import write_suite

DATASET_MODULE = """
from gbd_bench.datasets.dataset import Dataset, by_file_name
from gbd_bench.io.remote.hosts import Zenodo

DATASET = Dataset(
    name="pebbles", title="Pebbles", subject="stones", licence="CC0", citation="None.", host=Zenodo(14277609),
    pins=(), size=None, layout=by_file_name, taxonomy={"stone": {"flint": 6, "slate": 4}}, normal=("flint",),
)
"""


def test_a_dataset_and_a_suite_are_added_in_one_file_each(cli, mirror, monkeypatch):
    fakes.write_file_tree(Path("modules"), {"pebbles.py": DATASET_MODULE.encode()})
    monkeypatch.setattr(benchmarks, "__path__", [*benchmarks.__path__, str(Path("modules").absolute())])
    monkeypatch.setitem(sys.modules, f"{benchmarks.__name__}.pebbles", None)
    del sys.modules[f"{benchmarks.__name__}.pebbles"]  # Undoing the patch now unloads the module.
    images = {f"{'flint' if n < 6 else 'slate'}/{n}.png": fakes.make_image_bytes("PNG", n) for n in range(10)}
    mirror.serve_zenodo({"pebbles.zip": fakes.make_zip(images)})
    assert "pebbles" in cli("list", "datasets").stdout
    assert cli("prepare", "pebbles", "--json").json["departures"] == []

    for setting in ("longtail", "normal"):
        cli("split", "pebbles", "--setting", setting, "--seed", len(setting))
    write_suite("beach", *map(load_split, Path("splits").glob("pebbles/*.json")))
    assert len(cli("sweep", "--suite", "beach", "--method", "constant", "--out", "runs", "--json").json["runs"]) == 2
    submit("runs", "floor")
    assert "beach, mean" in cli("leaderboard", "show").stdout
