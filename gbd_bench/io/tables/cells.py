"""Normalise the text of table cells: whitespace, Unicode, numbers, column names, paths and apostrophe escapes."""

import re
import unicodedata
from datetime import date
from pathlib import PurePosixPath

_WHOLE_NUMBER = re.compile(r"(?:-(?=0[.,]))?(-?\d+)(?:\.0+|,00?)")  # Rounding -0.2 gives -0.0, which is 0.
_SCIENTIFIC_NUMBER = re.compile(r"(-?\d)(?:[.,](\d+))?[eE]\+(\d\d?)")
_MONTH = (
    "(?:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec"
    "|january|february|march|april|june|july|august|september|october|november|december)"
)
# Cells that a spreadsheet would evaluate, or convert to a number, date or Boolean. A leading apostrophe on one is an
# escape character. The pattern is also valid in JavaScript, with the flag `i`.
NEEDS_ESCAPE_PATTERN = re.compile(
    r"^'*\s*(?:[=+@-]|(?:true|false)$|[$(.]?\d[\d.,:/ %)-]*(?:e[+-]?\d+|[ap]m?)?$"
    rf"|{_MONTH}[ ./-]?\d[\d ,/-]*$|\d+[ ./-]?{_MONTH}[\d ./-]*$)",
    re.IGNORECASE,
)


class DateCell(str):
    """The ISO text of a workbook's date, which may have been typed as `1-2` or `SEPT2`."""


class EscapedCell(str):
    """Text that was escaped with an apostrophe, so that no spreadsheet can have converted it."""


def format_cell(value: object) -> str:
    """Convert a typed value to text. Workbooks, and pandas columns with missing values, store integers as floats."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value)) if abs(value) < 1e15 else f"{value:.14e}"  # Excel keeps 15 significant digits.
    return DateCell(value) if isinstance(value, date) else str(value)


def unescape_cell(cell: str) -> str:
    return EscapedCell(cell[1:]) if cell.startswith("'") and NEEDS_ESCAPE_PATTERN.match(cell) else cell


def clean_text(cell: str) -> str:
    """Strip `cell` and normalise it to NFC. Only "" is a missing value: `NA` and `None` are valid names."""
    if cell.isascii():
        return cell if (stripped := cell.strip()) == cell else stripped  # Preserves a subclass of `str`.
    cell = unicodedata.normalize("NFC", cell.strip().strip("\ufeff\u200b").strip())
    return unicodedata.normalize("NFKC", cell) if cell.isdecimal() else cell  # East Asian full-width digits.


def clean_cell(cell: str) -> str:
    """Apply `clean_text`, and rewrite integers such as `3.0` and `3e+00` as `3`."""
    cell = clean_text(cell)
    if match := _WHOLE_NUMBER.fullmatch(cell):
        return match[1]
    # `1.2e+01` is 12, but `1.2e+03` may have been rounded from 1234.
    if (match := _SCIENTIFIC_NUMBER.fullmatch(cell)) and len(decimals := match[2] or "") >= (exponent := int(match[3])):
        return cell if decimals[exponent:].strip("0") else str(int(match[1] + decimals[:exponent]))
    return cell


def normalise_column_name(name: str) -> str:
    """Return a key that is equal for `Image ID`, `image_id` and `ImageId`, without NumPy's header prefix `#`."""
    return re.sub(r"^#\s*|(?<=[^\W_])[\s_.-]+(?=[^\W_])|\.$", "", name.lower())


def normalise_path(text: str) -> str:
    """Return a path from any operating system in NFC, with forward slashes and without `./`."""
    return str(PurePosixPath(unicodedata.normalize("NFC", text).replace("\\", "/"))) if text else ""
