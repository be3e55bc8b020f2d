"""Entries of a grid: their names, their varied settings and their `selection`."""

from pathlib import Path

import pytest

from gbd_bench import sweep
from gbd_bench.core.errors import GbdError
from gbd_bench.leaderboard.board import verify
from gbd_bench.leaderboard.gather import gather_entries
from gbd_bench.leaderboard.rankings import load_tables
from gbd_bench.leaderboard.submission import read_submission
from gbd_bench.leaderboard.submit import submit
from gbd_bench.runs.sweeps.sweep import plan_run_groups
from tests.leaderboard.helpers import edit_json, write_run

DEFAULTS = {"entropy_regularisation_weight": 1.0, "estimate_the_class_prior": True, "lr": 0.1}


def write_point(directory, seed=0, selection="grid", **overrides):
    settings = {"method": {"name": "mine.py:PriorOT", "source": "digest"} | DEFAULTS | overrides}
    fields = {"method": "mine.py:PriorOT", "settings": settings, "overrides": overrides, "selection": selection}
    write_run(directory, seed=seed, **fields)


def test_a_grid_point_is_submitted_as_tuned_on_hidden_labels(cli, toy, tiny_backbone):
    options = {"backbone": tiny_backbone, "out": "runs", "device": "cpu"}
    (single,) = sweep(toy, methods="kmeans", grid={"restarts": [1]}, **options).results.values()
    assert single.selection == "none"
    results = sweep(toy, methods=["kmeans", "constant"], grid={"restarts": [1, 2]}, **options).results
    assert [result.selection for result in results.values()] == ["none", "grid", "grid"]
    sweep(toy, methods="kmeans", **options)
    (table,) = load_tables(["runs"])
    assert [len(rows) for rows in table.group_by_track().values()] == [3, 1]

    point_directory = next(path.parent for path, result in results.items() if result.overrides == {"restarts": 1})
    assert "Omit --selection" in cli("submit", point_directory, "--name=x", "--selection=none", code=2).stderr
    output = cli("submit", point_directory, "--name=best", "--json")
    assert output.json[0]["selection"] == "test" and "--select validation" in output.stderr
    selections = {path.name: read_submission(path).selection for path in submit("runs", "all", "board")}
    assert sorted(selections.values()) == ["none", "none", "test", "test"]
    assert selections["all-constant"] == "none"


@pytest.mark.parametrize(
    ("grid", "expected_count"),
    [
        ({"labelled_fraction": [0.25, 0.5]}, 0),
        ({"backbone": ["a", "b"]}, 0),
        ({"clusters": [5, 9]}, 2),
        ({"lr": [0.1, 0.2]}, 2),
    ],
)
def test_only_points_that_are_ranked_together_are_marked(toy, grid, expected_count):
    groups = plan_run_groups(toy, out="runs", methods="simgcd", grid=grid)
    assert sum(len(group.runs) for group in groups) == 2
    assert sum(len(group.grid_directories) for group in groups) == expected_count


def test_more_seeds_of_a_grid_point_join_its_entry():
    write_point("runs/grid", lr=0.5)
    write_point("runs/more", seed=1, selection="none", lr=0.5)
    (directory,) = submit("runs", "best")
    assert (read_submission(directory).selection, len(read_submission(directory).runs)) == ("test", 2)


def test_a_baseline_that_a_grid_repeats_counts_once():
    for name, selection in {"baseline": "none", "default": "grid"}.items():
        write_point(f"runs/{name}", selection=selection)
        with edit_json(f"runs/{name}/result.json") as result:
            result["identity"] = "equal"
    write_point("runs/other", lr=0.5)
    assert [(entry.varied, len(entry.runs)) for entry in gather_entries(["runs"])] == [
        ({"lr": 0.1}, 1),
        ({"lr": 0.5}, 1),
    ]


def test_an_ablation_keeps_every_distinguishing_setting_in_names_and_in_varied():
    write_point("runs/0", selection="none")
    write_point("runs/1", entropy_regularisation_weight=-1.0)
    write_point("runs/2", estimate_the_class_prior=False)
    write_point("runs/3", entropy_regularisation_weight=-1.0, estimate_the_class_prior=False)
    write_run("runs/4", method="gcd")
    entries = gather_entries(["runs"])
    assert [list(entry.varied.values()) for entry in entries] == [[1, True], [-1, True], [1, False], [-1, False], []]
    assert list(entries[0].varied) == ["entropy_regularisation_weight", "estimate_the_class_prior"]
    assert entries[3].name == "mine.PriorOT-entropy-regularisation-weight-minus1.0-estimate-the-class-prior-false"
    submit("runs", "a-rather-long-prefix")
    expected = {f"a-rather-long-prefix-{entry.name}": entry.varied for entry in entries}
    assert {entry.name: entry.varied for entry in verify()} == expected


def test_varied_includes_run_options():
    write_run("runs/0", clusters_from="estimate")
    write_run("runs/1", clusters_from="user", image_size=112)
    expected = [{"clusters": "auto", "image_size": 224}, {"clusters": 3, "image_size": 112}]
    assert [entry.varied for entry in gather_entries(["runs"])] == expected


def test_settings_that_differ_only_after_the_length_limits_give_separate_entries():
    for suffix in "ab":
        write_point(f"runs/{suffix}", prompt="x" * 600 + suffix)
    assert [entry.name[-1] for entry in gather_entries(["runs"])] == ["a", "b"]
    assert len(set(submit("runs", "lab"))) == len(verify()) == 2
    with pytest.raises(GbdError, match="up to 100 letters"):
        submit("runs", "x" * 101, Path("board"))
