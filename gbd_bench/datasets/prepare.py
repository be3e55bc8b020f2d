"""Define `prepare`, which dispatches a name to a benchmark dataset or a custom one."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gbd_bench.core.errors import GbdError, make_unknown_name_error
from gbd_bench.core.logging import logger
from gbd_bench.datasets.prepare_cache import PrepareCache
from gbd_bench.datasets.registry import get_dataset, list_benchmark_names
from gbd_bench.io.filesystem import walk_files
from gbd_bench.labels.options import DEFAULT_TABLE_OPTIONS, LabelSource, TableOptions, list_label_sources

if TYPE_CHECKING:  # Importing pandas takes longer than a whole cached call, so it is imported lazily.
    from gbd_bench.datasets.manifest import Manifest
    from gbd_bench.images.rendering import Channels


def prepare(
    name: str,
    source: str | Path | None = None,
    *,
    labels: LabelSource | None = None,
    classes: str | Path | None = None,
    doi: str | None = None,
    skip_unreadable: bool = False,
    channels: Channels | None = None,
    rescale: bool = False,
    path_column: str | None = None,
    label_column: str | None = None,
    patient_column: str | None = None,
    skip_missing: bool = False,
    folder_labels: bool = False,
) -> Manifest:
    """Check a dataset's images and save its manifest.

    Args:
        name: A benchmark dataset, or a new name for a custom dataset.
        source: A directory, an archive, Parquet files or `hf://datasets/owner/name`. Without it, download.
        labels: A custom dataset's `path`, `label` and optionally `patient`: a file, a DataFrame, or a list of them.
        classes: A custom dataset's table of `class`, `parent` and `normal`.
        doi: For `histoset`, the record to download instead of searching for one.
        skip_unreadable: Whether to leave out a custom dataset's unreadable images instead of raising.
        channels: The channels to render of multi-channel TIFFs, by number from 1 or by name. Default: as previously.
        rescale: Whether to refit the intensity scales instead of keeping those of the previous call.
        path_column, label_column, patient_column, skip_missing, folder_labels: See `TableOptions`.
    """
    from gbd_bench.datasets.manifest import load_manifest

    options = TableOptions(path_column, label_column, patient_column, skip_missing, folder_labels)
    has_tables = bool(list_label_sources(labels) or classes or options != DEFAULT_TABLE_OPTIONS)
    [name] = resolve_dataset_names([name], source, has_tables, doi)
    prepare_and_summarise(name, source, labels, classes, doi, skip_unreadable, channels, rescale, options)
    return load_manifest(name)


def prepare_and_summarise(
    name: str,
    source: str | Path | None,
    labels: LabelSource | None,
    classes: str | Path | None,
    doi: str | None,
    skip_unreadable: bool,
    channels: Channels | None = None,
    rescale: bool = False,
    options: TableOptions = DEFAULT_TABLE_OPTIONS,
) -> dict[str, Any]:
    """Run `prepare` for a `name` from `resolve_dataset_names`, and return `Manifest.summary`, cached if possible."""
    if (channels or rescale) and name in list_benchmark_names():
        raise GbdError("--channels and --rescale are for your own images. Leave them out here.")
    # A host may have changed, and an image that was unreadable may be readable now.
    is_cacheable = not (doi or skip_unreadable) and (source is None or Path(source).expanduser().exists())
    tables = list_label_sources(labels)
    paths = [table for table in tables if isinstance(table, str | Path)]
    has_dataframes = len(paths) < len(tables)
    cache = PrepareCache(name, [source, classes, *paths], options) if is_cacheable and not has_dataframes else None
    if cache and channels is None and not rescale and (summary := cache.load()):
        logger.info(f"Nothing has changed since {name} was prepared.")
        return summary

    from gbd_bench.io.parallel import prestart_workers

    with prestart_workers(walk_files(Path(source)) if source and Path(source).is_dir() else ()):
        from gbd_bench.datasets.manifest import lock_dataset  # The workers start during this slow import.

    with lock_dataset(name) as directory:
        if source and name not in list_benchmark_names():
            from gbd_bench.datasets.custom import prepare_custom_dataset

            manifest = prepare_custom_dataset(
                name, source, labels, classes, skip_unreadable, channels, rescale, options
            )
        else:
            from gbd_bench.datasets.download import prepare_benchmark

            manifest = prepare_benchmark(name, source, doi)
        summary = manifest.build_summary()
        if cache and not manifest.departures and (source or manifest.root.is_relative_to(directory)):
            cache.save(summary)
    return summary


def resolve_dataset_names(
    names: Sequence[str], source: str | Path | None, has_tables: bool, doi: str | None
) -> list[str]:
    """Return `names` without duplicates, with benchmark names in lower case. Raise for options that do not apply."""
    if source == "":  # As from an unset shell variable, which must not start a download.
        raise GbdError("The path after --from is empty. Give a directory or an archive.")
    benchmark_names = list_benchmark_names()
    names = list(dict.fromkeys(name.lower() if name.lower() in benchmark_names else name for name in names))
    custom_names = [name for name in names if name not in benchmark_names]
    if custom_names and not source:
        error = make_unknown_name_error("dataset", custom_names[0], benchmark_names)
        raise GbdError(f"{error} For your own images, add --from PATH.")
    if custom_names and len(names) > 1:
        raise GbdError(f"{custom_names[0]!r} would be a custom dataset. Prepare it alone, under one name.")
    if has_tables and not custom_names:
        raise GbdError(
            "A benchmark dataset has its own labels and classes. To use --labels or --classes, give a new "
            "name: `gbd-bench prepare NAME --from PATH`."
        )
    if doi and (source or not any(get_dataset(name).accepts_doi for name in names)):
        raise GbdError("--doi says where to download histoset from. Leave it out here.")
    if doi:
        from gbd_bench.io.remote.hosts import Mendeley

        Mendeley.from_doi(doi)  # Reject a malformed DOI before any download starts.
    return names
