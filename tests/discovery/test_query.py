import io
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from safetensors.numpy import save_file

from gbd_bench import GbdError, search
from tests.discovery.helpers import make_colour_pixels, write_rows

BLUE = {f"blue/blue {number}.png" for number in range(12)}


@pytest.fixture
def run_directory(run_discovery):
    return run_discovery().report.parent


def test_only_unchecked_images_other_than_the_examples_are_listed_by_score(run_discovery, tmp_path):
    statuses = ["labelled", "labelled", "grouped", "rejected"]
    rows = [{"path": f"red/red {n}.png", "label": "red", "status": s} for n, s in enumerate(statuses)]
    result = run_discovery(write_rows(tmp_path / "export.csv", rows))
    table = search(result.report.parent, like="blue/blue 0.png", unlike=["green/green 0.png"])
    assert list(table) == ["path", "score"]
    assert table["score"].is_monotonic_decreasing
    excluded_paths = {"red/red 0.png", "red/red 1.png", "blue/blue 0.png", "green/green 0.png"}
    assert sorted(table["path"]) == sorted(set(result.cohorts["path"]) - excluded_paths)
    assert set(table["path"][:11]) < BLUE


def test_the_order_does_not_depend_on_the_number_of_cohorts(run_discovery, run_directory):
    assert search(run_discovery(out="other", clusters=2).report.parent).equals(search(run_directory))


def test_an_example_may_be_any_path_to_the_image_or_a_new_file(cli, run_directory, image_directory, tmp_path):
    expected = search(run_directory, like=["blue/blue 0.png"], top=20)
    names = ["./blue/blue 0.png", image_directory / "blue/blue 0.png"]
    for examples in ([names[0]], [names[1]], pd.Series(names)):
        assert search(run_directory, like=examples, top=20).equals(expected)
    printed = cli("search", run_directory, "--like", names[1], "--top", 20).stdout
    assert pd.read_csv(io.StringIO(printed)).equals(expected)

    shutil.copy(names[1], tmp_path / "copy.png")
    assert search(run_directory, like=tmp_path / "copy.png")["path"][0] == "blue/blue 0.png"
    Image.fromarray(make_colour_pixels("blue", np.random.default_rng(9))).save(tmp_path / "new.png")
    rows = cli("search", run_directory, "--like", tmp_path / "new.png", "--top", 12, "--json").json
    assert {row["path"] for row in rows} == BLUE


def test_searching_by_an_indexed_image_does_not_import_torch(run_directory):
    program = "import sys\nfrom gbd_bench.cli.app import main\ntry: main()\nfinally: print('torch' in sys.modules)"
    command = [sys.executable, "-c", program, "search", run_directory, "--like", "blue/blue 0.png", "--top", "1"]
    _, best, has_torch = subprocess.check_output(command, text=True).splitlines()
    assert (best[:5], has_torch) == ("blue/", "False")


def test_the_cached_index_is_invalidated_by_a_new_run_in_the_same_directory(run_discovery, run_directory):
    assert (len(search(run_directory)), len(search(run_discovery(None).report.parent))) == (48, 60)


def test_invalid_arguments_and_invalid_indexes_raise_specific_errors(run_directory, image_directory, labels_path):
    for options, message in [
        ({"like": ["blue/blue 99.png"]}, "neither a file nor a path"),
        ({"like": ["blue/blue 0.png"], "unlike": [image_directory / "blue/blue 0.png"]}, "Choose one"),
        ({"like": [labels_path]}, r"labels\.csv"),
        ({"top": 0}, "1 or more"),
    ]:
        with pytest.raises(GbdError, match=message):
            search(run_directory, **options)

    for corrupt, message in [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "not a readable index"),
        (lambda path: save_file({}, path, {"format": "2"}), "Upgrade"),
        (lambda path: path.unlink(), "earlier version"),
        (lambda path: shutil.rmtree(path.parent), "finished `discover`"),
    ]:
        corrupt(run_directory / "search.safetensors")
        with pytest.raises(GbdError, match=message):
            search(run_directory)
