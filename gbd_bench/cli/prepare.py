"""`gbd-bench prepare`."""

import gc
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from gbd_bench.cli.label_options import LabelFlags
from gbd_bench.cli.options import Channels, Home, Json, console, print_json
from gbd_bench.core.errors import GbdError, format_error
from gbd_bench.core.logging import escape_control_characters, logger

type Summary = dict[str, Any]


def command(
    datasets: Annotated[
        list[str] | None, typer.Argument(help="Benchmark datasets (default: those of gbd-v1), or a name for your own.")
    ] = None,
    source: Annotated[
        str | None, typer.Option("--from", help="A directory, an archive, Parquet files or hf://datasets/OWNER/NAME.")
    ] = None,
    *,
    label_flags: LabelFlags,
    use_directory_labels: Annotated[
        bool, typer.Option("--folder-labels", help="Take the labels from class directories, not from a table.")
    ] = False,
    classes: Annotated[Path | None, typer.Option(help="A table of class, parent and normal.")] = None,
    skip_unreadable: Annotated[bool, typer.Option("--skip-unreadable", help="Leave out unreadable images.")] = False,
    channels: Channels = None,
    rescale: Annotated[bool, typer.Option("--rescale", help="Fit the intensity scales again.")] = False,
    doi: Annotated[str | None, typer.Option(help="The DOI of histoset. Default: search for it.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Only compare the pinned checksums with the hosts'.")] = False,
    home: Home = None,
    as_json: Json = False,
) -> None:
    """Download datasets, or take them from disk, check their images and write their manifests."""
    from gbd_bench.datasets.prepare import prepare_and_summarise, resolve_dataset_names
    from gbd_bench.datasets.registry import get_dataset, list_benchmark_names
    from gbd_bench.labels.options import DEFAULT_TABLE_OPTIONS, TableOptions

    gc.set_threshold(1_000_000)  # The rows of a manifest are many objects, and none of them is garbage.
    if check and source:
        raise GbdError("--check queries the hosts and reads no local files. Leave out --check or --from.")
    if not datasets:
        from gbd_bench.splits.suite import BENCHMARK_SUITE_NAME, find_suite

        datasets = find_suite(BENCHMARK_SUITE_NAME).datasets
    labels, columns = (
        label_flags.labels,
        (label_flags.path_column, label_flags.label_column, label_flags.patient_column),
    )
    options = TableOptions(*columns, label_flags.skip_missing, use_directory_labels)
    names = resolve_dataset_names(datasets, source, bool(labels or classes or options != DEFAULT_TABLE_OPTIONS), doi)
    if source and names[0] not in list_benchmark_names():
        source = _confirm_hub_source(source)

    def prepare_dataset(name: str) -> Summary:
        record = doi if doi and get_dataset(name).accepts_doi else None
        return prepare_and_summarise(name, source, labels, classes, record, skip_unreadable, channels, rescale, options)

    summaries = []
    for name in names:
        try:
            summary = _check_pins(name, doi) if check else prepare_dataset(name)
        except (GbdError, OSError) as error:  # One dataset's failure does not stop the others.
            if len(names) == 1:
                raise
            logger.error(f"{name}: {format_error(error)}")
            summary = {"dataset": name, "error": format_error(error)}
        summaries.append(summary)
        if not as_json and "error" not in summary:
            text = _format_check(summary) if check else _format_summary(summary)
            console.print(escape_control_characters(text), soft_wrap=True)
    if as_json:
        print_json(summaries[0] if len(names) == 1 else summaries)
    if failed_names := [summary["dataset"] for summary in summaries if "error" in summary]:
        raise GbdError(f"{', '.join(failed_names)} failed. The messages above give the cause and the next step.")
    if check and not all(summary["agrees"] for summary in summaries):
        raise typer.Exit(1)


def _confirm_hub_source(source: str) -> str:
    """Expand a bare `owner/name` to a Hub URL if the user confirms that at a terminal."""
    from gbd_bench.io.remote.huggingface import is_possible_hub_id

    question = f"There is no directory {source}. Send that name to the Hugging Face Hub?"
    if is_possible_hub_id(source) and sys.stdin and sys.stdin.isatty() and typer.confirm(question, err=True):
        return f"hf://datasets/{source}"
    return source


def _check_pins(name: str, doi: str | None) -> Summary:
    from gbd_bench.datasets.integrity import compare_pins

    files = compare_pins(name, doi)
    return {"dataset": name, "agrees": all(file.is_consistent for file in files), "files": list(map(asdict, files))}


def _format_summary(summary: Summary) -> str:
    suffix = f" {summary['without_label']:,} have no label." if summary["without_label"] else ""
    lines = [f"{summary['dataset']}: {summary['images']:,} images in {len(summary['classes'])} classes.{suffix}"]
    if summary["departures"]:
        lines.append("It differs from the pinned data, so its splits and results are marked as not frozen:")
        lines += [f"- {mismatch}" for mismatch in summary["departures"]]
    return "\n  ".join(lines)


def _format_check(summary: Summary) -> str:
    files = summary["files"]
    match_count = sum(file["state"] == "matches" for file in files)
    lines = [f"{summary['dataset']}: {match_count} of {len(files)} files match a pinned checksum."]
    if size_match_count := sum(file["state"] == "same size" for file in files):
        lines.append(f"{size_match_count:,} have the pinned size. Their host lists no checksums.")
    lines += [
        f"{file['file']}: {file['state']}. Pinned: {file['ours'] or 'none'}. Host: {file['theirs'] or 'none'}."
        for file in files
        if file["state"] not in ("matches", "same size")
    ]
    return "\n  ".join(lines)
