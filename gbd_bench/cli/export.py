"""`gbd-bench export`."""

from pathlib import Path
from typing import Annotated

import typer

from gbd_bench.cli.options import DatasetOrSplit, Home, Json, print_result


def command(
    source: DatasetOrSplit,
    output_directory: Annotated[Path, typer.Option("--out", help="A new directory.")],
    format: Annotated[
        str | None, typer.Option(help="`hub` (the default for a dataset) or `csv` (for a split).")
    ] = None,
    with_truth: Annotated[bool, typer.Option("--with-truth", help="Include the hidden labels.")] = False,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Write a directory for the Hugging Face Hub, or images with path,label tables for other code."""
    from gbd_bench.splits.export import export

    summary = export(source, output_directory, format, with_truth)
    suffix = ", with the hidden labels masked" if summary["masked"] else ""
    print_result(as_json, summary, f"Exported {summary['images']:,} images to {output_directory}{suffix}.")
