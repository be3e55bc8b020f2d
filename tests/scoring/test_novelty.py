from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

from gbd_bench.runs.evaluate import evaluate
from tests.scoring.helpers import build_toy_split

SPLIT = build_toy_split("aabb", {"a"})


def write_novelty_table(cells, header="novelty", delimiter=","):
    rows = [("id", "prediction", header), *zip(SPLIT.unlabelled_ids, "0011", cells, strict=True)]
    Path("p.csv").write_text("\n".join(map(delimiter.join, rows)), encoding="utf-8")
    Path("split.json").write_bytes(SPLIT.to_bytes())
    return "p.csv", "--split", "split.json", "--json"


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(-4, 4) | st.floats(-9, 9)), max_size=60))
def test_novelty_metrics_match_scikit_learn(rows):
    labels, novelty = zip(("a", 0), ("b", 0), *rows, strict=True)
    score = evaluate([0] * len(labels), build_toy_split(labels, {"a"}), novelty=novelty)
    is_novel = np.array(labels) != "a"
    false_positive_rates, true_positive_rates, _ = roc_curve(is_novel, novelty, drop_intermediate=False)
    assert score.auroc == pytest.approx(100 * roc_auc_score(is_novel, novelty))
    assert score.aupr == pytest.approx(100 * average_precision_score(is_novel, novelty))
    assert score.fpr95 == pytest.approx(100 * false_positive_rates[true_positive_rates >= 0.95].min())


def test_fpr95_accepts_a_true_positive_rate_of_exactly_95_percent():
    split = build_toy_split("aa" + "b" * 20, {"a"})
    assert evaluate([0] * 22, split, novelty=[1, 2, 0] + [3] * 19).fpr95 == 0


def test_novelty_metrics_are_none_without_a_column_or_without_known_images():
    assert evaluate([0, 0, 1, 1], SPLIT).auroc is None
    assert evaluate([0, 1], build_toy_split("bc", {"a"}), novelty=[0, 1]).auroc is None


@pytest.mark.parametrize(
    "cells",
    [
        ["-0.5", "0.35", "0.2", "12"],
        ["-0,5", "0,35", "0,2", "12"],
        ["\N{MINUS SIGN}0.5", " 3.5E-01 ", "2e-1", "+1.2e+01"],
    ],
)
def test_number_formats_give_the_same_metrics(cli, cells):
    metrics = cli("evaluate", *write_novelty_table(cells, "Novelty", ";")).json
    assert [metrics[key] for key in ("auroc", "aupr", "fpr95")] == pytest.approx([75, 250 / 3, 50])


@pytest.mark.parametrize("cell", ["", "high", "nan", "inf", "1,234"])
def test_an_invalid_novelty_cell_logs_a_warning_and_changes_no_accuracy(cli, cell):
    outcome = cli("evaluate", *write_novelty_table(["1", cell, "3", "4"], delimiter=";"))
    assert (outcome.json["all"], outcome.json["auroc"]) == (100, None)
    assert f"{cell!r} in row 3" in " ".join(outcome.stderr.split())


def test_a_repeated_novelty_column_logs_a_warning_and_changes_no_accuracy(cli):
    outcome = cli("evaluate", *write_novelty_table(["1,2"] * 4, "novelty,novelty"))
    assert (outcome.json["all"], outcome.json["auroc"]) == (100, None)
    assert "two columns" in outcome.stderr
