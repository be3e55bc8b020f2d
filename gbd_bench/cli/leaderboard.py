"""`gbd-bench leaderboard`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from gbd_bench.cli.options import BoardDirectory, Home, Json, console, print_result

command = typer.Typer(help="Verify, show, build and publish a leaderboard.", no_args_is_help=True)


@command.command("verify")
def verify_board(directory: BoardDirectory = Path("leaderboard"), home: Home = None, as_json: Json = False) -> None:
    """Re-score every submission from its predictions, offline."""
    from gbd_bench.leaderboard.board import verify

    entries = verify(directory)
    runs = [run for entry in entries for run in entry.runs]
    custom_count = sum(not run.frozen for run in runs)
    text = f"Every score matches its predictions (entries: {len(entries):,}, runs: {len(runs):,})."
    if custom_count:
        text += f"\nThis is a private leaderboard (runs on splits that are not frozen: {custom_count:,})."
    names = [entry.name for entry in entries]
    print_result(as_json, {"verified": True, "entries": names, "runs": len(runs), "not_frozen": custom_count}, text)


@command.command("show")
def print_rankings(
    runs: Annotated[list[Path] | None, typer.Argument(help="Run directories to show instead of the board.")] = None,
    directory: Annotated[
        Path | None, typer.Option("--dir", help="The leaderboard. Default: ./leaderboard, or else the reference board.")
    ] = None,
    format: Annotated[
        Literal["terminal", "markdown", "latex", "csv", "json"], typer.Option(help="The format.")
    ] = "terminal",
    layout: Annotated[
        Literal["ranked", "paper", "ablation", "classes"],
        typer.Option(
            help="paper: each host, then + SCAN, then the difference. ablation: a column for each varied setting. "
            "classes: the recall of each class."
        ),
    ] = "ranked",
    rows: Annotated[
        list[str] | None, typer.Option("--row", help="A row to show, by its name. Repeat it, in the order of the rows.")
    ] = None,
    metrics: Annotated[
        list[str] | None, typer.Option("--metric", help="A metric or cost to show, such as h_mean. Repeat it.")
    ] = None,
    caption: Annotated[str | None, typer.Option(help="The title of the tables, as plain text.")] = None,
    baseline: Annotated[
        str | None, typer.Option(help="Test each other row against this row, with Holm's correction.")
    ] = None,
    reference: Annotated[
        bool, typer.Option("--reference", help="Add the reference board's entries on the same splits.")
    ] = False,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Print the tables of a leaderboard or of a directory of runs."""
    from gbd_bench.leaderboard.show import format_tables

    text = format_tables(
        runs or (),
        folder=directory,
        format="json" if as_json else format,
        layout=layout,
        rows=rows or (),
        metrics=metrics or (),
        caption=caption,
        baseline=baseline,
        reference=reference,
        console=console if console.is_terminal else None,
    )
    sys.stdout.write(text)


@command.command("build")
def write_site(
    output_directory: Annotated[Path, typer.Option("--out", help="The directory to write the site to.")],
    directory: BoardDirectory = Path("leaderboard"),
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Verify, then write a static site that needs no server."""
    from gbd_bench.reports.site import build_site

    index_path = build_site(output_directory, directory)
    print_result(as_json, {"index": index_path}, f"Wrote the site. Open {index_path}.")


@command.command("publish")
def upload_site(
    repo: Annotated[str, typer.Argument(help="The Space: OWNER/NAME, or NAME in your account.")] = "gbd-leaderboard",
    directory: BoardDirectory = Path("leaderboard"),
    public: Annotated[bool, typer.Option("--public", help="Let anyone see it. The default is private.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the files and send nothing.")] = False,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Upload the site and a Parquet of the results to the Hugging Face Hub."""
    from gbd_bench.leaderboard.publish import publish_site
    from gbd_bench.reports.site import render_site

    outcome = publish_site(repo, render_site(directory), public=public, dry_run=dry_run)
    if dry_run:
        text = "\n".join([f"Would upload to the Space {outcome.space}:", *outcome.files])
    else:
        text = f"Published {len(outcome.files):,} files to the Space {outcome.space}."
    print_result(as_json, outcome._asdict(), text)
