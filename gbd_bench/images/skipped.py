"""Write `skipped.csv`, which lists the unusable images with their reasons."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from gbd_bench.core.ownership import OutputKind, remove_output, write_output
from gbd_bench.io.tables.writer import format_csv

SKIPPED_FILE = "skipped.csv"
SKIPPED_TABLE = OutputKind.from_table_header("a list of skipped images", "(\ufeff)?path,reason")


def write_skipped_table(path: Path, reasons: Mapping[str, str]) -> None:
    """Write `reasons` to `path`. If there are none, remove the previous table."""
    if reasons:
        write_output(path, format_csv(pd.DataFrame(sorted(reasons.items()), columns=["path", "reason"])), SKIPPED_TABLE)
    else:
        remove_output(path, SKIPPED_TABLE)
