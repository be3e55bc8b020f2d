"""List the files under a directory, and detect changes to them."""

import errno
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from stat import S_ISDIR

from gbd_bench.core.paths import get_data_directory

_OS_NAMES = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "Thumbs.db", "DICOMDIR", "lost+found"}


def is_ignored_name(name: str) -> bool:
    """Return whether the file or directory `name` is hidden, or is metadata of an operating system or device."""
    return name.startswith(".") or name in _OS_NAMES


def walk_files(directory: Path, cyclic_links: list[str] | None = None) -> Iterator[tuple[str, str]]:
    """Yield (POSIX path relative to `directory`, absolute path) for each file that is not ignored.

    Symbolic links are followed, except into the data directory. Cyclic links are appended to `cyclic_links`.
    """
    root = os.path.abspath(directory)  # noqa: PTH100 (Path.absolute keeps `..`)
    data_directory = os.path.realpath(get_data_directory())
    stack: list[tuple[str, str, tuple[str, ...]]] = [("", root, (os.path.realpath(root),))]
    while stack:
        prefix, current_directory, ancestors = stack.pop()
        with os.scandir(current_directory) as entries:
            for entry in entries:
                if is_ignored_name(entry.name):
                    continue
                if entry.is_symlink() and _is_cyclic_link(entry.path, ancestors):
                    if cyclic_links is not None:
                        cyclic_links.append(prefix + entry.name)
                elif entry.is_dir():
                    if (real_path := os.path.realpath(entry.path)) not in (data_directory, *ancestors):
                        stack.append((f"{prefix}{entry.name}/", entry.path, (*ancestors, real_path)))
                elif entry.is_file() or not os.path.exists(entry.path):  # noqa: PTH110 (a broken link)
                    yield prefix + entry.name, entry.path


def _is_cyclic_link(link: str, ancestors: tuple[str, ...]) -> bool:
    """Return whether `link` points to itself, or to a directory that is or contains one of `ancestors`."""
    try:
        is_directory = S_ISDIR(os.stat(link).st_mode)  # noqa: PTH116
    except OSError as error:
        return error.errno == errno.ELOOP
    return is_directory and any(Path(ancestor).is_relative_to(os.path.realpath(link)) for ancestor in ancestors)


def get_file_signature(file: str | Path) -> str:
    """Return the size, mtime and ctime of `file` as text, or "" if it does not exist."""
    try:
        stat = os.stat(file)  # noqa: PTH116 (a Path per image is a measurable cost)
    except OSError:
        return ""
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"


def compute_tree_signature(*paths: Path) -> str:
    """Return a digest of the names and signatures of all files in `paths`, recursively. No file is read."""
    digest = hashlib.sha256()
    for path in paths:
        files = walk_files(path) if path.is_dir() else [("", str(path))]
        lines = sorted(f"{name}\0{get_file_signature(file)}\0" for name, file in files)
        digest.update(os.fsencode("".join(lines) + "\n"))
    return digest.hexdigest()


def compute_checksum(path: Path, algorithm: str) -> str:
    """Return the checksum of `path` as `algorithm:hex`. `algorithm` is a name, or another checksum of this form."""
    algorithm = algorithm.partition(":")[0]
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False))
    return f"{algorithm}:{digest.hexdigest()}"
