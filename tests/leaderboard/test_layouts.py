from statistics import fmean

import pytest
from sklearn.metrics import recall_score

from gbd_bench.splits.make import make_split
from tests.leaderboard.helpers import TOY, edit_json, write_run, write_seeds, write_suite
from tests.leaderboard.table_helpers import (
    build_rho_split,
    find_bold_labels,
    parse_markdown,
    show_markdown,
    write_ablation,
    write_plugin_runs,
)
from tests.scoring.helpers import build_toy_split, make_noisy_predictions

ZOO = build_toy_split("a" * 20 + "b" * 20, {"a"}, dataset="zoo")


def format_mean_accuracy(runs):
    return f"{fmean(run['all'] for run in runs):.1f}"


def test_the_ablation_layout_has_the_display_name_and_a_column_for_each_varied_setting(cli):
    runs = write_ablation()
    *rows, _ = parse_markdown(show_markdown(cli, "--layout", "ablation"))
    assert [(row["Method"], row["prior"], row["weight"], row["Long tail All"].split()[0]) for row in rows] == [
        ("Prior OT", str(prior).lower(), str(weight), format_mean_accuracy(runs[prior, weight]))
        for prior, weight in runs
    ]
    text = cli("leaderboard", "show", "runs", "--layout", "ablation").stdout
    assert f"Prior OT true 2 {format_mean_accuracy(runs[True, 2])} ±" in " ".join(text.split())
    records = cli("leaderboard", "show", "runs", "--layout", "ablation", "--json").json
    assert {(record["varied.prior"], record["varied.weight"]) for record in records} == runs.keys()


@pytest.mark.parametrize("layout", ["ranked", "paper", "classes"])
def test_other_layouts_name_a_row_by_its_display_name_and_varied_values(cli, layout):
    write_ablation()
    text = show_markdown(cli, "--layout", layout)
    assert parse_markdown(text)[0]["Method"] == "Prior OT (prior=true, weight=2)" and "mine." not in text


def test_a_study_over_rho_is_one_table_whose_best_values_are_per_split(cli):
    runs = {}
    for rho, accuracies in {0.75: (0.9, 0.5), 0.25: (0.2, 0.4), 0.5: (0.8, 0.3)}.items():
        runs[rho] = write_plugin_runs("runs/mine", build_rho_split(rho), accuracies[0])
        write_seeds("runs/simgcd", build_rho_split(rho), accuracies[1])
    rows = [row for row in parse_markdown(show_markdown(cli, "--layout", "ablation")) if row["Method"] == "Prior OT"]
    assert [(row["rho"], row["All"].split()[0]) for row in rows] == [
        (str(rho), format_mean_accuracy(runs[rho])) for rho in sorted(runs)
    ]
    latex = cli("leaderboard", "show", "runs", "--layout", "ablation", "--format", "latex").stdout
    assert find_bold_labels(latex)["All"] == ["SimGCD", "Prior OT", "Prior OT"]
    header = list(parse_markdown(show_markdown(cli, "--metric", "all"))[0])
    assert header == ["Rank", "Method", "rho=0.25 All", "rho=0.5 All", "rho=0.75 All"]


def test_a_study_includes_the_frozen_split_whose_record_keeps_its_suite(cli):
    for fraction in (0.25, 0.5):
        write_run(f"runs/{fraction}", make_split("gastrovision", "longtail", labelled_fraction=fraction))
    text = show_markdown(cli, "--layout", "ablation")
    assert text.count("###") == 1
    assert [row["labelled_fraction"] for row in parse_markdown(text) if row["Method"] == "SimGCD †"] == ["0.25", "0.5"]
    assert [record["suite"] for record in cli("leaderboard", "show", "runs", "--json").json] == ["gbd-v1", None]


def test_the_classes_layout_has_the_recall_status_and_size_of_each_class(cli):
    write_seeds("runs/simgcd", accuracy=0.8)
    labels = [0] * 60 + [1] * 30 + [2] * 10
    predictions = [make_noisy_predictions(TOY, 0.8, seed) for seed in range(3)]
    recalls = [recall_score(labels, [run[id_] for id_ in TOY.unlabelled_ids], average=None) for run in predictions]
    expected = 100 * sum(recalls) / 3
    row, constant_row = parse_markdown(show_markdown(cli, "--layout", "classes"))
    assert list(row) == ["Method", "Known a (60)", "Novel b (30)", "Novel c (10)", "Balanced"]
    assert list(row.values())[1:4] == [f"{recall:.1f}" for recall in expected]
    assert list(constant_row.values()) == ["Constant predictor", "100.0", "0.0", "0.0", "33.3"]
    records = cli("leaderboard", "show", "runs", "--layout", "classes", "--json").json
    assert [(record["class"], record["known"], record["images"]) for record in records] == [
        ("a", True, 60), ("b", False, 30), ("c", False, 10),
    ]  # fmt: skip
    assert [record["recall"] for record in records] == pytest.approx(expected)


@pytest.mark.parametrize("layout", ["ranked", "paper", "ablation", "classes"])
def test_known_only_is_an_unranked_row_beside_the_constant_predictor(cli, layout):
    for method, accuracy in {"known_only": 1, "gcd": 0.8, "simgcd": 0.3, "selex": 0.2}.items():
        write_seeds(f"runs/{method}", accuracy=accuracy, method=method)
    options = ["--layout", layout, "--row", "gcd", "--row", "simgcd"]
    rows = parse_markdown(show_markdown(cli, *options))
    assert [row["Method"] for row in rows] == ["GCD", "SimGCD", "Constant predictor", "Known only"]
    assert find_bold_labels(cli("leaderboard", "show", "runs", "--format", "latex", *options).stdout)["Balanced"] == [
        "GCD"
    ]
    assert "Known only" in cli("leaderboard", "show", "runs", *options).stdout
    records = cli("leaderboard", "show", "runs", "--json", *options).json
    assert {record["method"]: record["rank"] for record in records} == {"GCD": 1, "SimGCD": 2, "Known only": None}


def test_known_only_alone_has_a_table(cli):
    write_seeds("runs", method="known_only")
    assert [row["Method"] for row in parse_markdown(show_markdown(cli))] == ["Constant predictor", "Known only"]


@pytest.mark.parametrize("layout", ["ranked", "paper", "ablation", "classes"])
def test_a_collapsed_run_is_marked_unranked_and_never_bold(cli, layout):
    write_seeds("runs/simgcd", accuracy=1)
    write_run("runs/simgcd-extra", accuracy=1, seed=3, collapse=["The features collapsed."])
    write_seeds("runs/gcd", accuracy=0.6, method="gcd")
    text = show_markdown(cli, "--layout", layout)
    rows = {row.pop("Method"): row for row in parse_markdown(text)}
    assert not rows["SimGCD"].pop("Rank", "") and rows["GCD"].pop("Rank", "1") == "1"
    assert all(value.endswith("‡") for value in rows["SimGCD"].values()) and "‡" not in str(rows["GCD"])
    assert "‡ A run collapsed" in text
    assert "‡ A run collapsed" in cli("leaderboard", "show", "runs", "--layout", layout).stdout
    latex = cli("leaderboard", "show", "runs", "--layout", layout, "--format", "latex").stdout
    assert {tuple(labels) for labels in find_bold_labels(latex).values()} == {("GCD",)}
    records = cli("leaderboard", "show", "runs", "--layout", layout, "--json").json
    assert {(record["method"], record["rank"], record["collapsed"]) for record in records} == {
        ("GCD", 1, False), ("SimGCD", None, True),
    }  # fmt: skip


def test_a_collapse_marks_its_mean_and_difference_but_not_other_splits(cli):
    for split in (TOY, ZOO):
        write_run(f"runs/host/{split.dataset}", split, collapse=["The features collapsed."] if split is ZOO else [])
        write_run(f"runs/scan/{split.dataset}", split, layer="scan")
    write_suite("mine", TOY, ZOO)
    rows = parse_markdown(show_markdown(cli, "--layout", "paper", "--metric", "all"))
    assert [["‡" in value for value in list(row.values())[1:]] for row in rows[:3]] == [
        [False, True, True], [False, False, False], [False, True, True],
    ]  # fmt: skip


def test_a_layer_whose_host_is_missing_has_its_full_name_and_names_the_missing_run(cli):
    for split in (TOY, ZOO):
        write_run(f"runs/selex/{split.dataset}", split, 0.9, method="selex")
        write_run(f"runs/scan/{split.dataset}", split, 0.6, layer="scan")
    write_suite("mine", TOY, ZOO)
    labels = [row["Method"] for row in parse_markdown(show_markdown(cli, "--layout", "paper"))]
    assert labels[:3] == ["SelEx †", "SimGCD + SCAN †", "Δ (missing: a matching run of SimGCD)"]

    write_run("runs/host", TOY, 0.5)
    labels = [row["Method"] for row in parse_markdown(show_markdown(cli, "--layout", "paper"))]
    assert labels[1:4] == ["SimGCD †", "+ SCAN †", "Δ (missing: SimGCD in zoo, Mean)"]
    toy_text, _, zoo_text = cli("leaderboard", "show", "runs", "--layout", "paper").stdout.partition("zoo/longtail")
    assert "+ SCAN" in toy_text and "SimGCD + SCAN" not in toy_text and "missing" not in toy_text
    assert zoo_text.count("+ SCAN") == zoo_text.count("SimGCD + SCAN") == zoo_text.count("run of SimGCD") == 2


@pytest.mark.parametrize(("difference", "expected"), [(-0.04, "-0.0"), (0.04, "+0.0"), (0, "+0.0"), (-1e-13, "+0.0")])
def test_a_small_difference_keeps_its_sign(cli, difference, expected):
    host = write_run("runs/host")
    write_run("runs/scan", layer="scan")
    with edit_json("runs/scan/result.json") as result:
        result["metrics"]["all"] = host["all"] + difference
    assert parse_markdown(show_markdown(cli, "--layout", "paper"))[2]["Long tail All"] == expected
