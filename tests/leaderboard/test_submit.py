import gzip
import re
import shutil
from pathlib import Path

import pytest

from gbd_bench.core.errors import GbdError
from gbd_bench.leaderboard import submit as submit_module
from gbd_bench.leaderboard.board import verify
from gbd_bench.leaderboard.submission import read_submission
from gbd_bench.leaderboard.submit import submit
from gbd_bench.splits.make import make_split
from gbd_bench.splits.suite import load_frozen_split
from tests.leaderboard.helpers import REPOSITORY, TOY, edit_json, write_run, write_seeds
from tests.scoring.helpers import build_toy_split, make_noisy_predictions, write_predictions


@pytest.fixture
def official_board():
    Path("leaderboard").mkdir()
    shutil.copy(REPOSITORY / "leaderboard/board.json", "leaderboard")


def test_predictions_files_are_stored_as_codes_in_sorted_id_order(cli, official_board):
    split = load_frozen_split("gastrovision/longtail")
    clusters = {image: f"name{int(image[-1], 16) % 3}" for image in reversed(split.unlabelled_ids)}
    paths = [
        write_predictions(Path("a.csv"), clusters),
        write_predictions(Path("b.csv"), make_noisy_predictions(split, 1, 0)),
    ]
    flags = ["--method", "Mine", "--code", "https://example.org", "--extra-supervision", "--views", 4]
    (entry,) = cli("submit", *paths, "--name", "mine", "--seed", 7, "--seed", 8, *flags, "--json").json
    assert (entry["method"], entry["extra_supervision"], entry["views"]) == ("Mine", True, 4)
    assert [(run["split"], run["seed"]) for run in entry["runs"]] == [(split.name, 7), (split.name, 8)]
    assert entry["runs"][1]["scores"]["all"] == 100
    (codes_path,) = Path("leaderboard/submissions/mine").rglob("*seed7*")
    fingerprint, *codes = gzip.decompress(codes_path.read_bytes()).decode().split()
    assert fingerprint == split.fingerprint
    assert len(set(zip(codes, map(clusters.get, split.unlabelled_ids), strict=True))) == len(set(codes)) == 3
    assert cli("leaderboard", "verify", "--json").json["runs"] == 2


def test_a_sweep_gives_one_entry_for_each_method_and_condition():
    write_seeds("runs/a", seed_count=2)
    write_seeds("runs/b", seed_count=2, layer="scan")
    write_run("runs/c", method="/home/me/plugin.py:Mine", backbone="/home/me/weights.safetensors")
    write_run("runs/d", method="gcd", views=4)
    write_run("runs/e", method="gcd")
    write_run("runs/f", method="selex", overrides={"lr": 0.1})
    write_run("runs/g", method="selex", overrides={"lr": 0.01}, seed=1)
    write_run("runs/trial", build_toy_split("aab", {"a"}, parameters={"validation": True}))
    directories = submit("runs", "lab")
    assert {path.name: len(read_submission(path).runs) for path in directories} == {
        "lab-simgcd": 2, "lab-simgcd-scan": 2, "lab-plugin.Mine": 1, "lab-gcd-views-4": 1, "lab-gcd": 1,
        "lab-selex-lr-0.1": 1, "lab-selex-lr-0.01": 1,
    }  # fmt: skip
    assert not any("/home" in (path / "submission.json").read_text() for path in directories)


def test_settings_may_differ_between_splits():
    write_run("runs/a", overrides={"lr": 0.1})
    write_run("runs/b", build_toy_split("aabb", {"b"}, setting="normal"), overrides={"lr": 0.5})
    (directory,) = submit("runs", "tuned")
    assert [run.provenance.overrides["lr"] for run in read_submission(directory).runs] == [0.1, 0.5]


def test_a_private_board_verifies_after_it_is_moved():
    write_run("run")
    submit("run", "mine", "board")
    shutil.rmtree("run")
    (entry,) = verify(shutil.move("board", "elsewhere"))
    assert entry.runs[0].fingerprint == TOY.fingerprint


def test_the_official_board_accepts_the_authors_partition_but_no_other_variant(official_board):
    write_run("authors", make_split("gastrovision", "taxonomy", partition="authors"))
    submit("authors", "authors")
    assert verify()[0].runs[0].split == "gastrovision/taxonomy-authors"
    write_run("reseeded", make_split("gastrovision", "taxonomy", seed=1))
    write_run("mismatched", load_frozen_split("gastrovision/taxonomy"))
    with edit_json("mismatched/result.json") as result:
        result["format"] = 1
        result["split"] |= {"frozen": False, "identity": None}
    for name in ("reseeded", "mismatched"):
        with pytest.raises(GbdError, match="takes only frozen splits"):
            submit(name, name)
    assert len(verify()) == 1


@pytest.mark.parametrize("name", ["<script>", "=1+1", "a_b & c", "../x", "a/b", ".hidden", "x.", "NUL", "a\n", ""])
def test_invalid_entry_names_are_rejected(cli, name):
    write_run("run")
    assert "cannot name an entry" in cli("submit", "run", "--name", name, code=2).stderr
    assert [path.name for path in Path().iterdir()] == ["run"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--paper", "javascript:alert(1)"], "paper: .*must be a URL"),
        (["--code", " javascript:alert(1)//https://x"], "code: .*must be a URL"),
        (["--method", "two\x1b[2Jlines"], "one line"),
        (["--selection", "luck"], "selection: "),
        (["--backbone", "other"], "runs recorded backbone"),
        (["--seed", "3"], "describe themselves"),
        (["copy"], "seed is repeated"),
    ],
)
def test_an_invalid_description_writes_nothing(cli, options, message):
    write_run("run")
    write_run("copy")
    assert re.search(message, cli("submit", "run", "--name", "x", *options, code=2).stderr)
    assert not Path("leaderboard").exists()


def test_a_run_whose_predictions_contradict_its_scores_is_rejected():
    write_run("run")
    write_predictions(Path("run/predictions.csv"), make_noisy_predictions(TOY, 1, 0))
    with pytest.raises(GbdError, match="differs: All is stated as"):
        submit("run", "x")


def test_replacing_an_entry_requires_the_flag_and_is_atomic(monkeypatch):
    write_seeds("three")
    write_run("one", seed=5)
    submit("three", "x")
    for name, replace in [("x", False), ("X", True)]:
        with pytest.raises(GbdError, match="already has the entry x"):
            submit("one", name, replace=replace)

    def raise_disk_full(path, content):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(submit_module, "write_file", raise_disk_full)
        submit("one", "x", replace=True)
    assert len(verify()[0].runs) == 3
    submit("one", "x", replace=True)
    assert [path.name[-12:] for path in Path("leaderboard").rglob("*.gz")] == ["seed5.txt.gz"]


def test_plugins_of_the_same_name_are_distinguished_without_their_paths():
    for directory in ("secret", "private"):
        write_run(f"runs/{directory}", method=f"/{directory}/mine.py:Mine")
    entries = submit("runs", "lab")
    output = str(entries) + "".join((entry / "submission.json").read_text() for entry in entries)
    assert len(entries) == 2
    assert "secret" not in output


def test_identical_predictions_files_are_rejected(cli):
    paths = [write_predictions(Path(name), make_noisy_predictions(TOY, 0.7, 0)) for name in ("a.csv", "copy.csv")]
    Path("toy.json").write_bytes(TOY.to_bytes())
    for arguments in ([paths[0]] * 3, paths):
        assert "the same predictions" in cli("submit", *arguments, "--name=x", "--split=toy.json", code=2).stderr


def test_replacing_after_a_sweep_is_extended_stores_each_run_once():
    write_seeds("runs/a")
    write_seeds("other", method="selex")
    submit("runs", "lab")
    submit("other", "lab-two")
    write_seeds("runs/b", method="gcd")
    with pytest.raises(GbdError, match="already has the entry lab"):
        submit("runs", "lab")
    submit("runs", "lab", replace=True)
    assert [entry.name for entry in verify()] == ["lab-gcd", "lab-simgcd", "lab-two"]


def test_replacing_an_entry_never_deletes_a_users_file():
    write_run("run")
    (directory,) = submit("run", "x")
    (directory / "notes.md").write_text("mine")
    with pytest.raises(GbdError, match=r"notes\.md is not part"):
        submit("run", "x", replace=True)
    assert (directory / "notes.md").exists()


def test_replace_removes_the_entry_of_the_same_name_even_if_its_runs_changed():
    write_seeds("runs/a")
    submit("runs", "lab")
    write_seeds("runs/a", accuracy=0.9)
    write_seeds("runs/b", method="gcd")
    submit("runs", "lab", replace=True)
    assert [entry.name for entry in verify()] == ["lab-gcd", "lab-simgcd"]


def test_a_name_includes_the_recipe_only_if_a_method_ran_with_both(cli):
    write_run("runs/a", recipe="published")
    write_run("runs/b", recipe="published", layer="scan")
    cli("compare", "runs:simgcd", "runs:simgcd+scan")
    assert [path.name for path in submit("runs", "paper")] == ["paper-simgcd", "paper-simgcd-scan"]
    write_run("runs/c")
    assert {"both-simgcd", "both-simgcd-published"} < {path.name for path in submit("runs", "both")}


def test_a_submitter_cannot_override_start_from():
    write_run("run", start_from="GCD")
    with pytest.raises(GbdError, match="recorded start_from"):
        submit("run", "x", start_from=None)
