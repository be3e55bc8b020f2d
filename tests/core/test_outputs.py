from pathlib import Path

import pytest

from gbd_bench import GbdError
from gbd_bench.core.outputs import OutputDirectory


def read_tree(directory="."):
    files = [path for path in Path(directory).rglob("*") if path.is_file() and path.name != ".lock"]
    return {path.relative_to(directory).as_posix(): path.read_text() for path in files}


def create_directory(text, replace=False):
    with OutputDirectory(Path("out")).create(replace) as staging_directory:
        (staging_directory / "a.txt").write_text(text)


def update_directory(text):
    with OutputDirectory(Path("out")).update(["a.txt"], "previous") as staging_directory:
        (staging_directory / "a.txt").write_text(text)


def test_create_replaces_a_directory_only_on_request_and_leaves_no_temporary_file():
    create_directory("first")
    with pytest.raises(GbdError, match="not empty"):
        create_directory("second")
    assert read_tree() == {"out/a.txt": "first"}
    create_directory("second", replace=True)
    assert read_tree() == {"out/a.txt": "second"} and list(Path().iterdir()) == [Path("out")]


def test_create_keeps_a_file_that_appears_while_it_is_staging():
    with pytest.raises(GbdError, match="not empty"), OutputDirectory(Path("out")).create():
        Path("out").mkdir()
        Path("out/notes.txt").write_text("notes")
    assert read_tree() == {"out/notes.txt": "notes"}


@pytest.mark.parametrize("failing_step", ["write_text", "rename"])
def test_a_failed_replacement_keeps_the_previous_contents(failing_step, monkeypatch):
    create_directory("first")
    original = getattr(Path, failing_step)

    def fail_in_staging(path, *arguments):
        if ".staging" in str(path):
            raise OSError("disk full")
        return original(path, *arguments)

    monkeypatch.setattr(Path, failing_step, fail_in_staging)
    with pytest.raises(OSError, match="disk full"):
        create_directory("second", replace=True)
    assert read_tree() == {"out/a.txt": "first"}


def test_update_moves_changed_files_to_the_history_and_keeps_other_files():
    update_directory("first")
    Path("out/notes.txt").write_text("notes")
    for text in ("first", "second", "third"):
        update_directory(text)
    expected = {"a.txt": "third", "notes.txt": "notes", "previous/1/a.txt": "first", "previous/2/a.txt": "second"}
    assert read_tree("out") == expected


def test_a_locked_directory_cannot_be_locked_again_until_it_is_released():
    directory = OutputDirectory(Path("out"))
    with directory.lock(), pytest.raises(GbdError, match="Another process is writing to out"):
        directory.lock()
    with directory.lock():
        assert directory.path.is_dir()
