"""Render tables of text as Markdown."""

import re
from collections.abc import Sequence
from itertools import chain

from gbd_bench.leaderboard.layouts import LEGEND, TextTable


def format_markdown(tables: Sequence[TextTable]) -> str:
    """Return a heading, a table and its notes for each of `tables`, followed by the legend."""
    blocks = []
    for table in tables:
        headers = [f"{group.title} {title}".strip() for group in table.groups for title in group.headers.values()]
        lines = [
            ["Rank", "Method", *map(_escape_markdown, [*table.setting_names, *headers])],
            ["--:", *[":--"] * (1 + len(table.setting_names)), *["--:"] * len(headers)],
        ]
        for row in table.rows:
            if row.cells:
                lines.append([row.rank, *map(_escape_markdown, [row.label, *row.settings, *chain(*row.cells)])])
            else:
                lines.append(["", f"**{_escape_markdown(row.label)}**", *[""] * (len(lines[0]) - 2)])
        start = 0 if table.has_ranks else 1
        body = "\n".join(f"| {' | '.join(line[start:])} |" for line in lines)
        blocks += [f"### {_escape_markdown(table.title)}", body, *map(_escape_markdown, table.notes)]
    return "\n\n".join([*blocks, LEGEND]) + "\n"


def _escape_markdown(text: str) -> str:
    text = re.sub(r"([\\`*_\[\]|~$!#])", r"\\\1", " ".join(text.split()))
    return text.replace("&", "&amp;").replace("<", "&lt;")
