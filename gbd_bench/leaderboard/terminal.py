"""Render tables of text in the terminal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, Group, RenderableType
from rich.text import Text

from gbd_bench.core.logging import escape_control_characters
from gbd_bench.leaderboard.layouts import LEGEND, TextTable, build_text_tables
from gbd_bench.leaderboard.rankings import RankingTable
from gbd_bench.leaderboard.selection import TableOptions
from gbd_bench.scoring.terminal import build_text_table

_COLUMN_GAP = 2
_MIN_LABEL_WIDTH = 16  # A longer label wraps before any metric moves to a second table.


def build_terminal_tables(tables: Sequence[RankingTable], options: TableOptions | None = None) -> Group:
    """Build one separately sorted table per split and per mean, since a whole table is too wide for a terminal."""
    # A suite's overall table comes last, next to the prompt.
    tables = sorted(tables, key=lambda table: not any(column.split for column in table.columns))
    parts = [_TerminalTable(table) for table in build_text_tables(tables, options or TableOptions(), per_column=True)]
    return Group(*parts, Text(LEGEND if parts else "There are no entries yet.", style="dim"))


@dataclass(frozen=True)
class _TerminalTable:
    """A renderable that continues `table` in further tables if its columns exceed the terminal's width."""

    table: TextTable

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        table = self.table
        lead = [["", table.title, *table.setting_names]]
        lead += [[row.rank if table.has_ranks else "", row.label, *row.settings] for row in table.rows if row.cells]
        headers = [f"{group.title}\n{title}".strip() for group in table.groups for title in group.headers.values()]
        values = [headers, *(list(chain(*row.cells)) for row in table.rows if row.cells)]
        lead_widths, widths = _measure_columns(lead), _measure_columns(values)
        longest_word = max(cell_len(word) for line in lead for word in line[1].split(" "))
        lead_widths[1] = min(lead_widths[1], max(_MIN_LABEL_WIDTH, longest_word), options.max_width // 2)
        available_width = options.max_width - sum(lead_widths) - _COLUMN_GAP * (len(lead_widths) - 1)

        for indices in _partition_columns(widths, available_width):
            output = build_text_table(lead[0], [], text_column_count=len(lead[0]))
            output.padding = (0, 0, 0, _COLUMN_GAP - 1)
            for index, column in enumerate(output.columns):
                column.no_wrap = index != 1
            for index in indices:
                header = Text("\n").join(map(_escape_text, headers[index].split("\n", 1)))
                output.add_column(header, justify="right", no_wrap=True)
            for row in table.rows:
                texts = list(chain(*row.cells))
                cells = [_escape_text(texts[i], "bold" if i in row.best_indices else "") for i in indices if texts]
                rank, label = row.rank if table.has_ranks else "", _escape_text(row.label, "" if texts else "dim")
                output.add_row(rank, label, *map(_escape_text, row.settings), *cells)
            yield output
            yield ""
        if table.notes:
            yield _escape_text(" ".join(table.notes), "dim")
            yield ""


def _escape_text(text: str, style: str = "") -> Text:
    return Text(escape_control_characters(text), style=style)


def _measure_columns(lines: Sequence[Sequence[str]]) -> list[int]:
    """Return the width of the longest line of text in each column of `lines`."""
    columns = zip(*lines, strict=True)
    return [max(cell_len(line) for text in column for line in text.split("\n")) for column in columns]


def _partition_columns(widths: Sequence[int], max_width: int) -> Iterator[range]:
    """Yield consecutive, non-empty ranges of columns that each fit in `max_width`, if a single column does."""
    start = 0
    for end in range(1, len(widths)):
        if sum(width + _COLUMN_GAP for width in widths[start : end + 1]) > max_width:
            yield range(start, end)
            start = end
    yield range(start, len(widths))
