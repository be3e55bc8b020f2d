"""`gbd-bench sweep`."""

from dataclasses import asdict
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich.filesize import decimal

from gbd_bench.cli.options import Home, Json, console, print_json
from gbd_bench.cli.run_options import Overwrite, RunFlags
from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.logging import logger


def command(
    output_directory: Annotated[Path, typer.Option("--out", help="The parent directory of the runs.")],
    splits: Annotated[list[str] | None, typer.Argument(help="Split files or names.")] = None,
    methods: Annotated[list[str] | None, typer.Option("--method", help="Repeat for more. NAME+scan adds SCAN.")] = None,
    seeds: Annotated[list[int] | None, typer.Option("--seed", help="Repeat for more.")] = None,
    with_scan: Annotated[bool, typer.Option("--scan", help="With SCAN. Add --no-scan to run both.")] = False,
    without_scan: Annotated[bool, typer.Option("--no-scan", help="Without SCAN or --layer.")] = False,
    grid: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=A,B", help="Values of a setting, a run option or a split parameter, as rho=0.25,0.5."
        ),
    ] = None,
    select: Annotated[str | None, typer.Option(help="`validation`: run only the best grid point.")] = None,
    preset: Annotated[str | None, typer.Option(help="`paper`: its 7 variants, 12 splits and 3 seeds.")] = None,
    suite: Annotated[str | None, typer.Option(help="A suite from `list`: its splits and its conditions.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, with time and disk.")] = False,
    executor: Annotated[Literal["local", "slurm"] | None, typer.Option(help="Spread the runs over jobs.")] = None,
    jobs: Annotated[int | None, typer.Option(min=1, help="Concurrent jobs. Default: one per local GPU.")] = None,
    slurm: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="As partition=gpu.")] = None,
    *,
    flags: RunFlags,
    overwrite: Overwrite = False,
    as_json: Json = False,
    home: Home = None,
) -> None:
    """Run splits x methods x seeds, sharing their work. Finished runs are skipped."""
    from gbd_bench.cli.config import parse_assignments, parse_value_list

    scan_axis = [False] if without_scan else []
    if with_scan or flags.scan_variant or flags.layer:
        scan_axis.append(True)
    axes = {"splits": splits, "methods": methods, "seeds": seeds, "scan": scan_axis}
    grid_values = parse_assignments(grid, "--grid", parse_value_list)
    options = flags.build_options(**axes, grid=grid_values, select=select, preset=preset, suite=suite)
    if dry_run:
        _print_plan(output_directory, options, as_json)
        return
    if slurm and executor != "slurm":
        raise GbdError("--slurm needs --executor slurm.")
    if executor or jobs:
        from gbd_bench.runs.sweeps.executors import Executor

        slurm_parameters = parse_assignments(slurm, "--slurm")
        options["execute"] = Executor(executor or "local", output_directory / "jobs", jobs, slurm_parameters)
    _run_sweep(output_directory, overwrite, options, as_json)


def _run_sweep(output_directory: Path, overwrite: bool, options: dict[str, Any], as_json: bool) -> None:
    from gbd_bench.leaderboard.rankings import load_tables
    from gbd_bench.leaderboard.terminal import build_terminal_tables
    from gbd_bench.runs.sweeps.sweep import sweep

    outcome = sweep(out=output_directory, overwrite=overwrite, **options)
    if as_json:
        runs = [{"folder": path, **result.model_dump(mode="json")} for path, result in outcome.results.items()]
        print_json({"runs": runs, "failures": {str(path): message for path, message in outcome.failures.items()}})
    elif outcome.results:
        console.print(build_terminal_tables(load_tables(list(outcome.results))))
    for message in dict.fromkeys(outcome.failures.values()):
        paths = [path for path in outcome.failures if outcome.failures[path] == message]
        logger.error(f"Failed: {format_items(paths, limit=1)}: {message}")
    if outcome.failures:
        raise typer.Exit(1 if outcome.results else 2)


def _print_plan(output_directory: Path, options: dict[str, Any], as_json: bool) -> None:
    from gbd_bench.runs.sweeps.forecast import forecast_runs
    from gbd_bench.runs.sweeps.sweep import plan_run_groups
    from gbd_bench.scoring.terminal import build_text_table

    runs = forecast_runs(plan_run_groups(out=output_directory, **options))
    total_seconds, total_bytes = sum(run.seconds for run in runs), sum(run.bytes for run in runs)
    if as_json:
        print_json({"runs": [asdict(run) for run in runs], "seconds": total_seconds, "bytes": total_bytes})
        return
    rows = []
    for run in runs:
        duration = "finished" if run.finished else str(timedelta(seconds=round(run.seconds)))
        rows.append([str(run.folder.relative_to(output_directory)), duration, decimal(run.bytes)])
    console.print(build_text_table(["Run", "Time", "Disk"], rows))
    console.print(
        f"{sum(not run.finished for run in runs)} runs to do: about {timedelta(seconds=round(total_seconds))} on this "
        f"device and {decimal(total_bytes)}, with empty caches. Shared work counts towards the first run that needs it."
    )
