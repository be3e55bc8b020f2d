"""Normalise the spellings of labels and patients, and detect those that a spreadsheet has corrupted."""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable

import pandas as pd

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.logging import logger
from gbd_bench.io.tables.cells import DateCell, EscapedCell, clean_cell
from gbd_bench.io.tables.excel import require_calculated_cells

_SCIENTIFIC_NUMBER = re.compile(r"\d([.,]\d+)?e\+\d+", re.IGNORECASE)
_GROUPED_DIGITS = re.compile(r"\d{1,3}([, ]\d{3})+")
_MONTH = "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mrz|Mai|Okt|Dez)"
_DATE = re.compile(rf"\d\d?(-|\. ?){_MONTH}(-\d\d)?|{_MONTH}-\d\d|\d\d?/\d\d?/\d{{4}}")
_LETTERS_AND_NUMBER = re.compile(r"^([a-z]+)[ _-]?0*(\d+)$")
LABEL_LIST_PATTERN = re.compile(r"""\[(['"].*['"]|\d[\d., ]*)?\]|\{['"].*\}""")


def validate_identifiers(cells: pd.Series[str], role: str, source: str) -> None:
    """Raise if a spreadsheet has converted one of `cells` to a date or a rounded number, which cannot be undone."""
    texts = cells.tolist()
    require_calculated_cells(zip(cells.index, texts, strict=True), role, source)
    for cell_type, cell in dict.fromkeys(zip(map(type, texts), texts, strict=True)):
        if role == "label" and cell_type is str and LABEL_LIST_PATTERN.fullmatch(cell):
            raise GbdError(f"{source} gives an image a list of labels, {cell}. Give one each, as plain text.")
        is_rounded = _SCIENTIFIC_NUMBER.fullmatch(cell) and clean_cell(cell) == cell
        if cell_type is DateCell or (cell_type is not EscapedCell and (is_rounded or _DATE.fullmatch(cell))):
            raise GbdError(
                f"{source}, line {cells.index[texts.index(cell)]}, has the {role} {cell!r}: a spreadsheet "
                f"seems to have converted it to {'a rounded number' if is_rounded else 'a date'}. Go back "
                "to the original table, and import that column as text."
            )


def normalise_labels(labels: Iterable[str], verbatim: Container[str]) -> dict[str, str]:
    """Map each label to its class. pandas' `3.0` becomes `3`, unless it is in `verbatim` or two labels would merge."""
    names: dict[str, str] = {}
    for group in _group_spellings(set(labels), _normalise_number):
        if is_ambiguous := len(group) > 1:
            logger.warning(f"The labels {format_items(map(repr, group))} look like one number, but are kept apart.")
        names |= {label: label if is_ambiguous or label in verbatim else clean_cell(label) for label in group}
    return names


def normalise_patients(patients: Iterable[str]) -> dict[str, str]:
    """Map each patient to its most frequent spelling. Splitting one patient would leak; merging two costs little."""
    counts = Counter(patients)
    groups = _group_spellings(counts, _normalise_patient)
    if merged := format_items(" and ".join(map(repr, group)) for group in groups if len(group) > 1):
        logger.warning(f"Each of these is treated as one patient: {merged}. If they are two, rename one.")
    return {patient: clean_cell(max(group, key=counts.__getitem__)) for group in groups for patient in group}


def _normalise_patient(text: str) -> str:
    return _LETTERS_AND_NUMBER.sub(r"\1\2", _normalise_number(" ".join(text.casefold().split())))


def _normalise_number(text: str) -> str:
    text = re.sub(r"\D", "", text) if _GROUPED_DIGITS.fullmatch(text) else clean_cell(text)
    return (text.lstrip("0") or "0") if text.isdecimal() else text


def _group_spellings(texts: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    groups: dict[str, list[str]] = {}
    for text in sorted(texts):
        groups.setdefault(key(text), []).append(text)
    return list(groups.values())
