"""A submission re-scores every metric offline, and records collapse and cost."""

import gzip
import shutil
from pathlib import Path

import pytest
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from gbd_bench.core.errors import GbdError
from gbd_bench.leaderboard.board import verify
from gbd_bench.leaderboard.gather import gather_entries
from gbd_bench.leaderboard.submission import read_submission
from gbd_bench.leaderboard.submit import submit
from gbd_bench.scoring.metrics import METRICS
from tests.leaderboard.helpers import edit_json, write_run
from tests.leaderboard.open_set import INDUCTIVE_SPLIT, write_open_set_run


@pytest.mark.parametrize("source", ["run", "run/predictions.csv"])
def test_every_metric_is_recomputed_from_the_submission_alone(source):
    table = write_open_set_run("run")
    (directory,) = submit(source, "mine", split=INDUCTIVE_SPLIT)
    shutil.rmtree("run")
    assert read_submission(directory).runs[0].scores.keys() == METRICS.keys()
    scores = verify()[0].scored[0].scalars
    test, unlabelled = table[table["is_test"]], table[~table["is_test"]]
    arguments = unlabelled["label"] > 0, unlabelled["novelty"]
    false_positive_rates, true_positive_rates, _ = roc_curve(*arguments, drop_intermediate=False)
    expected = {
        "auroc": roc_auc_score(*arguments),
        "aupr": average_precision_score(*arguments),
        "fpr95": false_positive_rates[true_positive_rates >= 0.95][0],
        "test_all": (test["prediction"] == test["label"]).mean(),
    }
    assert {metric: scores[metric] / 100 for metric in expected} == pytest.approx(expected, abs=1e-12)


def test_replacing_an_entry_removes_its_arrays():
    write_open_set_run("before")
    write_run("after")
    submit("before", "mine")
    (directory,) = submit("after", "mine", replace=True)
    assert len(list(directory.glob("predictions/*"))) == 1


@pytest.mark.parametrize("metric", METRICS)
def test_an_edited_metric_fails_verification(metric):
    write_open_set_run("run")
    (directory,) = submit("run", "mine")
    with edit_json(directory / "submission.json") as document:
        document["runs"][0]["scores"][metric] += 0.001
    with pytest.raises(GbdError, match=f"{METRICS[metric]} is stated as"):
        verify()


@pytest.mark.parametrize(("array_name", "title"), [("novelty", "AUROC"), ("test", "Test All")])
def test_an_edited_missing_or_unlisted_array_fails_verification(array_name, title):
    write_open_set_run("run")
    (directory,) = submit("run", "mine")
    (path,) = directory.glob(f"predictions/*.{array_name}.txt.gz")
    fingerprint, *codes = gzip.decompress(path.read_bytes()).split()
    path.write_bytes(gzip.compress(b"\n".join([fingerprint, *reversed(codes)])))
    with pytest.raises(GbdError, match=f"{title} is stated as"):
        verify()
    path.unlink()
    with pytest.raises(GbdError, match=f"{array_name}.txt.gz is missing"):
        verify()
    with edit_json(directory / "submission.json") as document:
        document["runs"][0]["arrays"].remove(array_name)
    with pytest.raises(GbdError, match=f"{title} is stated as .* score None"):
        verify()


def test_a_collapsed_run_and_its_cost_are_recorded(cli):
    cost = {"parameters": 7, "training_seconds": 2.5, "inference_seconds": 0.5, "peak_memory_bytes": 10**9}
    write_run("runs/0", collapse=["The clusters collapsed."], **cost)
    write_run("runs/1", seed=1)
    output = cli("submit", "runs", "--name", "mine")
    assert "collapsed runs: 1" in output.stdout and "seed 0 is marked as collapsed" in output.stderr
    (entry,) = verify()
    assert [run.collapse for run in entry.runs] == [["The clusters collapsed."], []]
    assert entry.runs[0].provenance.model_dump(include=set(cost)) == cost
    with edit_json("leaderboard/submissions/mine/submission.json") as document:
        document["runs"][0]["provenance"]["training_seconds"] = -1
    assert "training_seconds" in cli("leaderboard", "verify", code=2).stderr


def test_a_result_of_an_earlier_release_gains_the_new_metrics():
    write_open_set_run("run")
    expected = gather_entries(["run"])[0].runs[0].scores
    with edit_json(Path("run/result.json")) as result:
        result["metrics"] = {key: result["metrics"][key] for key in ("all", "old", "new", "balanced")}
    assert gather_entries(["run"])[0].runs[0].scores == expected
