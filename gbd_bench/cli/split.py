"""`gbd-bench split`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gbd_bench.cli.options import Home, Json, omit_none, print_result


def command(
    setting: Annotated[str, typer.Option(help="longtail, normal or taxonomy.")],
    datasets: Annotated[list[str] | None, typer.Argument(help="Default: the benchmark's four.")] = None,
    alpha: Annotated[float, typer.Option(help="longtail: the fraction of classes that are known.")] = 0.5,
    rho: Annotated[float, typer.Option(help="taxonomy: the fraction of siblings that are known.")] = 0.5,
    seed: Annotated[int, typer.Option(help="Seed of the draw. 0 is the frozen one.")] = 0,
    partition: Annotated[str, typer.Option(help="Known classes by `rule`, `authors` or `random` siblings.")] = "rule",
    labelled_fraction: Annotated[float, typer.Option(help="The fraction of a known class to label.")] = 0.5,
    test_fraction: Annotated[float, typer.Option(help="The fraction of each class to hold out of training.")] = 0.0,
    subsample: Annotated[float | None, typer.Option(help="Keep this fraction, for quick trials.")] = None,
    by_patient: Annotated[bool | None, typer.Option("--by-patient", help="Keep each patient in one subset.")] = None,
    validation: Annotated[bool, typer.Option("--validation", help="A tuning task from the labelled images.")] = False,
    output_directory: Annotated[Path, typer.Option("--out", help="For <dataset>/<setting>.json.")] = Path("splits"),
    force: Annotated[bool, typer.Option("--force", help="Replace a different split's file.")] = False,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Choose the known classes and the labelled images, and write the split file."""
    from gbd_bench.splits.make import make_split
    from gbd_bench.splits.split import write_split
    from gbd_bench.splits.suite import BENCHMARK_SUITE_NAME, find_suite, is_frozen

    options = omit_none(alpha=alpha, rho=rho, seed=seed, partition=partition, labelled_fraction=labelled_fraction)
    options["test_fraction"] = test_fraction
    options |= omit_none(subsample=subsample, by_patient=by_patient)  # A dataset may have its own defaults for these.
    names = datasets or find_suite(BENCHMARK_SUITE_NAME).datasets
    splits = [make_split(name, setting, validation, **options) for name in names]
    summaries = [
        {"path": str(write_split(split, output_directory, force)), "frozen": is_frozen(split), **split.build_summary()}
        for split in splits
    ]
    print_result(as_json, summaries, "\n".join(map(_format_summary, summaries)))


def _format_summary(summary: dict[str, Any]) -> str:
    lines = [
        summary["path"] + (" (the frozen split)" if summary["frozen"] else ""),
        f"{summary['known_classes']} known and {summary['novel_classes']} novel classes; "
        f"{summary['labelled']:,} labelled and {summary['unlabelled']:,} unlabelled images",
    ]
    if summary["test"]:
        lines.append(f"{summary['test']:,} test images are held out of training")
    if summary["unscored"]:
        lines.append(f"{summary['unscored']:,} more have no label: they take part in training and are not scored")
    if summary["left_out"]:
        description = "images left out: a labelled or test" if summary["test"] else "novel images left out: a labelled"
        lines.append(f"{summary['left_out']:,} {description} image has their patient or pixels")
    if summary["departures"]:
        lines.append("not the frozen split, as the prepared data differs from the pinned data")
    return "\n  ".join(lines)
