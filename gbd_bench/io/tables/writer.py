"""Write CSV that is safe from formula injection."""

import re
from pathlib import Path

import pandas as pd

from gbd_bench.core.atomic import write_file
from gbd_bench.io.tables.cells import unescape_cell

_FORMULA_PREFIX = re.compile(r"'*\s*[=+@-]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?(e[+-]?\d+)?")


def format_csv(frame: pd.DataFrame) -> str:
    """Return `frame` as CSV, with an apostrophe before each formula. `read_table` removes these apostrophes."""
    escaped = frame.rename(columns=_escape_formula)
    for name in escaped.select_dtypes(exclude=["number", "bool"]):
        escaped[name] = escaped[name].map(_escape_formula)
    text = escaped.to_csv(index=False, lineterminator="\n")
    # The writer quotes a cell that contains a carriage return only if the line terminator contains one.
    return escaped.to_csv(index=False, lineterminator="\r\n") if "\r" in text else text


def write_table(path: str | Path, frame: pd.DataFrame) -> None:
    """Write `format_csv(frame)` to `path` atomically."""
    write_file(Path(path), format_csv(frame))


def _escape_formula(cell: object) -> object:
    if not isinstance(cell, str) or _NEGATIVE_NUMBER.fullmatch(cell):
        return cell
    return f"'{cell}" if _FORMULA_PREFIX.match(cell) or unescape_cell(cell) != cell else cell
