"""Define `OutputDirectory`, which locks, stages and replaces the contents of a directory."""

import filecmp
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from safetensors import SafetensorError, deserialize

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.locks import acquire_lock
from gbd_bench.core.logging import logger


@dataclass(frozen=True)
class OutputDirectory:
    """A directory that a command writes. `core.ownership` has the rule for single files."""

    path: Path

    def lock(self) -> AbstractContextManager[object]:
        """Create the directory and lock it. Raise if another process holds the lock."""
        if self.path.is_file():
            raise GbdError(f"{self.path} is a file. Give a directory as --out.")
        message = f"Another process is writing to {self.path}. Wait for it, or choose another --out."
        return acquire_lock(self.path / ".lock", message)

    def find_files(self, patterns: Iterable[str]) -> list[Path]:
        """Return the paths that match the glob `patterns`, in the order of the patterns."""
        return [path for pattern in patterns for path in self.path.glob(pattern)]

    def require_absent(self, patterns: Iterable[str], command: str) -> None:
        """Raise if any of `patterns` exists in this directory, which `command` has not written before."""
        if paths := self.find_files(patterns):
            names = format_items(path.relative_to(self.path) for path in paths)
            raise GbdError(
                f"{self.path} was not written by `{command}`, which would replace its {names}. Choose another --out."
            )

    @contextmanager
    def create(self, replace: bool = False) -> Iterator[Path]:
        """Yield an empty staging directory that becomes this directory if the block ends without an error.

        The block may put temporary files in the staging directory's parent. Without `replace`, this directory
        must be absent or empty.
        """
        lock_path = self.path.with_name(f".{self.path.name}.lock")
        with acquire_lock(lock_path, f"Waiting for another process that is writing {self.path}.", wait=True):
            try:
                if not replace:
                    self._require_empty()
                with _stage(self.path.with_name(f".{self.path.name}.staging")) as staging_directory:
                    yield staging_directory
                    if not replace and self.path.exists():
                        self._require_empty()  # The user may have saved a file there in the meantime.
                        self.path.rmdir()
                    self._swap(staging_directory)
            finally:
                with suppress(OSError):  # Windows cannot delete a locked file.
                    lock_path.unlink()

    @contextmanager
    def update(self, names: Sequence[str], history_name: str) -> Iterator[Path]:
        """Yield an empty staging directory whose entries `names` then move here, in that order. Hold `lock`.

        Existing entries with those names may hold a user's edits. Unless they equal the new ones, they first move
        to the next numbered directory under `history_name`.
        """
        with _stage(self.path / ".staging") as staging_directory:
            yield staging_directory
            existing_names = [name for name in names if (self.path / name).exists()]
            if not all(_has_same_content(self.path / name, staging_directory / name) for name in existing_names):
                candidates = (self.path / history_name / str(number) for number in count(1))
                backup_directory = next(path for path in candidates if not path.exists())
                backup_directory.mkdir(parents=True)
                for name in reversed(existing_names):
                    (self.path / name).rename(backup_directory / name)
                logger.info(f"Moved the earlier {', '.join(existing_names)} to {backup_directory}.")
            for name in names:
                if (staging_directory / name).exists() and not (self.path / name).exists():
                    (staging_directory / name).rename(self.path / name)

    def _require_empty(self) -> None:
        if self.path.exists() and (self.path.is_file() or any(self.path.iterdir()) or self.path == Path.cwd()):
            raise GbdError(f"{self.path} is in use or not empty. Give a new directory as --out.")

    def _swap(self, staging_directory: Path) -> None:
        """Rename `staging_directory` to this directory. On failure, restore the previous contents."""
        backup_directory = self.path.with_name(f".{self.path.name}.previous")
        shutil.rmtree(backup_directory, ignore_errors=True)
        try:
            if self.path.exists():
                self.path.rename(backup_directory)
            staging_directory.rename(self.path)
        finally:
            if backup_directory.exists() and not self.path.exists():
                backup_directory.rename(self.path)
            shutil.rmtree(backup_directory, ignore_errors=True)


@contextmanager
def _stage(temporary_directory: Path) -> Iterator[Path]:
    """Yield an empty subdirectory of `temporary_directory`, which is deleted afterwards."""
    shutil.rmtree(temporary_directory, ignore_errors=True)  # A killed process may have left it.
    try:
        (temporary_directory / "files").mkdir(parents=True)
        yield temporary_directory / "files"
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def _has_same_content(first: Path, second: Path) -> bool:
    if first.is_dir() and second.is_dir():
        names = {path.name for directory in (first, second) for path in directory.iterdir()}
        return all(_has_same_content(first / name, second / name) for name in names)
    if not (first.is_file() and second.is_file()):
        return False
    if second.suffix == ".safetensors":  # The order of a header's keys is arbitrary.
        with suppress(SafetensorError):
            return dict(deserialize(first.read_bytes())) == dict(deserialize(second.read_bytes()))
    return filecmp.cmp(first, second, shallow=False)
