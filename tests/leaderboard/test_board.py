import gzip
import runpy
import shutil
from pathlib import Path

import pytest

from gbd_bench.core.errors import GbdError
from gbd_bench.leaderboard.board import Board, verify
from gbd_bench.leaderboard.submission import read_codes, read_submission
from gbd_bench.leaderboard.submit import submit
from gbd_bench.splits.suite import list_frozen_names, load_frozen_split
from tests.leaderboard.helpers import REPOSITORY, edit_json, write_run

OFFICIAL_BOARD = REPOSITORY / "leaderboard"
ENTRY_DIRECTORY = Path("leaderboard/submissions/random")


@pytest.fixture
def codes_path():
    """Copy one split of the official board's random entry, and return the path of its first predictions file."""
    shutil.copytree(OFFICIAL_BOARD / "submissions/random", ENTRY_DIRECTORY)
    shutil.copy(OFFICIAL_BOARD / "board.json", "leaderboard")
    with edit_json(ENTRY_DIRECTORY / "submission.json") as entry:
        entry["runs"] = [run for run in entry["runs"] if run["split"] == "gastrovision/longtail"]
    assert len(verify()[0].runs) == 3
    return ENTRY_DIRECTORY / read_submission(ENTRY_DIRECTORY).runs[0].file


def test_the_official_board_verifies():
    assert Board(OFFICIAL_BOARD).is_official
    entries = {entry.name: entry for entry in verify(OFFICIAL_BOARD)}
    assert {run.split for run in entries["constant"].runs} == set(list_frozen_names())
    assert all(
        run.scores["all"] == truth.constant_accuracy
        for run, truth in zip(entries["constant"].runs, entries["constant"].truths, strict=True)
    )


def test_the_random_entry_matches_its_script_and_is_under_one_megabyte():
    predict_uniform = runpy.run_path(str(OFFICIAL_BOARD / "baselines.py"))["predict_uniform"]
    directory = OFFICIAL_BOARD / "submissions/random"
    runs = read_submission(directory).runs
    assert len(runs) == 3 * len(list_frozen_names())
    for run in runs:
        expected = predict_uniform(load_frozen_split(run.split), run.seed)
        codes = read_codes(directory / run.file, run.fingerprint, len(expected)).tolist()
        assert len(set(zip(expected, codes, strict=True))) == len(set(expected)) == len(set(codes))
    assert sum(path.stat().st_size for path in directory.rglob("*.*")) < 1_000_000


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda entry, run: run["scores"].update(new=run["scores"]["new"] + 0.01), "score differs: New is stated"),
        (lambda entry, run: run["scores"].update(old=None), "Old is stated as None"),
        (lambda entry, run: run["scores"].update(all=float("nan")), "runs.0.scores.all"),
        (lambda entry, run: run.update(split="gastrovision/normal"), "not that of a frozen split"),
        (lambda entry, run: run.update(fingerprint="0" * 64), "not that of a frozen split"),
        (lambda entry, run: run.update(fingerprint="../../x"), "runs.0.fingerprint"),
        (lambda entry, run: run.update(frozen=False), "not a frozen one"),
        (lambda entry, run: run.update(seed=9), "is missing"),
        (lambda entry, run: run["scores"].update(luck=1), "no metric 'luck'"),
        (lambda entry, run: run.update(bonus=1), "runs.0.bonus: unknown name"),
        (lambda entry, run: entry.update(rank=1), "rank: unknown name"),
        (lambda entry, run: entry.update(code="javascript:alert(1)"), "must be a URL"),
        (lambda entry, run: entry["runs"].append(run), "split and seed are repeated"),
        (lambda entry, run: entry.update(format=99), "newer than this release"),
    ],
)
def test_an_edited_submission_fails_verification(cli, codes_path, edit, message):
    with edit_json(ENTRY_DIRECTORY / "submission.json") as entry:
        edit(entry, entry["runs"][0])
    assert message in cli("leaderboard", "verify", code=2).stderr


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda packed, text: packed[:-30], "truncated or corrupt"),
        (lambda packed, text: gzip.compress(text[:-30]), "is truncated: "),
        (lambda packed, text: gzip.compress(text + b"1\n"), "too long"),
        (lambda packed, text: gzip.compress(text + b"1\n" * 10**6), "more than one cluster code"),
        (lambda packed, text: gzip.compress(b"0" * 64 + text[64:]), "made for another split"),
        (lambda packed, text: gzip.compress(text.replace(b"\n1\n", b"\n2\n")), "score differs"),
    ],
)
def test_an_edited_predictions_file_fails_verification(cli, codes_path, edit, message):
    packed = codes_path.read_bytes()
    codes_path.write_bytes(edit(packed, gzip.decompress(packed)))
    assert message in cli("leaderboard", "verify", code=2).stderr
    cli("leaderboard", "build", "--out", "site", code=2)
    assert not Path("site").exists()


def test_the_official_board_rejects_an_entry_on_a_custom_split(codes_path):
    write_run("run")
    submit("run", "mine", "private")
    shutil.copytree("private", "leaderboard", dirs_exist_ok=True)
    with pytest.raises(GbdError, match="mine: toy/longtail, seed 0: the split is not a frozen one"):
        verify()


def test_a_directory_without_submissions_is_rejected(cli):
    assert "is not a leaderboard" in cli("leaderboard", "verify", "--dir", "typo", code=2).stderr
    assert "start one with `gbd-bench submit`" in cli("leaderboard", "show", "--dir", "leaderboard", code=2).stderr


def test_verify_reports_splits_that_are_not_frozen(cli):
    write_run("run")
    submit("run", "mine")
    assert "private leaderboard" in cli("leaderboard", "verify").stdout
    assert cli("leaderboard", "verify", "--json").json["not_frozen"] == 1


def test_the_documented_tables_match_the_official_board():
    headline, *other_tables = runpy.run_path(str(OFFICIAL_BOARD / "figures.py"))["format_tables"]()
    readme, results = ((REPOSITORY / name).read_text("utf-8") for name in ("README.md", "docs/results.md"))
    assert "| Scout |" in headline and headline in readme
    assert [table for table in [headline, *other_tables] if table not in results] == []
