"""Locate the prepared datasets in the data directory, without importing pandas."""

import re
from pathlib import Path

from gbd_bench.core.errors import GbdError
from gbd_bench.core.paths import get_data_directory

MANIFEST_FILE = "manifest.parquet"


def get_dataset_directory(name: str) -> Path:
    """Return the directory of a dataset's manifest and extracted archives. Raise if `name` is invalid."""
    if not re.fullmatch(r"[^\W_][\w.-]{0,63}", name):
        raise GbdError(
            f"{name!r} cannot name a dataset. Use up to 64 letters, digits, '-', '_' and '.', "
            "starting with a letter or digit."
        )
    return get_data_directory() / "datasets" / name


def list_prepared_datasets() -> list[str]:
    return sorted(path.parent.name for path in get_data_directory().glob(f"datasets/*/{MANIFEST_FILE}"))
