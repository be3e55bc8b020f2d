"""A submission written by release 0.1, which every later release must open."""

import shutil
from pathlib import Path

import pytest

from gbd_bench.leaderboard.board import verify
from gbd_bench.leaderboard.gather import gather_entries
from gbd_bench.leaderboard.submission import find_differing_settings
from tests.leaderboard.helpers import edit_json, write_run


def test_a_format_1_submission_loads_with_unchanged_scores():
    (entry,) = verify(Path(__file__).with_name("leaderboard"))
    (run,) = entry.runs
    assert (entry.name, entry.description.method, run.provenance.overrides) == ("small", "SimGCD", {"lr": 0.05})
    assert [run.scores[key] for key in ("all", "old", "new")] == pytest.approx([80, 100, 200 / 3])
    assert entry.scored[0].correct.tolist() == [1, 1, 1, 1, 1, 1, 0, 1, 0, 1]


def test_a_format_1_submission_gets_the_label_of_its_runs(tmp_path):
    board = shutil.copytree(Path(__file__).with_name("leaderboard"), tmp_path / "board")
    assert verify(board)[0].description.label == "SimGCD (published)"
    with edit_json(board / "submissions/small/submission.json") as document:
        document["runs"][0]["provenance"]["overrides"] = {"adapters": 12, "blocks": 0}
    assert verify(board)[0].description.label == "SimGCD + linear adapters (published)"


def test_a_format_1_host_is_compared_with_a_newer_entrys_settings():
    (entry,) = verify(Path(__file__).with_name("leaderboard"))
    write_run("run", entry.truths[0].split, epochs=200, layer="scan")
    assert find_differing_settings(entry.runs, gather_entries(["run"])[0].runs) == ["lr"]


def test_a_format_3_submission_rescores_its_novelty_and_test_arrays():
    (entry,) = verify(Path(__file__).with_name("leaderboard-3"))
    (run,) = entry.runs
    assert [entry.scored[0].scalars[key] for key in ("auroc", "fpr95", "test_all")] == pytest.approx([57.4375, 90, 78])
    assert (run.collapse, run.provenance.training_seconds) == (["The features collapsed."], 2.5)
