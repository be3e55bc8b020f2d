"""Parse text tables: detect the encoding, delimiter and header line, and read delimited rows or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path

from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger
from gbd_bench.io.tables import limits

_DELIMITERS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # In order of priority: nearly any bytes are valid Windows-1252.
_UTF8_ACCENTED_LETTER = re.compile(rb"\xc3[\x80-\xbf]")


def decode_lines(content: bytes, path: Path) -> Iterator[str]:
    """Yield the lines of `content`, with their terminators."""
    from charset_normalizer import from_bytes

    limits.validate_row_count(max(content.count(b"\n"), content.count(b"\r")) - 1, path)
    # The high threshold disables the library's test for natural language, which a table would fail.
    matches = from_bytes(content, cp_isolation=_ENCODINGS, threshold=1e9, preemptive_behaviour=False)
    valid_encodings = {name for match in matches for name in match.could_be_from_charset}
    encoding = next((name for name in _ENCODINGS if name in valid_encodings), None)
    if encoding is None or (encoding != "utf_16" and b"\0" in content[:100]):
        raise GbdError(f'{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as "CSV UTF-8".')
    if encoding == "cp1252" and not content.isascii():
        if _UTF8_ACCENTED_LETTER.search(content):
            raise GbdError(f'{path} mixes UTF-8 with another encoding. Save it again as "CSV UTF-8".')
        logger.warning(f'Reading {path} as Windows-1252. If characters are decoded wrongly, save it as "CSV UTF-8".')
    stream = io.TextIOWrapper(io.BytesIO(content), encoding.replace("utf_8", "utf_8_sig"), newline="")
    max_length = limits.MAX_LINE_CHARACTERS
    while line := stream.readline(max_length + 1):
        if len(line) > max_length:
            raise GbdError(f"{path} has a line over the limit of {max_length:,} characters. Check that it is a table.")
        yield line


def parse_json_lines(lines: Iterable[str], path: Path) -> dict[int, dict[str, object]]:
    """Return the objects of a JSON Lines file by line number."""
    records = {}
    for line_number, line in enumerate(lines, 1):
        if line := line.strip("\ufeff \t\r\n"):
            try:
                records[line_number] = json.loads(line)
            except ValueError, RecursionError:
                records[line_number] = None
            if not isinstance(records[line_number], dict):
                raise GbdError(f"{path}, line {line_number}, is no JSON object. Write one complete object per line.")
    return records


def parse_delimited_rows(
    first_lines: list[str], other_lines: Iterator[str], score_header: Callable[[list[str]], tuple[int, ...]], path: Path
) -> Iterator[tuple[int, list[str]]]:
    """Yield (line number, cells) for the header and each later row.

    The header line and the delimiter minimise `score_header` over `first_lines`. Ties go to the first line, and then to
    the delimiter that gives the largest number of cells.
    """
    candidates = []
    for index, line in enumerate(first_lines):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True), [])
            candidates.append((score_header(cells), index, -len(cells), delimiter))
    _, header_index, _, delimiter = min(candidates, default=((), 0, 0, ","), key=lambda candidate: candidate[:3])
    lines = chain(first_lines[header_index:], other_lines)
    # Without `strict`, an unbalanced quote would silently consume all later rows.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line_number, column_count = header_index + 1, None
    try:
        for row in reader:
            column_count = column_count or len(row)
            if "".join(row[column_count:]).strip():
                raise GbdError(
                    f"{path}, line {line_number}, has {len(row)} cells, but the header has {column_count}. "
                    f"Put quotes around a cell that contains {delimiter!r}."
                )
            yield line_number, row
            line_number = header_index + reader.line_num + 1
    except csv.Error as error:
        raise GbdError(f"{path}, line {line_number}, cannot be read ({error}). Check its quotes.") from None
