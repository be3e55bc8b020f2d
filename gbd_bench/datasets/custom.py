"""Prepare a custom dataset from class directories, archives, label tables or a Hugging Face dataset."""

from pathlib import Path

from gbd_bench.core.atomic import write_file
from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger
from gbd_bench.datasets.manifest import Manifest, load_manifest, lock_dataset
from gbd_bench.datasets.manifest_builder import ImageEntry, build_manifest
from gbd_bench.datasets.parquet import extract_parquet_images, find_image_shards, read_parquet_labels
from gbd_bench.images.image_set import ImageSet
from gbd_bench.images.rendering import Channels
from gbd_bench.images.scan import find_common_directory
from gbd_bench.images.tiling.directories import find_slide_directories
from gbd_bench.io.archives import remove_unused_directories, strip_archive_suffix
from gbd_bench.io.remote.huggingface import resolve_dataset_source
from gbd_bench.labels.merge import merge_tables
from gbd_bench.labels.options import DEFAULT_TABLE_OPTIONS, LabelSource, TableOptions, list_label_sources
from gbd_bench.labels.sources.classes import read_classes, resolve_classes
from gbd_bench.labels.sources.imagefolder import read_metadata_tables
from gbd_bench.labels.sources.tables import parse_tables, read_tables

_TABLE_NAMES_FILE = "labelled-by.txt"
_RELABELLING_HINT = (
    "so it was left unchanged. Pass --labels and --classes as before, or add --folder-labels to take the classes from "
    "the directories and drop any patients."
)


def prepare_custom_dataset(
    name: str,
    source: str | Path,
    labels: LabelSource | None = None,
    classes: str | Path | None = None,
    skip_unreadable: bool = False,
    channels: Channels | None = None,
    rescale: bool = False,
    options: TableOptions = DEFAULT_TABLE_OPTIONS,
) -> Manifest:
    """Inspect the images at `source`, which is only read, and save their manifest. See `prepare` for the parameters."""
    declared_classes = read_classes(classes) if classes else None
    label_sources = list_label_sources(labels)
    if label_sources and options.folder_labels:
        raise GbdError("--folder-labels takes the classes from the directories. Omit either it or --labels.")
    with lock_dataset(name) as directory:
        unpacked = directory / "unpacked"
        table_names_path = directory / _TABLE_NAMES_FILE
        local_path = resolve_dataset_source(source, directory / "hub")
        if table_names_path.exists() and not (label_sources or options.folder_labels):
            raise GbdError(f"{name} has its labels from {table_names_path.read_text('utf-8')}, {_RELABELLING_HINT}")
        shards = find_image_shards(local_path)
        images = ImageSet(extract_parquet_images(shards, unpacked)) if shards else ImageSet.scan(local_path, unpacked)
        if label_sources:
            root = local_path.with_name(strip_archive_suffix(local_path.name)) if local_path.is_file() else local_path
            tables = parse_tables(read_tables(label_sources, options), images.files, options, root)
        elif shards:
            tables = [read_parquet_labels(shards, images.files, options)]
        else:
            tables = [] if options.folder_labels else read_metadata_tables(images.files, options)

        label_table = merge_tables(tables, options).select_ground_truth(images.files)
        slides = set() if options.folder_labels else find_slide_directories(images.files.items())
        if slides and not options.patient_column:
            label_table = label_table.group_by_slide(slides)
        prefix = find_common_directory(images.files)
        if not shards:
            label_table = label_table.label_by_directory(prefix, slides, declared_classes or ())
        rows = zip(label_table.paths, label_table.labels.tolist(), label_table.patients.tolist(), strict=True)
        entries = [ImageEntry(path[len(prefix) :], images.files[path], label, patient) for path, label, patient in rows]
        if not (tables or options.folder_labels):
            _require_unchanged_labels(name, entries)

        infos = resolve_classes(label_table.class_names, declared_classes)
        manifest = build_manifest(name, entries, infos, None, skip_unreadable, channels, rescale, images.unsupported)
        if label_sources:
            write_file(table_names_path, ", ".join(table.name for table in tables))
        else:
            table_names_path.unlink(missing_ok=True)
        remove_unused_directories(unpacked, (entry.file for entry in entries), local_path)
    if not manifest.classes:
        logger.warning("No image has a class. To make splits, use a directory for each class or pass --labels.")
    return manifest


def _require_unchanged_labels(name: str, entries: list[ImageEntry]) -> None:
    """Raise if `entries` would change a label or a patient in the prepared dataset `name`."""
    try:
        rows = load_manifest(name).images[["key", "class", "patient"]].to_numpy().tolist()
    except GbdError:
        return
    previous = {key: (label, patient) for key, label, patient in rows}
    for entry in entries:
        label, patient = previous.get(entry.key, (entry.label, ""))
        if (loses_patient := patient not in ("", entry.patient)) or label != entry.label:
            change = "lose its patient" if loses_patient else f"change from the class {label!r} to {entry.label!r}"
            raise GbdError(f"In the prepared {name}, {entry.key} would {change}, {_RELABELLING_HINT}")
