"""Identify a benchmark dataset's images in archives, directories and Parquet files, at any depth."""

import filecmp
from collections import Counter
from functools import cache, partial
from pathlib import Path
from unicodedata import normalize

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.logging import logger
from gbd_bench.datasets.dataset import Dataset, ImageFile
from gbd_bench.datasets.manifest_builder import ImageEntry
from gbd_bench.datasets.parquet import extract_parquet_images, read_parquet_labels
from gbd_bench.datasets.registry import get_dataset, list_benchmark_names
from gbd_bench.images.scan import FileList
from gbd_bench.io.archives import NestedArchive, ensure_derived_directory, expand_archives, is_archive
from gbd_bench.io.filesystem import compute_checksum, walk_files
from gbd_bench.io.images.reader import IMAGE_SUFFIXES
from gbd_bench.labels.merge import merge_tables
from gbd_bench.labels.options import NO_COLUMN, TableOptions


def list_source_files(dataset: Dataset, source: Path) -> FileList:
    """List the files under `source`, without the archives that evidently belong to something other than `dataset`."""
    if source.is_file():
        return [(source.name, str(source))]
    files = sorted((f"{source.name}/{name}", file) for name, file in walk_files(source))
    archives = {Path(name).name for name, _ in files if is_archive(name)}
    pinned_archives = {pin.name for pin in dataset.pins if is_archive(pin.name)}
    if pinned_archives and pinned_archives <= archives:
        unrelated = archives - pinned_archives
    else:
        other_datasets = [get_dataset(name) for name in list_benchmark_names() if name != dataset.name]
        unrelated = {pin.name for other in other_datasets for pin in other.pins} & archives
        unrelated |= {name for name in archives for other in other_datasets if name.lower().startswith(other.name)}
    return [(name, file) for name, file in files if Path(name).name not in unrelated]


def list_parquet_files(dataset: Dataset, shards: list[Path], extraction_directory: Path) -> tuple[FileList, list[str]]:
    """Return the images of a Hugging Face copy as `<class>/<name>`, and a departure if their names were lost."""
    files, renamed_count = [], 0
    images = extract_parquet_images(shards, extraction_directory)
    options = TableOptions(patient_column=NO_COLUMN)
    labels = merge_tables([read_parquet_labels(shards, images, options)], options).labels.to_dict()
    for key, file in images.items():
        name, label = key.rpartition("/")[2], labels[key]
        has_name = name.lower().endswith(IMAGE_SUFFIXES)
        if not has_name or name.startswith(f"{dataset.name}-"):
            renamed_count += 1
        files.append((f"{label}/{name}" if has_name else f"{label}/{key.replace('/', '-')}.png", file))
    departure = f"{renamed_count:,} images have lost their original file names, from which their ids come."
    return files, [departure] if renamed_count else []


def crop_images(dataset: Dataset, files: FileList, extraction_directory: Path) -> tuple[FileList, list[str]]:
    """Apply `dataset.cut`, if there is one. Return the resulting files, and how `files` depart from the pins."""
    if (crop := dataset.cut) is None:
        return files, []
    pins = dataset.pinned_checksums

    def select_pinned(candidates: FileList) -> dict[str, Path]:
        paths_by_suffix = {"/".join(name.split("/")[-2:]): Path(file) for name, file in candidates}
        return {name: paths_by_suffix[name] for name in pins if name in paths_by_suffix}

    if not (paths := select_pinned(files) or select_pinned(expand_archives(files, extraction_directory)[0])):
        raise GbdError(
            f"Found none of the files of {dataset.title}, such as {format_items(pins, 2)}. Give --from a copy of "
            f"{dataset.host.page}, as a directory or an archive."
        )
    changed = [name for name, pin in pins.items() if name not in paths or compute_checksum(paths[name], pin) != pin]
    departure = f"{len(changed):,} files are missing or differ from our pins: {format_items(changed)}."
    try:
        directory = ensure_derived_directory([*paths.values()], extraction_directory, partial(crop, paths))
    except (ValueError, OSError) as error:
        if not changed:
            raise
        raise GbdError(f"{departure} The images cannot be cropped from them ({error}). Download them again.") from None
    return sorted(walk_files(directory)), [departure] if changed else []


def identify_images(
    dataset: Dataset, files: FileList, extraction_directory: Path
) -> tuple[list[ImageEntry], list[NestedArchive]]:
    """Return the images of `dataset` among `files`, and the nested archives. Extract only if images are missing."""
    nested_archives: list[NestedArchive] = []
    entries, unmatched_counts = _apply_layout(dataset, files)
    if len(entries) < sum(dataset.class_sizes.values()) and any(is_archive(name) for name, _ in files):
        files, nested_archives = expand_archives(files, extraction_directory)
        entries, unmatched_counts = _apply_layout(dataset, files)
    unmatched = format_items(f"{count:,} in {directory!r}" for directory, count in unmatched_counts.most_common())
    if not entries:
        contents = f"images {unmatched}" if unmatched else format_items(repr(name) for name, _ in files) or "no files"
        raise GbdError(
            f"Found no images of {dataset.title}, only {contents}. Its images are in class directories such as "
            f"{format_items(dataset.class_sizes, 3)}. Give --from the archives from {dataset.host.page}, "
            "or a directory that they were unpacked into. Other data needs a different dataset name."
        )
    if unmatched:
        logger.warning(f"Ignored images outside the classes of {dataset.title}: {unmatched}.")
    return entries, nested_archives


def _apply_layout(dataset: Dataset, files: FileList) -> tuple[list[ImageEntry], Counter[str]]:
    """Return the images that belong to a class, and the number of other images in each directory."""
    match_class = cache(dataset.match_class)
    images, other_files, directories = [], [], {}
    first_files: dict[tuple[str, str], str] = {}
    for path, file in files:
        directory, _, name = normalize("NFC", path).rpartition("/")
        if not name.lower().endswith(IMAGE_SUFFIXES):
            other_files.append(file)
            continue
        directories[file] = directory
        label = match_class(directory)
        first_file = first_files.setdefault((label, name), file)  # An archive may be next to its extracted copy.
        if first_file == file or not filecmp.cmp(first_file, file, shallow=False):
            images.append(ImageFile(name, file, label))
    entries = list(dataset.layout(images, other_files))
    unmatched_counts = Counter(directories[entry.file] for entry in entries if entry.label not in dataset.class_sizes)
    return [entry for entry in entries if entry.label in dataset.class_sizes], unmatched_counts
