"""`gbd-bench submit`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from gbd_bench.cli.options import BoardDirectory, Home, Json, PredictionsSplit, omit_none, print_result


def _make_option(help: str) -> Any:
    return typer.Option(help=help, rich_help_panel="About the entry")


@dataclass(kw_only=True)
class DescriptionFlags:
    """The flags that set fields of the entry's `Description`."""

    method: Annotated[str | None, _make_option("The name that tables show.")] = None
    layer: Annotated[str | None, _make_option("What was added to the method, such as scan.")] = None
    backbone: Annotated[str | None, _make_option("The backbone's timm name, or none if no image is read.")] = None
    image_size: Annotated[int | None, _make_option("The encoder's input size in pixels, if not 224.")] = None
    views: Annotated[int | None, _make_option("Views per image, if a view bank was used.")] = None
    extra_supervision: Annotated[bool | None, _make_option("Whether it saw more than the labelled images.")] = None
    clusters_from: Annotated[str | None, _make_option("The class count: split (given), user or estimate.")] = None
    selection: Annotated[str | None, _make_option("Settings were chosen on: none, validation or test.")] = None
    paper: Annotated[str | None, _make_option("A link to the paper.")] = None
    code: Annotated[str | None, _make_option("A link to the code.")] = None
    notes: Annotated[str | None, _make_option("One line for the entry's page.")] = None


def command(
    paths: Annotated[list[Path], typer.Argument(help="Directories of runs or sweeps, or predictions files.")],
    name: Annotated[str, typer.Option(help="The entry's name. Several methods become NAME-METHOD each.")],
    board_directory: BoardDirectory = Path("leaderboard"),
    split: PredictionsSplit = None,
    seed: Annotated[list[int] | None, typer.Option(help="One per file, in order. Default: 0, 1... per split.")] = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace an entry of the same name.")] = False,
    *,
    description: DescriptionFlags,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Write a leaderboard entry that anyone can re-score."""
    from gbd_bench.leaderboard.submission import read_submission
    from gbd_bench.leaderboard.submit import submit

    options = omit_none(split=split, seeds=seed, replace=replace, **asdict(description))
    records, lines = [], []
    for directory in submit(paths, name, board_directory, **options):
        entry = read_submission(directory)
        records.append({"name": directory.name, "folder": directory, **entry.model_dump()})
        split_count = len({run.split for run in entry.runs})
        counts = f"runs: {len(entry.runs)}, splits: {split_count}"
        if collapsed_count := sum(bool(run.collapse) for run in entry.runs):
            counts += f", collapsed runs: {collapsed_count}"
        lines.append(f"Wrote {directory} ({entry.label}; {counts}).")
    lines.append(f"See the tables with `gbd-bench leaderboard show --dir {board_directory}`.")
    print_result(as_json, records, "\n".join(lines))
