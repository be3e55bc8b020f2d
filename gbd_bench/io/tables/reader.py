"""Read a table of any supported format as text: find its header, select its columns and clean its cells."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import pandas as pd

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.io.tables import delimited, excel, limits
from gbd_bench.io.tables.cells import clean_cell, clean_text, format_cell, normalise_column_name, unescape_cell

type RequiredColumns = Sequence[str | tuple[str, ...]]

_MAX_HEADER_LINE_NUMBER = 50


class MissingColumnError(GbdError):
    """A table lacks a required column. `header_description` is a sentence that lists its actual columns."""

    def __init__(self, source: object, missing_columns: Iterable[Sequence[str]], names: Sequence[str]) -> None:
        actual = format_items((repr(name[:40]) for name in names if name), 12)
        self.header_description = f"Its header holds {actual or 'nothing'}."
        missing = " and no column ".join(" or ".join(map(repr, alternatives)) for alternatives in missing_columns)
        super().__init__(
            f"{source} has no column {missing}. {self.header_description} Name the columns in a header row."
        )


def read_table(
    path: str | Path,
    required: RequiredColumns,
    optional: Sequence[str] = (),
    all_columns: bool = False,
    verbatim: bool = False,
) -> pd.DataFrame:
    """Return the non-empty rows of a table, with lower-case column names and `clean_cell` applied to each cell.

    The index contains the file's line numbers (row numbers for Parquet), for use in messages.

    Args:
        path: Text delimited by commas, semicolons, tabs or vertical bars, JSON Lines, a workbook or Parquet.
        required: Columns that must exist, compared by `normalise_column_name`. A tuple lists alternatives.
        optional: Further columns to return if they exist.
        all_columns: Whether to return every named column.
        verbatim: Whether to preserve the header's spelling, and the difference between `3.0` and `3`.
    """
    path = Path(path)
    if path.is_dir() or not path.exists():
        raise GbdError(f"{path} is not a file. Give the path of a CSV, Excel, JSON Lines or Parquet table.")
    if path.stat().st_size > limits.MAX_TABLE_BYTES:
        raise GbdError(f"{path} is over the limit of {limits.MAX_TABLE_BYTES // 10**6} MB. Drop unused columns.")
    parser = _TableParser(path, required, optional, all_columns, verbatim)
    content = path.read_bytes()
    if content.startswith(b"PAR1"):
        return _read_parquet(content, path, parser)
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return _read_workbook(content, path, parser)
    if content.startswith(b"\x1f\x8b"):
        raise GbdError(f"{path} is compressed. Unpack it and give the table.")
    lines = delimited.decode_lines(content, path)
    first_lines = list(islice(lines, _MAX_HEADER_LINE_NUMBER))
    if path.suffix == ".jsonl" or re.match(r'[\s[]*\{\s*"', "".join(first_lines)):
        records = delimited.parse_json_lines(chain(first_lines, lines), path)
        return parser.parse_frame(pd.DataFrame(list(records.values()), dtype=object), list(records))
    return parser.parse_rows(delimited.parse_delimited_rows(first_lines, lines, parser.score_header_row, path))


def clean_table(
    frame: pd.DataFrame,
    source: object,
    required: RequiredColumns,
    optional: Sequence[str] = (),
    all_columns: bool = False,
    verbatim: bool = False,
) -> pd.DataFrame:
    """Return what `read_table` would for the in-memory table `frame`. Error messages refer to it as `source`."""
    index_names = [name for name in frame.index.names if name is not None and name not in frame]
    parser = _TableParser(source, required, optional, all_columns, verbatim)
    return parser.parse_frame(frame.reset_index(index_names) if index_names else frame, range(1, len(frame) + 1))


@dataclass(frozen=True)
class _TableParser:
    """The arguments of `read_table`, and the steps that all formats share."""

    source: object
    required: RequiredColumns
    optional: Sequence[str]
    all_columns: bool
    verbatim: bool

    @property
    def required_alternatives(self) -> list[tuple[str, ...]]:
        return [(column,) if isinstance(column, str) else column for column in self.required]

    def find_missing_columns(self, header: Iterable[object]) -> list[tuple[str, ...]]:
        keys = {normalise_column_name(_clean_header_cell(cell)) for cell in header}
        return [names for names in self.required_alternatives if keys.isdisjoint(map(normalise_column_name, names))]

    def score_header_row(self, row: Sequence[str]) -> tuple[bool, int, bool]:
        """Return a sort key that is lowest for the row that best matches the requested columns."""
        keys = {normalise_column_name(_clean_header_cell(cell)) for cell in row} - {""}
        return not keys, len(self.find_missing_columns(row)), keys.isdisjoint(map(normalise_column_name, self.optional))

    def select_columns(self, header: Sequence[object]) -> dict[str, int]:
        """Map the name of each column to return to its index in `header`."""
        names = [_clean_header_cell(cell) for cell in header]
        if missing_columns := self.find_missing_columns(names):
            raise MissingColumnError(self.source, missing_columns, names)
        requested = {normalise_column_name(name): name for name in chain(self.optional, *self.required_alternatives)}
        column_indices: dict[str, int] = {}
        for index, name in enumerate(names):
            if (key := normalise_column_name(name)) in requested or (self.all_columns and name):
                output_name = name if self.verbatim else requested.get(key, name.lower())
                if output_name.lower() in map(str.lower, column_indices):
                    raise GbdError(f"{self.source} has two columns called {output_name!r}. Rename or remove one.")
                column_indices[output_name] = index
        return column_indices

    def parse_rows(self, rows: Iterator[tuple[int, list[str]]]) -> pd.DataFrame:
        """Build the table from (line number, cells) pairs, of which the first is the header."""
        _, header = next(rows, (0, []))
        column_indices = self.select_columns(header)
        clean = clean_text if self.verbatim else clean_cell
        columns: dict[str, list[str]] = {name: [] for name in column_indices}
        line_numbers = []
        for line_number, row in rows:
            if "".join(row).strip() and row != header:  # Concatenated files repeat their header.
                line_numbers.append(line_number)
                for name, index in column_indices.items():
                    columns[name].append(clean(unescape_cell(row[index])) if index < len(row) else "")
        if not self.all_columns:  # Otherwise the caller checks the columns that it uses.
            for name, cells in columns.items():
                excel.require_calculated_cells(zip(line_numbers, cells, strict=True), f"column {name!r}", self.source)
        return pd.DataFrame(columns, index=line_numbers, dtype=object)

    def parse_frame(self, frame: pd.DataFrame, line_numbers: Sequence[int]) -> pd.DataFrame:
        clean = clean_text if self.verbatim else clean_cell
        columns = {}
        for name, index in self.select_columns(list(frame.columns)).items():
            cells = frame.iloc[:, index].astype(object)
            values = cells.where(cells.notna(), "").tolist()
            columns[name] = [clean(unescape_cell(format_cell(value))) for value in values]
        table = pd.DataFrame(columns, index=line_numbers, dtype=object)
        return table[(table != "").any(axis=1)]


def _clean_header_cell(cell: object) -> str:
    name = clean_cell(unescape_cell(str(cell)))
    return "" if name.lower().startswith("unnamed: ") else name  # An index that pandas has written and read back.


def _read_workbook(content: bytes, path: Path, parser: _TableParser) -> pd.DataFrame:
    sheets = {name: rows for name, rows in excel.read_sheets(content, path).items() if rows}
    if not sheets:
        return parser.parse_rows(iter([]))
    headers = {
        name: min((parser.score_header_row(row), index) for index, row in enumerate(rows[:_MAX_HEADER_LINE_NUMBER]))
        for name, rows in sheets.items()
    }
    best_name = min(headers, key=lambda name: headers[name][0])
    best_score, header_index = headers[best_name]
    tied_names = [name for name in headers if headers[name][0] == best_score and sheets[name] != sheets[best_name]]
    if tied_names and not parser.find_missing_columns(sheets[best_name][header_index]):
        raise GbdError(
            f"{path} has several sheets with such a table: {format_items(map(repr, [best_name, *tied_names]))}. "
            "Save the right one as a separate file, or hide the others."
        )
    return parser.parse_rows(enumerate(sheets[best_name][header_index:], header_index + 1))


def _read_parquet(content: bytes, path: Path, parser: _TableParser) -> pd.DataFrame:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(content))
        limits.validate_row_count(file.metadata.num_rows, path)
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        selected_names = [names[index] for index in parser.select_columns(names).values()]
        frame = file.read(selected_names).to_pandas(ignore_metadata=True, integer_object_nulls=True)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise GbdError(f"{path} is a damaged Parquet file ({error}). Write it again.") from None
    return parser.parse_frame(frame, range(1, len(frame) + 1))
