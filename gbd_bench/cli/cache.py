"""`gbd-bench cache`."""

from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal
from rich.table import Table

from gbd_bench.cli.options import Home, Json, console, print_json, print_result
from gbd_bench.features.cache.directory import clear_caches, get_cache_directory, list_caches, move_caches

_DISPLAYED_KEYS = ("probe", "cut", "blocks", "precision", "device")

command = typer.Typer()


@command.callback(invoke_without_command=True)
def _run_default_command(context: typer.Context, as_json: Json = False, home: Home = None) -> None:
    """List, clear or move the caches, or download weights in advance."""
    if context.invoked_subcommand is None:
        print_caches(as_json)


@command.command("list")
def print_caches(as_json: Json = False, home: Home = None) -> None:
    """Show each cache and its size."""
    entries = list_caches()
    if as_json:
        print_json({"folder": get_cache_directory(), "caches": [entry.to_json() for entry in entries]})
        return
    table = Table("Cache", "Size", "Contents", box=None)
    for entry in entries:
        details = [f"{key} {entry.metadata[key]}" for key in _DISPLAYED_KEYS if entry.metadata.get(key) is not None]
        table.add_row(entry.name, decimal(entry.byte_count), ", ".join(details))
    console.print(table, f"{decimal(sum(entry.byte_count for entry in entries))} in {get_cache_directory()}")


@command.command("clear")
def delete_caches(
    names: Annotated[list[str] | None, typer.Argument(help="Names or kinds. Default: all.")] = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Delete caches. They are rebuilt when next needed."""
    entries = clear_caches(names)
    byte_count = sum(entry.byte_count for entry in entries)
    summary = {"cleared": [entry.name for entry in entries], "bytes": byte_count}
    print_result(as_json, summary, f"Freed {decimal(byte_count)}.")


@command.command("move")
def relocate_caches(directory: Path, as_json: Json = False, home: Home = None) -> None:
    """Keep the caches in another directory, such as on a larger disk."""
    cache_directory = move_caches(directory)
    print_result(as_json, {"folder": cache_directory}, f"The caches are now in {cache_directory}.")


@command.command("fetch")
def fetch_backbone(
    backbone: Annotated[str | None, typer.Argument(help="As for --backbone. Default: the benchmark's.")] = None,
    output_path: Annotated[Path | None, typer.Option("--out", help="Also write a .safetensors file.")] = None,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Download a backbone's weights now, for runs without a network."""
    from gbd_bench.models.loading.loader import export_backbone, load_backbone
    from gbd_bench.runs.spec import BENCHMARK_BACKBONE

    name = backbone or BENCHMARK_BACKBONE
    digest = load_backbone(name).digest
    if output_path:
        export_backbone(name, output_path)
    print_result(as_json, {"backbone": name, "weights": digest, "file": output_path}, f"{name} is ready.")
