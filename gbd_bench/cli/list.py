"""`gbd-bench list`."""

from typing import Annotated, Any

import typer
from rich.table import Table

from gbd_bench.cli.options import Home, Json, console, print_json
from gbd_bench.core.errors import make_unknown_name_error

_COLUMNS = {
    "datasets": ("name", "state", "images", "classes", "licence"),
    "splits": ("name", "known_classes", "labelled", "unlabelled", "frozen", "prepared"),
    "suites": ("name", "title", "splits"),
    "methods": ("name", "summary"),
    "backbones": ("name", "images", "model", "gated"),
}


def command(
    kind: Annotated[str | None, typer.Argument(help=f"One of {', '.join(_COLUMNS)}. Default: all.")] = None,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Show the datasets, splits, suites, methods and backbones, with their status."""
    from gbd_bench.cli.overview import ROW_BUILDERS

    if kind is not None and kind not in _COLUMNS:
        raise make_unknown_name_error("list", kind, _COLUMNS)
    rows_by_kind = {name: build_rows() for name, build_rows in ROW_BUILDERS.items() if kind in (None, name)}
    if as_json:
        print_json(rows_by_kind)
        return
    for name, rows in rows_by_kind.items():
        console.print(_build_table(name, rows), "")


def _build_table(kind: str, rows: list[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for key in _COLUMNS[kind]:
        header = kind.upper() if key == "name" else key.removesuffix("_classes")
        is_numeric = type(rows[0][key]) is int
        table.add_column(header, justify="right" if is_numeric else "left", overflow="fold", no_wrap=key == "name")
    for row in rows:
        table.add_row(*(_format_cell(row[key]) for key in _COLUMNS[kind]))
    return table


def _format_cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else str(value or "")
