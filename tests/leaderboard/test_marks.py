"""A result's warnings, its selection and the coverage of its tests are shown wherever its number appears."""

from pathlib import Path

import pytest

import gbd_bench
from gbd_bench.core.errors import GbdError
from gbd_bench.leaderboard.gather import gather_entries
from gbd_bench.leaderboard.submission import read_submission
from gbd_bench.leaderboard.submit import submit
from gbd_bench.reports.site import build_site
from gbd_bench.reports.sweep_page import SweepReport
from tests.leaderboard.helpers import TOY, edit_json, write_run, write_seeds
from tests.leaderboard.table_helpers import parse_markdown, show_markdown
from tests.scoring.helpers import build_toy_split

WARNING = "The test scores are <b>not</b> inductive."
ZOO = build_toy_split("aabb" * 5, {"a"}, dataset="zoo")


def test_the_significance_note_states_what_each_test_covers(cli):
    write_seeds("runs/simgcd", accuracy=0.5)
    write_seeds("runs/gcd", method="gcd")
    write_run("runs/selex", method="selex")
    for seed in range(3):  # Each seed has a different number of clusters.
        path = Path("runs/gcd", TOY.name, str(seed), "predictions.csv")
        header, *lines = path.read_text().splitlines()
        lines[:seed] = [f"{line.partition(',')[0]},{900 + index}" for index, line in enumerate(lines[:seed])]
        path.write_text("\n".join([header, *lines]))
        with edit_json(path.with_name("result.json")) as result:
            result["metrics"] = gbd_bench.evaluate(path, TOY).metrics
    options = ["--baseline", "simgcd", "--metric", "all", "--metric", "class_count"]
    text = show_markdown(cli, *options, "--row", "gcd")
    assert "The tests cover seeds and images in All; seeds only in Class count." in text
    text = show_markdown(cli, *options, "--row", "selex")
    assert "The tests cover images only in All where either row has one seed." in text


@pytest.mark.parametrize("layout", ["ranked", "paper", "ablation", "classes"])
def test_a_warning_marks_only_its_cells_and_has_one_note(cli, layout):
    write_seeds("runs/simgcd", warnings=[WARNING])
    write_seeds("runs/simgcd", ZOO)
    write_seeds("runs/gcd", method="gcd")
    toy_text, _, zoo_text = show_markdown(cli, "--layout", layout).partition("### zoo")
    assert [row["Method"] for row in parse_markdown(toy_text) if "§" in "".join(row.values())] == ["SimGCD"]
    assert toy_text.count("§ SimGCD: The test scores are &lt;b>not") == 1
    assert zoo_text and "§" not in zoo_text


def test_a_warning_reaches_the_submission_the_comparison_and_the_records(cli):
    write_seeds("runs/a", method="gcd")
    write_seeds("runs/b", warnings=[WARNING])
    (directory,) = submit("runs/b", "mine")
    assert [run.warnings for run in read_submission(directory).runs] == [[WARNING]] * 3
    for source in ("runs/b", "mine"):
        assert gbd_bench.compare("runs/a", source).cautions == [f"B has a warning on {TOY.name}. {WARNING}"]
    assert gbd_bench.results("runs")["warnings"].fillna("").tolist() == [""] * 3 + [WARNING] * 3
    records = cli("leaderboard", "show", "runs", "--json").json
    assert {record["method"]: record["warnings"] for record in records} == {"GCD": None, "SimGCD": WARNING}
    assert r"$^\S$ SimGCD: The test scores" in gbd_bench.format_tables("runs", format="latex")
    assert "§ SimGCD: The test scores are &lt;b&gt;" in SweepReport(Path("runs"), ["all"]).render_page()


@pytest.mark.browser
def test_the_site_marks_and_states_a_warning(page):
    write_seeds("runs/a", method="gcd")
    write_seeds("runs/b", warnings=[WARNING])
    submit("runs", "lab")
    page.goto(build_site("site").absolute().as_uri())
    row = page.locator("tr.entry:has([data-flag=warning]:visible)")
    assert row.locator(".label").all_inner_texts() == ["SimGCD"] and "§" in row.locator("td.all").inner_text()
    row.locator(".label").click()
    assert WARNING in page.inner_text(".note.warn") and "§" in page.inner_text(".summary td.all")


def test_grid_points_are_marked_only_beside_other_rows(cli):
    for rate in (1, 2):
        write_seeds(f"runs/{rate}", selection="grid", overrides={"lr": rate})
    assert "¶" not in show_markdown(cli)
    write_seeds("runs/gcd", method="gcd")
    text = show_markdown(cli)
    marked_labels = {row["Method"] for row in parse_markdown(text) if "¶" in row["Method"]}
    assert marked_labels == {"SimGCD (lr=1) ¶", "SimGCD (lr=2) ¶"}
    assert text.count("¶ One of several grid points") == 1
    assert "¶ One of several grid points" in cli("leaderboard", "show", "runs").stdout


def test_a_grid_point_is_submitted_only_with_the_selection_test():
    write_run("runs", selection="grid")
    for selection in ("none", "validation", "unstated"):
        with pytest.raises(GbdError, match="Omit --selection"):
            submit("runs", "best", selection=selection)
    assert read_submission(*submit("runs", "best", selection="test")).selection == "test"


def test_evaluate_shows_the_collapse_and_the_warnings_of_a_run(cli):
    write_run("run", collapse=["The features collapsed."], warnings=[WARNING])
    text = cli("evaluate", "run", "--report", "score.html").stdout
    assert "The features collapsed. Do not rely on this result." in text and WARNING in text
    html = Path("score.html").read_text()
    assert "The features collapsed. Do not rely on this result." in html and "&lt;b&gt;not&lt;/b&gt; inductive" in html
    record = cli("evaluate", "run", "--json").json
    assert (record["collapse"], record["warnings"]) == (["The features collapsed."], [WARNING])
    write_run("healthy")
    assert "Do not rely" not in cli("evaluate", "healthy").stdout


def test_results_rescores_a_run_of_an_earlier_release(caplog):
    metrics = write_run("run")
    with edit_json("run/result.json") as result:
        result["format"] = 2
        del result["metrics"]["h_mean"], result["metrics"]["tail"]
    assert gbd_bench.results("run").loc[0, ["h_mean", "tail"]].tolist() == [metrics["h_mean"], metrics["tail"]]
    Path("run/split.json").unlink()
    frame = gbd_bench.results("run")
    assert frame["h_mean"].isna().all() and frame.loc[0, "all"] == metrics["all"]
    assert "cannot be re-scored" in caplog.text


@pytest.mark.parametrize("default_directory", ["a", "z"])
def test_the_default_parameters_represent_equal_splits(default_directory):
    other_split = TOY.model_copy(update={"parameters": TOY.parameters | {"alpha": 0.123}})
    assert other_split.name != TOY.name
    for directory, split in ((default_directory, TOY), ("m", other_split)):
        write_run(f"runs/{directory}", split)
        with edit_json(f"runs/{directory}/result.json") as result:
            result["identity"] = "equal"
    assert [run.split for entry in gather_entries(["runs"]) for run in entry.runs] == [TOY.name]
