"""Locate the data directory, and check for free disk space."""

import os
import shutil
from pathlib import Path

import platformdirs
from rich.filesize import decimal

from gbd_bench.core.errors import GbdError


class NoSpaceError(GbdError):
    """The disk has less free space than an operation needs."""


def get_data_directory() -> Path:
    """Return the directory of datasets and caches: `GBD_HOME`, which `--home` sets, or the platform's default."""
    return Path(os.environ.get("GBD_HOME") or platformdirs.user_data_dir("gbd-bench")).expanduser().absolute()


def require_disk_space(directory: Path, byte_count: int, purpose: str, hint: str) -> None:
    """Create `directory`, and raise `NoSpaceError` unless its disk has `byte_count` bytes free."""
    directory.mkdir(parents=True, exist_ok=True)
    free_bytes = shutil.disk_usage(directory).free
    if byte_count > free_bytes:
        raise NoSpaceError(
            f"{purpose} needs {decimal(byte_count)}, but {directory} has {decimal(free_bytes)} free. {hint}"
        )
