"""Decide whether a file may be replaced: only if it is an unmodified output of the same kind."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import xxhash

from gbd_bench.core.atomic import write_file
from gbd_bench.core.errors import GbdError
from gbd_bench.core.paths import get_data_directory

_MAX_SIGNATURE_BYTES = 65_536
_PREVIOUS_DIGEST_COUNT = 4


@dataclass(frozen=True)
class OutputKind:
    """A kind of file that a command writes.

    The data directory records the digest of each output, which reveals a user's edits. A file without a record,
    such as one from another machine, is recognised by its `signature`.

    Attributes:
        key: Seeds the recorded digests, so it is stored data and must never change. No message shows it.
        signature: A regular expression for the first bytes, or None if they do not identify the kind.
    """

    key: str
    signature: bytes | None = None

    @classmethod
    def from_page_title(cls, key: str, title_pattern: str) -> Self:
        """Describe one of this package's HTML pages."""
        head_pattern = rf'<!doctype html>.*?<link rel="icon" href="data:,">\s*<title>{title_pattern}</title>'
        return cls(key, head_pattern.encode())

    @classmethod
    def from_table_header(cls, key: str, header_pattern: str) -> Self:
        """Describe a CSV file."""
        return cls(key, rf"{header_pattern}\r?\n".encode())


def is_unmodified_output(path: Path, kind: OutputKind) -> bool:
    """Return whether `path` is an output of `kind` that has not been edited."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        with suppress(FileNotFoundError, NotADirectoryError):
            digests = _get_record_path(path).read_text().split()
            return hashlib.file_digest(file, lambda: hashlib.sha256(kind.key.encode())).hexdigest() in digests
        return kind.signature is not None and bool(re.match(kind.signature, file.read(_MAX_SIGNATURE_BYTES), re.DOTALL))


def require_replaceable(path: Path, kind: OutputKind) -> None:
    """Raise unless `path` is absent or an unmodified output of `kind`. Call it before expensive work too."""
    if path.exists() and not is_unmodified_output(path, kind):
        raise GbdError(
            f"{path} exists and is not an unmodified output of this command, so it was left alone. "
            "Move it, or choose another output path."
        )


def write_output(path: Path, content: str | bytes, kind: OutputKind) -> None:
    """Write `content` atomically and record its digest, unless that would replace a user's file."""
    require_replaceable(path, kind)
    data = content.encode() if isinstance(content, str) else content
    hasher, record_path = hashlib.sha256(kind.key.encode()), _get_record_path(path)
    hasher.update(data)
    with suppress(OSError):  # The data directory may be read-only.
        # Record the new digest first and keep the previous ones, so that either file is recognised after a kill.
        previous_digests = record_path.read_text().split()[-_PREVIOUS_DIGEST_COUNT:] if record_path.exists() else []
        write_file(record_path, " ".join([*previous_digests, hasher.hexdigest()]))
    write_file(path, data)


def remove_output(path: Path, kind: OutputKind) -> None:
    """Delete `path` if it is an unmodified output of `kind`."""
    if is_unmodified_output(path, kind):
        path.unlink()


def _get_record_path(path: Path) -> Path:
    return get_data_directory() / "outputs" / xxhash.xxh3_128_hexdigest(bytes(path.resolve()))
