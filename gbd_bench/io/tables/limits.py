"""Size limits for table files."""

from pathlib import Path

from gbd_bench.core.errors import GbdError

MAX_TABLE_BYTES = 500_000_000
MAX_ROW_COUNT = 2_000_000
MAX_LINE_CHARACTERS = 1_000_000


def validate_row_count(row_count: int, path: Path) -> None:
    if row_count > MAX_ROW_COUNT:
        raise GbdError(f"{path} is over the limit of {MAX_ROW_COUNT:,} rows. Check that it is the right file.")
