import csv
import io
import json

import pytest
from rich.console import Console

import gbd_bench
from gbd_bench.leaderboard.board import REFERENCE_BOARD_DIRECTORY
from gbd_bench.leaderboard.significance import adjust_holm
from gbd_bench.runs.result import COST
from gbd_bench.scoring.metrics import METRICS
from gbd_bench.splits.suite import load_frozen_split
from tests.leaderboard.helpers import edit_json, write_run, write_seeds
from tests.leaderboard.table_helpers import find_bold_labels, parse_markdown, show_markdown, write_ablation
from tests.scoring.helpers import build_toy_split


def test_the_default_metrics_are_the_headline_and_the_test_metrics_of_a_test_part(cli):
    headline = ["All", "Old", "New", "Balanced", "H-mean"]
    write_run("runs/toy")
    metrics = write_run("runs/zoo", build_toy_split("aabb" * 9, {"a"}, dataset="zoo", test_labels="ab" * 9))
    toy_row, _, zoo_row, _ = parse_markdown(show_markdown(cli).replace("Long tail ", ""))
    assert list(toy_row)[2:] == headline
    assert list(zoo_row)[2:] == [*headline, "Test All", "Test Old", "Test New"]
    assert zoo_row["Test New"] == f"{metrics['test_new']:.1f}"


def test_records_have_every_metric_and_cost_unless_metrics_are_selected(cli):
    write_seeds("runs", training_seconds=4.0)
    (record,) = cli("leaderboard", "show", "runs", "--json").json
    assert {f"{key}{suffix}" for key in METRICS | COST for suffix in ("", "_sd")} <= record.keys()
    assert (record["training_seconds"], record["training_seconds_sd"], record["auroc"]) == (4, 0, None)
    (row,) = csv.DictReader(
        io.StringIO(cli("leaderboard", "show", "runs", "--format", "csv", "--metric", "tail").stdout)
    )
    assert row.keys() & METRICS.keys() == {"tail"} and float(row["tail"]) == record["tail"] and row["rank"] == "1"


def test_rows_are_in_the_given_order_across_tracks(cli):
    write_ablation()
    write_seeds("runs/gcd", accuracy=1, method="gcd", backbone="small")
    write_seeds("runs/simgcd")
    write_seeds("runs/selex", method="selex")
    expected = ["Prior OT (prior=false, weight=10)", "GCD", "SimGCD"]
    options = ["--row", expected[0], "--row", "gcd", "--row", "SimGCD"]
    assert [row["Method"] for row in parse_markdown(show_markdown(cli, *options))[:-1]] == expected
    assert [record["label"] for record in cli("leaderboard", "show", "runs", "--json", *options).json] == expected
    assert len(cli("leaderboard", "show", "runs", "--json", "--row", "Prior OT").json) == 4


def test_best_values_and_ranks_respect_the_direction_of_each_metric(cli):
    for method, accuracy, scale in (("gcd", 0.9, 2), ("simgcd", 0.5, 1)):
        costs = {
            "parameters": 1_260_000 * scale,
            "training_seconds": 3.0 * scale,
            "peak_memory_bytes": 700_000_000 * scale,
        }
        write_run(f"runs/{method}", accuracy=accuracy, method=method, **costs)
        with edit_json(f"runs/{method}/result.json") as result:
            result["metrics"] |= {"fpr95": 10.0 * scale, "class_count": 3 * scale}
    metrics = ["fpr95", "new", "class_count", "parameters", "training_seconds", "peak_memory_bytes"]
    bold_labels = find_bold_labels(gbd_bench.format_tables("runs", format="latex", metrics=metrics))
    assert [[label.split()[0] for label in labels] for labels in bold_labels.values()] == [
        ["SimGCD"], ["GCD"], [], ["SimGCD"], ["SimGCD"], ["SimGCD"],
    ]  # fmt: skip
    first, second, _ = (
        list(row.values()) for row in parse_markdown(show_markdown(cli, *(f"--metric={key}" for key in metrics)))
    )
    assert first[:3] + first[5:] == ["1", "SimGCD †", "10.0", "1.3 M", "3.0", "700.0 MB"] and second[-1] == "1.4 GB"


def test_the_caption_is_the_title_and_several_tables_add_their_own(cli):
    write_run("runs/toy")
    assert show_markdown(cli, "--caption", "50% *of*\nall").startswith("### 50% \\*of\\* all\n")
    assert r"\caption{Ours}" in gbd_bench.format_tables("runs", format="latex", caption="Ours")
    assert "[bold]Ours" in cli("leaderboard", "show", "runs", "--caption", "[bold]Ours").stdout
    write_run("runs/zoo", build_toy_split("aabb", {"a"}, dataset="zoo"))
    assert "### Ours (zoo)" in show_markdown(cli, "--caption", "Ours")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--metric", "hmean"], "Did you mean 'h_mean'?"),
        (["--row", "Prior"], "Unknown row 'Prior'"),
        (["--baseline", "Prior OT"], "matches 4 rows"),
        (["--json", "--caption", "x"], "Omit --caption"),
    ],
)
def test_an_invalid_option_is_named(cli, arguments, message):
    write_ablation()
    assert message in " ".join(cli("leaderboard", "show", "runs", *arguments, code=2).stderr.split())


@pytest.mark.parametrize("keyword", ["format", "layout"])
def test_the_python_function_rejects_an_unknown_format_or_layout(keyword):
    with pytest.raises(gbd_bench.GbdError, match=f"Unknown {keyword} 'html'"):
        gbd_bench.format_tables("runs", **{keyword: "html"})


@pytest.mark.parametrize("output_format", ["terminal", "markdown", "latex", "csv", "json"])
def test_the_python_function_returns_the_output_of_the_command(cli, output_format):
    write_ablation()
    text = gbd_bench.format_tables("runs", format=output_format, layout="ablation", rows="Prior OT", metrics="new")
    arguments = ["--format", output_format, "--layout", "ablation", "--row", "Prior OT", "--metric", "new"]
    assert "Prior OT" in text and cli("leaderboard", "show", "runs", *arguments).stdout == text


def test_a_narrow_terminal_continues_a_table_without_splitting_a_number():
    write_ablation()
    metrics = ["all", "old", "new", "balanced", "h_mean", "head", "medium", "tail"]
    text = gbd_bench.format_tables("runs", metrics=metrics, console=Console(width=60, color_system=None))
    records = json.loads(gbd_bench.format_tables("runs", format="json"))
    assert max(map(len, text.splitlines())) <= 60
    assert all(f"{record[key]:.1f} ± {record[f'{key}_sd']:.1f}" in text for record in records for key in metrics)


def test_holm_matches_a_worked_example():
    # Sorted: 0.005 x 5, 0.01 x 4, 0.03 x 3, then 0.04 x 2 = 0.08 is raised to 0.09, and 0.6 x 1.
    assert adjust_holm([0.01, 0.04, 0.6, 0.03, 0.005]) == pytest.approx([0.04, 0.09, 0.6, 0.09, 0.025])
    assert adjust_holm([0.7, 0.8]) == [1, 1] and adjust_holm([]) == []


def test_significance_uses_the_p_values_of_compare_and_states_the_family(cli):
    for method, accuracy in {"simgcd": 0.5, "gcd": 0.95, "selex": 0.51, "known_only": 1}.items():
        write_seeds(f"runs/{method}", accuracy=accuracy, method=method)
    options = ["--baseline", "simgcd", "--metric", "all", "--metric", "old", "--metric", "parameters"]
    records = {record["entry"]: record for record in cli("leaderboard", "show", "runs", "--json", *options).json}
    p_values = {
        (name, metric): gbd_bench.compare("runs/simgcd", f"runs/{name}").splits[0][metric]["p_value"]
        for name in ("gcd", "selex")
        for metric in ("all", "old")
    }
    sorted_p_values = sorted(p_values.values())
    for (name, metric), p_value in p_values.items():
        expected = min(1, max((4 - index) * value for index, value in enumerate(sorted_p_values) if value <= p_value))
        assert (records[name][f"{metric}_p"], records[name][f"{metric}_p_holm"]) == pytest.approx((p_value, expected))
    text = show_markdown(cli, *options)
    assert {row["Method"]: row["Long tail All"].endswith("*") for row in parse_markdown(text)} == {
        "GCD": True, "SelEx": False, "SimGCD (baseline)": False, "Constant predictor": False, "Known only": False,
    }  # fmt: skip
    assert "Differs from SimGCD" in text and "Holm's correction for a family of 4 tests" in text
    assert "family of 2 tests" in cli("leaderboard", "show", "runs", "--row", "gcd", *options).stdout


def test_a_table_without_the_baseline_says_that_nothing_is_tested(cli):
    write_run("runs/toy")
    write_run("runs/zoo", build_toy_split("aabb", {"a"}, dataset="zoo"), method="gcd")
    assert "Nothing is tested against simgcd" in show_markdown(cli, "--baseline", "simgcd").partition("### zoo")[2]


def test_reference_entries_are_added_only_on_the_splits_of_the_runs(cli):
    submission = json.loads((REFERENCE_BOARD_DIRECTORY / "submissions/reference-scout/submission.json").read_text())
    scores = [run["scores"]["all"] for run in submission["runs"] if run["split"] == "chula_rbc/longtail"]
    write_run("runs", load_frozen_split("chula_rbc/longtail"))
    text = show_markdown(
        cli, "--reference", "--row", "SimGCD", "--row", "Scout (reference)", "--row", "reference-simgcd"
    )
    rows = parse_markdown(text)
    assert [row["Method"] for row in rows] == [
        "SimGCD †",
        "Scout (reference)",
        "SimGCD (reference)",
        "Constant predictor",
    ]
    assert rows[1]["Long tail All"].startswith(f"{sum(scores) / len(scores):.1f} ±")
    assert text.count("###") == 1 and "taxonomy" not in text
