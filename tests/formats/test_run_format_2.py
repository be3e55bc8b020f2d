"""Run directories of format 2, their submission and suite, and the digests that they store."""

from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from gbd_bench import GbdError, assign, evaluate, load_split, make_split, prepare, run, sweep, verify
from gbd_bench.runs.directory import read_run_manifest
from gbd_bench.runs.restore import RestoredRun
from gbd_bench.runs.result import read_result
from gbd_bench.splits.suite import find_suite
from tests.formats.helpers import assert_columns_match, assert_contains, assert_keys_survive, read_json

pytestmark = pytest.mark.usefixtures("release_files")


@pytest.mark.parametrize("directory", [Path("run-scan"), Path("run-plugin")], ids=str)
def test_the_records_keep_every_stored_key_and_score(directory):
    document = read_json(directory / "result.json")
    assert document["format"] == 2
    assert_keys_survive(read_result(directory), document)
    assert_keys_survive(read_run_manifest(directory), read_json(directory / "run.json"))
    assert evaluate(directory).all == pytest.approx(document["metrics"]["all"])


def test_a_run_with_scan_assigns_without_its_dataset(expected):
    assert_columns_match(assign("run-scan", "images"), expected["run-scan"])


def test_the_restored_checkpoint_reproduces_the_saved_embeddings(release_split):
    directory, split = Path("run-scan"), load_split(release_split)
    restored = RestoredRun(directory, read_result(directory), split, None, False)
    expected = load_file(directory / "embeddings.safetensors")["embeddings"]
    torch.testing.assert_close(restored.embed(restored.load_task(split.ids)), expected, atol=5e-3, rtol=0)


def test_a_run_of_a_plugin_file_assigns_only_with_trust(release_split, cli, expected):
    arguments = ["assign", "run-plugin", "images", "--out=assignments.csv"]
    assert "--trust" in cli(*arguments, code=2).stderr
    cli(*arguments, "--trust")
    assert_columns_match(pd.read_csv("assignments.csv"), expected["run-plugin"])


def test_a_run_without_a_source_copy_is_refused_once_its_plugin_changes(release_split):
    helper = Path("my_method.py")
    helper.write_text(helper.read_text().replace("/ 0.1", "/ -0.1"))
    with pytest.raises(GbdError, match="has changed"):
        assign("run-plugin", "images", trust=True)


def test_a_new_run_with_a_hierarchy_has_the_stored_task_and_weights_digests(release_split):
    run(release_split, "kmeans", out="new", backbone="tiny.safetensors", image_size=32)
    document = read_json("new/result.json")
    # The digest covers the text "Hierarchy(ancestors=((0, 1),), sizes=(2,))".
    assert document["task"] == "bfacf39d5e36138fcabc6092fd24d28488a8cb0f8c3eb3146799539903c44b7e"
    assert document["weights"] == "e6d2e7cf87fb9a8d8285d94b4bb82b13"
    assert_contains(document["split"], read_json("run-scan/result.json")["split"])


def test_the_task_digest_without_a_hierarchy_is_unchanged():
    prepare("toy", "images")
    run(make_split("toy", "longtail"), "constant", out="new")
    expected = "69c987e58b0c8a4669987850924b91ef20d951d5d0eace58e18387e10df71a8f"
    assert read_json("new/result.json")["task"] == expected


def test_the_weights_digest_at_the_default_image_size_is_unchanged(cli):
    outcome = cli("cache", "fetch", "tiny.safetensors", "--json")
    assert outcome.json["weights"] == "697f25748b44158352d797aecfafca7f"


def test_a_format_2_submission_verifies_and_keeps_every_stored_key():
    document = read_json("board/submissions/scan/submission.json")
    assert document.pop("format") == 2
    (entry,), (stored_run,) = verify("board"), document.pop("runs")
    assert_keys_survive(entry.description, document)
    assert_keys_survive(entry.runs[0], stored_run)
    metrics = read_json("run-scan/result.json")["metrics"]
    assert 100 * entry.scored[0].correct.mean() == pytest.approx(metrics["all"])


def test_a_suite_file_supplies_the_splits_and_options_of_a_sweep(release_split):
    assert find_suite("toy-suite").title == "Toy images"
    outcome = sweep(suite="toy-suite", methods=["constant"], out="sweep")
    assert sorted(path.as_posix() for path in outcome.results) == [
        "sweep/toy/longtail/constant/seed3",
        "sweep/toy/longtail/constant/seed4",
    ]
