"""Read the sheets of a workbook with Calamine, and detect formulas without a saved value."""

import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

from gbd_bench.core.errors import GbdError
from gbd_bench.io.tables import limits
from gbd_bench.io.tables.cells import format_cell

_FORMULA_TAG = re.compile(rb"<(\w+:)?f[ >/]")
_CELL_REFERENCE = re.compile(r"([A-Z]{1,3})(\d{1,7})\Z")


class _UncalculatedCell(str):
    """The empty text that replaces a formula without a saved value."""


def require_calculated_cells(cells: Iterable[tuple[int, str]], column: str, source: object) -> None:
    """Raise `GbdError` if any of a column's (line number, cell) pairs is a formula without a saved value."""
    for line_number, cell in cells:
        if isinstance(cell, _UncalculatedCell):
            raise GbdError(
                f"{source}, line {line_number}, has a formula without a saved value for the {column}. "
                "Open the workbook in a spreadsheet program, let it recalculate, and save it."
            )


def read_sheets(content: bytes, path: Path) -> dict[str, list[list[str]]]:
    """Return the rows of each visible sheet, from row 1. A vertically merged cell is repeated in all of its rows."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    sheets = {}
    try:
        archive = ZipFile(io.BytesIO(content)) if content.startswith(b"PK") else None
        if archive and sum(member.file_size for member in archive.infolist()) > limits.MAX_TABLE_BYTES:
            raise GbdError(f"{path} unpacks to over the limit of {limits.MAX_TABLE_BYTES // 10**6} MB. Use CSV.")
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        is_ods = b"opendocument" in content[:100]  # Calamine does not read the merged cells of this format.
        for metadata in workbook.sheets_metadata:
            if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible:
                sheet = workbook.get_sheet_by_name(metadata.name, load_merged_cells=True)
                rows = [list(map(format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
                for row_index, column_index in _find_uncalculated_cells(archive, metadata.name):
                    rows += [[] for _ in range(row_index + 1 - len(rows))]
                    rows[row_index] += [""] * (column_index + 1 - len(rows[row_index]))
                    rows[row_index][column_index] = _UncalculatedCell()
                merged_ranges = () if is_ods else sheet.merged_cell_ranges
                for (top, left), (bottom, _) in merged_ranges:
                    for row in rows[top + 1 : bottom + 1]:
                        row[left : left + 1] = rows[top][left : left + 1]
                sheets[metadata.name] = rows
    except (CalamineError, BadZipFile, OSError, KeyError, ElementTree.ParseError) as error:
        raise GbdError(
            f"{path} is an archive, or a workbook that is damaged or has a password ({error}). "
            "Save the table in it as .xlsx or CSV."
        ) from None
    return sheets


def _find_uncalculated_cells(archive: ZipFile | None, sheet_name: str) -> Iterator[tuple[int, int]]:
    """Yield the zero-based (row, column) of each `.xlsx` formula that was never calculated.

    openpyxl saves no value, and XlsxWriter saves 0 with `fullCalcOnLoad`. Calamine returns these as "" and 0.
    """
    if archive is None or "xl/workbook.xml" not in archive.namelist():
        return
    workbook = ElementTree.fromstring(archive.read("xl/workbook.xml"))
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    attributes = {sheet.get("name"): sheet.attrib for sheet in workbook.iterfind("{*}sheets/{*}sheet")}[sheet_name]
    relationship_id = "".join(value for name, value in attributes.items() if name.endswith("}id"))
    target = {element.get("Id"): element.get("Target", "") for element in relationships}[relationship_id]
    member_name = target[1:] if target.startswith("/") else f"xl/{target}"
    if not _FORMULA_TAG.search(archive.read(member_name)):
        return
    is_stale = any(element.get("fullCalcOnLoad") in ("1", "true") for element in workbook.iterfind("{*}calcPr"))
    with archive.open(member_name) as stream:
        for row in (element for _, element in ElementTree.iterparse(stream) if element.tag.endswith("}row")):
            for cell in row.iterfind("{*}c[{*}f]"):
                value = cell.findtext("{*}v")
                is_missing = not value and cell.get("t") not in ("str", "inlineStr")  # These types evaluated to "".
                if (is_missing or (is_stale and value == "0")) and (match := _CELL_REFERENCE.match(cell.get("r", ""))):
                    column = sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(match[1])))
                    yield int(match[2]) - 1, column - 1
            row.clear()
