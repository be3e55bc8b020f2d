"""The reference board and private boards work from any directory."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

from gbd_bench.leaderboard.board import PACKAGE_DIRECTORY
from gbd_bench.leaderboard.compare import compare
from gbd_bench.leaderboard.submit import submit
from gbd_bench.reports.site import render_site
from gbd_bench.splits.suite import load_frozen_split
from tests.leaderboard.helpers import REPOSITORY, TOY, write_run, write_suite
from tests.scoring.helpers import build_toy_split

ZOO = build_toy_split("aabb", {"a"}, dataset="zoo")


def test_the_wheel_shows_the_reference_board_from_any_directory():
    (wheel_path,) = WheelBuilder(str(REPOSITORY)).build(directory=str(Path("dist").resolve()), versions=["standard"])
    with zipfile.ZipFile(wheel_path) as wheel:
        wheel.extractall("installed")
    command = [sys.executable, "-m", "gbd_bench", "leaderboard", "show", "--format", "csv"]
    environment = os.environ | {"PYTHONPATH": str(Path("installed").resolve())}
    Path("installed/gbd_bench/leaderboard/reference/submissions/reference-scout").rename("scout")
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "reference-simgcd" in process.stdout and "this is the reference board" in process.stderr
    assert "reference-scout" not in process.stdout  # The clone's board, which has it, was not read.


def test_submit_does_not_write_into_the_package(cli):
    write_run("run")
    directory = PACKAGE_DIRECTORY / "leaderboard" / "reference"
    assert "inside the installed package" in cli("submit", "run", "--name=x", "--dir", directory, code=2).stderr
    assert not (directory / "submissions/x").exists()


def test_compare_finds_a_reference_entry_unless_the_local_board_has_that_name():
    write_run("run", load_frozen_split("chula_rbc/longtail"))
    assert compare("reference-scout", "run").splits[0]["seeds"] == [3, 1]
    submit("run", "reference-scout")
    assert compare("reference-scout", "run").splits[0]["seeds"] == [1, 1]


def test_a_private_board_gives_the_same_site_from_another_directory(monkeypatch, tmp_path):
    for split in (TOY, ZOO):
        write_run(f"runs/{split.dataset}", split)
    write_suite("ours", TOY, ZOO)
    write_suite("unrelated", build_toy_split("aab", {"a"}))
    board = Path("board").resolve()
    submit("runs", "mine", board)
    assert [path.name for path in board.glob("splits/*.toml")] == ["ours.toml"]
    expected = render_site(board)
    assert b"ours" in expected["results.csv"]
    monkeypatch.chdir(tmp_path)
    write_suite("foreign", TOY)
    assert render_site(board) == expected


def test_submit_keeps_a_boards_suite_if_the_local_one_differs(cli):
    write_run("run")
    write_suite("ours", TOY)
    write_suite("ours", TOY, ZOO, directory="board/splits")
    assert "differs from" in cli("submit", "run", "--name=x", "--dir=board").stderr
    assert "zoo" in Path("board/splits/ours.toml").read_text()
