import re
from pathlib import Path
from statistics import fmean, stdev

import pytest

from gbd_bench.leaderboard.rankings import MEAN_TITLE, load_tables
from gbd_bench.leaderboard.submit import submit
from gbd_bench.scoring.metrics import HEADLINE, METRICS
from gbd_bench.splits.make import make_split
from gbd_bench.splits.suite import load_frozen_split
from tests.leaderboard.helpers import TOY, write_run, write_seeds, write_suite
from tests.scoring.helpers import build_toy_split

ZOO = build_toy_split("a" * 20 + "b" * 20, {"a"}, dataset="zoo")
NORMAL = build_toy_split("a" * 20 + "b" * 20, {"b"}, setting="normal")


def get_accuracies(results):
    return [metrics["all"] for metrics in results]


def test_runs_and_their_submission_have_the_same_mean_and_std(cli):
    scores = get_accuracies(write_seeds("runs"))
    submit("runs", "simgcd")
    (record,) = cli("leaderboard", "show", "--json").json
    assert cli("leaderboard", "show", "runs", "--json").json == [record]
    assert (record["all"], record["all_sd"]) == pytest.approx((fmean(scores), stdev(scores)))
    assert (record["seeds"], record["constant"]) == (3, 60)
    assert f"{fmean(scores):.1f} ± {stdev(scores):.1f}" in cli("leaderboard", "show", "runs").stdout


def test_a_mean_requires_every_cell_and_weights_settings_equally():
    toy, zoo, normal = (get_accuracies(write_seeds("runs/full", split, seed_count=2)) for split in (TOY, ZOO, NORMAL))
    write_run("runs/partial", accuracy=1, method="gcd")
    write_suite("mine", TOY, ZOO, NORMAL)
    overall, longtail, _ = load_tables(["runs"])
    assert [column.title for column in longtail.columns] == ["toy", "zoo", MEAN_TITLE]
    assert [(row.label, row.cells[-1] is None, row.has_single_seed) for row in longtail.rows] == [
        ("SimGCD", False, False), ("GCD", True, True),
    ]  # fmt: skip
    by_seed = [((toy[seed] + zoo[seed]) / 2 + normal[seed]) / 2 for seed in range(2)]
    (row,) = overall.rows
    assert (row.cells[-1].mean["all"], row.cells[-1].std["all"]) == pytest.approx((fmean(by_seed), stdev(by_seed)))


def test_a_frozen_mean_requires_all_splits_and_the_authors_partition_has_a_separate_track():
    write_run("runs/rule", load_frozen_split("gastrovision/taxonomy"))
    write_run("runs/authors", make_split("gastrovision", "taxonomy", partition="authors"))
    submit("runs", "mine")
    (taxonomy,) = load_tables(["leaderboard"])
    assert [column.title for column in taxonomy.columns] == ["GastroVision"]
    assert [track.authors for track in taxonomy.group_by_track()] == [False, True]
    assert [round(taxonomy.get_constant_accuracies(authors)[0], 1) for authors in (False, True)] == [16.0, 15.4]


def test_other_conditions_are_ranked_separately_after_the_standard_track():
    write_run("runs/plain", accuracy=0.2)
    conditions = {"backbone": "small", "views": 4, "extra_supervision": True, "clusters_from": "estimate"}
    for key, value in conditions.items():
        write_run(f"runs/{key}", accuracy=1, **{key: value})
    (table,) = load_tables(["runs"])
    assert [len(rows) for rows in table.group_by_track().values()] == [1] * 5
    assert next(iter(table.group_by_track())).title == "DINOv2 ViT-B/14"


def test_weights_files_with_the_same_name_are_different_backbones():
    for weights in ("aaaa", "bbbb"):
        write_run(f"runs/{weights}", method=weights, backbone="model.safetensors", weights=weights)
    assert len(load_tables(["runs"])[0].group_by_track()) == 2


def test_two_versions_of_a_split_have_separate_columns():
    write_run("runs/before")
    write_run("runs/after", build_toy_split("aabbc", {"a"}), seed=1)
    assert [table.rows[0].cells[0].seed_count for table in load_tables(["runs"])] == [1, 1]


def get_ranks(cli, *arguments):
    records = cli("leaderboard", "show", *arguments, "--json").json
    return [(record["dataset"], record["rank"], record["method"]) for record in records]


def test_methods_on_one_frozen_split_are_ranked_best_first(cli):
    for method, accuracy in zip("abcde", (0.3, 0.9, 0.1, 0.7, 0.5), strict=True):
        write_run(f"runs/{method}", load_frozen_split("gastrovision/longtail"), accuracy, method=method)
    submit("runs", "lab")
    assert [row[1:] for row in get_ranks(cli)] == list(enumerate("bdeac", 1))
    expected = [(str(rank), method) for rank, method in enumerate("bdeac", 1)]
    assert re.findall(r"(\d) +(\w) †", cli("leaderboard", "show").stdout) == expected
    text = cli("leaderboard", "show", "--format", "markdown").stdout
    assert re.findall(r"\| (\d) \| (\w) †", text) == expected and "Mean" not in text


@pytest.fixture
def suite_runs():
    """Write runs in which method a has the best mean and method b is best on zoo."""
    for method, accuracies in {"a": (1, 0.6), "b": (0.2, 0.9)}.items():
        for split, accuracy in zip((TOY, ZOO), accuracies, strict=True):
            write_run(f"runs/{method}/{split.dataset}", split, accuracy, method=method)
    write_suite("mine", TOY, ZOO)


def test_splits_are_sorted_separately_and_latex_marks_the_best_scores(cli, suite_runs):
    assert re.findall(r"\d +(\w) †", cli("leaderboard", "show", "runs").stdout) == list("ab" + "ba" + "ab")
    rows = cli("leaderboard", "show", "runs", "--format", "latex").stdout.splitlines()
    a, b = ([r"\textbf" in cell for cell in row.split(" & ")[1 :: len(HEADLINE)]] for row in rows if "dagger$ &" in row)
    assert (a, b) == ([True, False, True], [False, True, False])


def test_a_split_outside_the_suite_changes_no_ranking(cli, suite_runs):
    before = cli("leaderboard", "show", "runs", "--format", "markdown").stdout.rpartition("Percentages")[0]
    write_run("runs/private", build_toy_split("aabb", {"a"}, dataset="fifth"), method="b")
    after = cli("leaderboard", "show", "runs", "--format", "markdown").stdout
    assert "Mean All" in before and after.startswith(before) and "### fifth" in after


def test_a_metric_added_to_headline_appears_in_every_output(cli, monkeypatch):
    metrics = write_run("old")
    submit("old", "old")
    for titles in (HEADLINE, METRICS):
        monkeypatch.setitem(titles, "balanced_new", "Balanced new")
        monkeypatch.setitem(titles, "nmi", "NMI")
    write_run("new", method="gcd")
    submit("new", "new")
    assert [record["nmi"] for record in cli("leaderboard", "show", "--json").json] == [metrics["nmi"]] * 2
    assert "Balanced new" in cli("compare", "old", "new").stdout
    cli("leaderboard", "build", "--out", "site")
    cli("report", "new")
    assert all("NMI" in Path(page).read_text() for page in ("site/index.html", "new/report.html"))
