import io
import re
from pathlib import Path

import numpy as np
import pytest
from rich.console import Console
from scipy.stats import ttest_ind, ttest_rel

from gbd_bench.leaderboard.compare import compare, compare_on_split
from gbd_bench.leaderboard.comparison_tables import build_comparison_tables
from gbd_bench.leaderboard.entry import ScoreSummary
from gbd_bench.leaderboard.intervals import compute_estimates
from gbd_bench.leaderboard.submit import submit
from gbd_bench.runs.evaluate import evaluate
from gbd_bench.scoring.metrics import METRICS
from gbd_bench.scoring.score import Score
from gbd_bench.scoring.truth import GroundTruth
from tests.leaderboard.helpers import TOY, write_run, write_seeds
from tests.leaderboard.open_set import INDUCTIVE_SPLIT, write_open_set_run
from tests.scoring.helpers import build_toy_split, make_noisy_predictions, write_predictions

TRUTH = GroundTruth.from_split(build_toy_split("a" * 1000 + "b" * 1000, {"a"}))


def make_summary(correct):
    """Score a run that is correct on the mask `correct` and assigns every other image to a singleton cluster."""
    return ScoreSummary.from_score(Score(TRUTH, np.where(correct, TRUTH.labels, 2 + np.arange(2000))))


def test_with_one_seed_each_the_interval_is_the_paired_bootstrap_interval():
    rng = np.random.default_rng(0)
    before = rng.random(2000) < 0.6
    after = before ^ (rng.random(2000) < 0.05)
    gains = 100 * (after.astype(int) - before)
    margin = 1.96 * gains.std() / np.sqrt(2000)
    actual = compare_on_split([make_summary(before)], [make_summary(after)])["all"]
    assert actual["interval"] == pytest.approx([gains.mean() - margin, gains.mean() + margin], abs=0.06)


def test_with_high_seed_variance_the_interval_matches_welchs():
    accuracies = [0.4, 0.6, 0.8], [0.55, 0.6, 0.7, 0.75]
    quantiles = np.arange(2000) % 1000 / 1000
    actual = compare_on_split(*([make_summary(quantiles < accuracy) for accuracy in group] for group in accuracies))[
        "all"
    ]
    expected = ttest_ind(accuracies[1], accuracies[0], equal_var=False).confidence_interval()
    assert actual["interval"] == pytest.approx(100 * np.array(expected), abs=0.5)


def test_runs_sweeps_and_entries_give_equal_comparisons(cli):
    write_seeds("runs/a", accuracy=0.5)
    write_seeds("runs/b", accuracy=0.95, layer="scan")
    submit("runs", "x")
    result = cli("compare", "runs/a", "runs/b", "--json").json
    assert result["cautions"] == []
    assert result["splits"][0]["all"]["interval"][0] > 0
    assert compare("runs:simgcd", "runs:simgcd-scan").splits == result["splits"]
    assert compare("x-simgcd", "leaderboard/submissions/x-simgcd-scan").splits == result["splits"]
    assert "B higher" in cli("compare", "runs/a", "runs/b").stdout
    assert "Pick one: runs:simgcd, runs:simgcd-scan" in cli("compare", "runs", "runs/b", code=2).stderr


def test_classes_are_sorted_by_recall_difference_and_a_single_seed_is_flagged():
    perfect = make_noisy_predictions(TOY, 1, 0)
    merged = {image: min(cluster, 1) for image, cluster in perfect.items()}
    result = compare(write_predictions(Path("a.csv"), perfect), write_predictions(Path("b.csv"), merged), TOY)
    assert [(row["name"], row["difference"]) for row in result.splits[0]["classes"][:2]] == [("c", -100), ("a", 0)]
    assert "one seed" in result.cautions[0]


def test_different_conditions_are_flagged_and_different_splits_are_rejected(cli):
    write_run("a")
    write_run("b", views=4)
    write_run("c", build_toy_split("aab", {"a"}))
    assert "conditions differ" in cli("compare", "a", "b").stdout
    assert "Compare results on one split" in cli("compare", "a", "c", code=2).stderr
    assert "or an entry of" in cli("compare", "a", "typo", code=2).stderr


def test_the_p_value_matches_a_paired_t_test_and_welchs_test():
    rng = np.random.default_rng(0)
    before = rng.random(2000) < 0.6
    after = before ^ (rng.random(2000) < 0.05)
    expected = ttest_rel(after.astype(int), before.astype(int)).pvalue
    estimates = compute_estimates([make_summary(after)], [make_summary(before)])
    assert estimates["all"].p_value == pytest.approx(expected, rel=0.3)
    assert compute_estimates([make_summary(before)], [make_summary(before)])["all"].p_value == 1
    assert "auroc" not in estimates
    accuracies = [0.4, 0.6, 0.8], [0.75, 0.8, 0.9, 0.95]
    groups = [[make_summary(np.arange(2000) % 1000 / 1000 < accuracy) for accuracy in group] for group in accuracies]
    p_value = compute_estimates(*groups)["all"].p_value
    assert p_value == pytest.approx(ttest_ind(*accuracies, equal_var=False).pvalue, abs=0.005)


def test_the_h_mean_and_test_intervals_match_a_brute_force_bootstrap():
    tables = [
        write_open_set_run(name, accuracy, seed=seed) for seed, (name, accuracy) in enumerate([("a", 0.6), ("b", 0.8)])
    ]
    (actual,) = compare("a", "b").splits
    correct = np.array([table["prediction"] == table["label"] for table in tables])
    is_test, is_known = tables[0]["is_test"].to_numpy(), (tables[0]["label"] == 0).to_numpy()
    rng = np.random.default_rng(1)
    rows, test_rows = (rng.choice(np.flatnonzero(mask), (2000, mask.sum())) for mask in (~is_test, is_test))
    old, new = ((correct[:, rows] & mask).sum(-1) / mask.sum(-1) for mask in (is_known[rows], ~is_known[rows]))
    for metric, (a, b) in {"h_mean": 2 * old * new / (old + new), "test_all": correct[:, test_rows].mean(-1)}.items():
        low, high = actual[metric]["interval"]
        assert (high - low) / 2 == pytest.approx(196 * (b - a).std(), rel=0.08)
        assert actual[metric]["covers"] == "images"
    assert actual["auroc"]["difference"] is not None and actual["auroc"]["interval"] is None


def test_every_common_metric_is_compared_in_its_direction_with_the_cost(cli):
    for seed in range(3):
        write_open_set_run(f"a/{seed}", separation=0, seed=seed, training_seconds=seed, parameters=1000)
        write_open_set_run(f"b/{seed}", separation=3, seed=seed, training_seconds=10 + seed, peak_memory_bytes=10**9)
    (actual,) = cli("compare", "a", "b", "--json").json["splits"]
    for metric in METRICS.keys() - {"class_count", "class_count_error"}:
        low, high = actual[metric]["interval"]
        assert (actual[metric]["p_value"] < 0.05) == (low > 0 or high < 0)
    aurocs = [[evaluate(f"{side}/{seed}").auroc for seed in range(3)] for side in "ba"]
    expected = ttest_ind(*aurocs, equal_var=False)
    assert actual["auroc"]["interval"] == pytest.approx(list(expected.confidence_interval()))
    assert actual["auroc"]["p_value"] == pytest.approx(expected.pvalue)
    assert [actual[metric]["covers"] for metric in ("auroc", "tail", "class_count")] == [
        "seeds",
        "images and seeds",
        None,
    ]
    assert actual["fpr95"]["difference"] < 0 and actual["fpr95"]["better"] == actual["auroc"]["better"] == "b"
    assert actual["cost"]["training_seconds"] == {"a": 1, "b": 11, "difference": 10}
    assert actual["cost"]["peak_memory_bytes"] == {"a": None, "b": 10**9, "difference": None}
    text = cli("compare", "a", "b").stdout
    assert re.search(r"FPR95 .*\* .* B lower", text) and "cover only the seeds" in text and "1,000 MB" in text
    write_run("plain", INDUCTIVE_SPLIT)
    assert compare("plain", "b").splits[0]["auroc"] is None


def test_a_collapsed_run_is_marked(cli):
    write_run("a")
    write_run("b", seed=4, collapse=["The features collapsed."])
    submit("b", "entry")
    for source in ("b", "entry"):
        assert compare("a", source).splits[0]["collapsed"] == [[], [4]]
        assert "B collapsed on toy/longtail, seed 4" in cli("compare", "a", source).stdout


def test_a_negative_bound_that_rounds_to_zero_keeps_its_sign():
    write_run("a")
    comparison = compare("a", "a")
    comparison.splits[0]["all"] |= {"difference": -1.0, "interval": [-1.96, -0.04], "better": "a"}
    console = Console(file=io.StringIO(), width=120)
    console.print(build_comparison_tables(comparison))
    assert re.search(r"All .* -2\.0 to -0\.0 .* A higher", console.file.getvalue())
