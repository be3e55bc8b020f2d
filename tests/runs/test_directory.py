"""Replacing and repairing the files of a run directory."""

import json
from pathlib import Path

import pytest

from gbd_bench import run


def read_contents(directory="o"):
    return {path: path.read_bytes() for path in Path(directory).rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize("name", ["report.html", "predictions.csv", "split.json", "epochs/0001.csv"])
def test_user_files_are_never_replaced(name, run_cli):
    Path("o/epochs").mkdir(parents=True)
    Path("o", name).write_text("mine")
    for flags in ("--method constant", "--method constant --overwrite"):
        assert name in run_cli(flags, code=2).stderr
    assert read_contents() == {Path("o", name): b"mine"}


def test_overwriting_removes_only_the_files_of_the_run(run_cli):
    Path("o/epochs").mkdir(parents=True)
    user_paths = [Path("o", name) for name in ("notes.txt", "epochs/notes.csv", ".download.part")]
    for path in user_paths:
        path.write_text("mine")
    run_cli("--method simgcd --epochs 1 --predict-every 1")
    run_cli("--method constant --overwrite")
    assert all(path.exists() for path in user_paths)
    assert not Path("o/epochs/0001.csv").exists() and not Path("o/checkpoint.safetensors").exists()


@pytest.mark.parametrize("flags", ["--method kmeans --clusters 1", "--method simgcd --layer mine.py:Counting"])
def test_a_run_that_cannot_start_overwrites_nothing(flags, run_cli):
    run_cli("--method kmeans")
    previous_contents = read_contents()
    run_cli(f"{flags} --overwrite", code=2)
    assert read_contents() == previous_contents


@pytest.mark.parametrize(
    ("name", "corrupt"),
    [
        ("predictions.csv", lambda text: text[:100]),
        ("predictions.csv", lambda text: text.replace(",1\n", ",0\n")),
        ("result.json", lambda text: text[:100]),
        ("result.json", lambda text: text.replace('"all": ', '"all": -', 1)),
    ],
)
def test_corrupt_outputs_are_recomputed(name, corrupt, run_cli):
    expected_metrics = run_cli("--method kmeans --json").json["metrics"]
    predictions = Path("o/predictions.csv").read_text()
    Path("o", name).write_text(corrupt(Path("o", name).read_text()))
    assert run_cli("--method kmeans --json").json["metrics"] == expected_metrics
    assert Path("o/predictions.csv").read_text() == predictions


@pytest.mark.parametrize("name", ["run.json", "result.json"])
def test_a_file_of_a_newer_format_is_not_replaced(name, run_cli):
    run_cli("--method constant")
    Path("o", name).write_text(json.dumps(json.loads(Path("o", name).read_text()) | {"format": 99}))
    previous_contents = read_contents()
    assert "newer" in run_cli("--method constant", code=2).stderr and read_contents() == previous_contents


def test_overwriting_preserves_a_discovery_report(toy, cli):
    run(toy, "constant", out="o")
    cli("report", "o")
    cli("run", toy, "--method=constant", "--seed=1", "--out=o", "--overwrite")
    Path("o/report.html").write_text("<!doctype html><title>Cohorts in images</title>")
    assert "report.html exists" in cli("run", toy, "--method=constant", "--out=o", "--overwrite", code=2).stderr
    assert "Cohorts" in Path("o/report.html").read_text() and Path("o/result.json").exists()


def test_overwriting_preserves_user_tables_in_the_epochs_directory(toy):
    run(toy, "constant", out="o")
    Path("o/epochs").mkdir()
    for name in ("0001.csv", "10000.csv", "0001-checked.csv", "2026_summary.csv"):
        Path("o/epochs", name).write_text("id,prediction\n")
    run(toy, "constant", out="o", seed=1, overwrite=True)
    assert sorted(path.stem for path in Path("o/epochs").iterdir()) == ["0001-checked", "2026_summary"]
