"""Find departures: how a copy of a benchmark dataset differs from its pins, class sizes and frozen splits."""

import json
from collections import Counter
from pathlib import Path

import pandas as pd

from gbd_bench.core.errors import format_items
from gbd_bench.datasets.dataset import Dataset
from gbd_bench.datasets.manifest import compute_image_id
from gbd_bench.datasets.manifest_builder import ImageEntry
from gbd_bench.datasets.registry import FROZEN_SPLITS_DIRECTORY
from gbd_bench.io.archives import NestedArchive
from gbd_bench.io.filesystem import compute_checksum
from gbd_bench.io.remote.download import RemoteFile


def compare_downloads(dataset: Dataset, files: list[RemoteFile], directory: Path) -> list[str]:
    """Compare the `files` in `directory`, which match the host's checksums, with the pins."""
    names = {file.name for file in files}
    departures = []
    for name, expected in dataset.pinned_checksums.items():
        if name not in names:
            other_names = format_items(sorted(names - {pin.name for pin in dataset.pins})) or "nothing in its place"
            departures.append(f"The host does not list {name}. It has {other_names}.")
        elif (actual := compute_checksum(directory / name, expected)) != expected:
            departures.append(f"{name} has {actual}, as its host lists it, but we pinned {expected}.")
    return departures


def compare_archives(dataset: Dataset, paths: list[Path], nested_archives: list[NestedArchive]) -> list[str]:
    """Report each pinned archive whose name is among `paths` or `nested_archives`, but whose content is not."""
    departures = []
    for name, expected in dataset.pinned_checksums.items():
        if any(expected in archive.checksums for archive in nested_archives):
            continue
        checksums = [compute_checksum(path, expected) for path in paths if path.name == name]
        nested = (checksum for archive in nested_archives if archive.name == name for checksum in archive.checksums)
        checksums += [checksum for checksum in nested if checksum.startswith(expected.partition(":")[0])]
        if checksums and expected not in checksums:
            departures.append(f"{name} has {checksums[-1]}, but we pinned {expected}.")
    return departures


def compare_images(dataset: Dataset, entries: list[ImageEntry], unreadable: list[ImageEntry]) -> list[str]:
    """Compare the readable `entries` with the class sizes, and with the ids and classes of the frozen splits."""
    departures = _describe_entries(unreadable, "Left out {} images that cannot be read")
    counts = Counter(entry.label for entry in entries)
    for name, expected_count in sorted(dataset.class_sizes.items()):
        if counts[name] != expected_count:
            departures.append(f"{name} has {counts[name]:,} images where we expect {expected_count:,}.")
    if (labels := _read_frozen_labels(dataset)) and "subsample" not in dataset.split_options:
        unexpected = [
            entry
            for entry in entries
            if labels.get(compute_image_id(dataset.name, entry.key)) != entry.label
            and counts[entry.label] <= dataset.class_sizes[entry.label]  # A surplus is already reported.
        ]
        departures += _describe_entries(unexpected, "{} images are not in the frozen splits under their name and class")
    return departures


def compare_content(dataset: Dataset, entries: list[ImageEntry], images: pd.DataFrame) -> list[str]:
    """Report mass duplication, and sizes that differ from the published ones. `images` has a row for each entry."""
    departures = []
    if 2 * (distinct_count := images["pixels"].nunique()) < len(images):
        departures.append(f"Only {distinct_count:,} of the {len(images):,} images are distinct.")
    if dataset.sizes:
        expected = dict(zip(sorted(_read_frozen_labels(dataset)), dataset.sizes.read_text().splitlines(), strict=True))
        rows = zip(entries, *(images[name].tolist() for name in ("id", "width", "height", "bytes")), strict=True)
        mismatches = [entry for entry, id_, *size in rows if expected.get(id_) not in (None, " ".join(map(str, size)))]
        departures += _describe_entries(mismatches, "{} images differ in size from the authors' table")
    return departures


def _describe_entries(entries: list[ImageEntry], template: str) -> list[str]:
    """Return one departure for `entries`, or none. It omits local paths, since splits and results publish it."""
    names = sorted(f"{entry.label}/{Path(entry.file).name}" for entry in entries)
    return [f"{template.format(f'{len(names):,}')}: {format_items(names)}."] if names else []


def _read_frozen_labels(dataset: Dataset) -> dict[str, str]:
    path = FROZEN_SPLITS_DIRECTORY / dataset.name / "longtail.json"  # A dataset that is being added has none yet.
    classes = json.loads(path.read_bytes())["classes"] if path.exists() else []
    return {id_: record["name"] for record in classes for id_ in record["labelled"] + record["unlabelled"]}
