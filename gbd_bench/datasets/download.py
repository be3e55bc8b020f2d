"""Prepare a benchmark dataset from its host, or from a local copy."""

import os
from pathlib import Path

import pandas as pd
from rich.filesize import decimal

from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger
from gbd_bench.datasets.benchmark_images import crop_images, identify_images, list_parquet_files, list_source_files
from gbd_bench.datasets.dataset import Dataset
from gbd_bench.datasets.departures import compare_archives, compare_content, compare_downloads, compare_images
from gbd_bench.datasets.integrity import extract_pinned_files, select_downloads
from gbd_bench.datasets.manifest import Manifest, load_manifest, lock_dataset
from gbd_bench.datasets.manifest_builder import ImageEntry, build_manifest
from gbd_bench.datasets.parquet import find_image_shards
from gbd_bench.datasets.registry import get_dataset
from gbd_bench.images.scan import FileList
from gbd_bench.io.archives import is_archive, remove_unused_directories, require_data_disk_space
from gbd_bench.io.remote.download import download_files
from gbd_bench.io.remote.hosts import Listing
from gbd_bench.io.remote.http_client import HostError
from gbd_bench.io.remote.huggingface import resolve_dataset_source

_DOWNLOADS = "downloads"
_UNPACKED_DOWNLOADS = "unpacked-downloads"
_MAX_LISTED_CHECKSUMS = 20


def prepare_benchmark(name: str, source: str | Path | None = None, doi: str | None = None) -> Manifest:
    """Download the dataset `name`, or read it from `source`. Data that differs from its pins gets `departures`."""
    dataset = get_dataset(name).with_doi(doi)
    with lock_dataset(name) as directory:
        if source is not None:
            return _prepare_local_copy(dataset, resolve_dataset_source(source, directory / "hub"), directory)
        extraction_directory = directory / _UNPACKED_DOWNLOADS
        previous = _load_verified_manifest(name)
        # A local copy with departures may be incomplete, so it does not replace the download.
        if previous and not doi and (not previous.departures or previous.root.is_relative_to(extraction_directory)):
            return previous
        files, departures = _download_dataset(dataset, directory)
        images, _ = crop_images(dataset, files, extraction_directory)
        entries, _ = identify_images(dataset, images, extraction_directory)
        manifest = _build_benchmark_manifest(dataset, entries, departures, is_verified=bool(dataset.pins))
        remove_unused_directories(extraction_directory, (entry.file for entry in entries), directory / _DOWNLOADS)
        return manifest


def _prepare_local_copy(dataset: Dataset, source: Path, directory: Path) -> Manifest:
    extraction_directory = directory / "unpacked"
    if shards := find_image_shards(source):
        files, departures = list_parquet_files(dataset, shards, extraction_directory)
    else:
        files, departures = list_source_files(dataset, source), []
    images, crop_departures = crop_images(dataset, files, extraction_directory)
    entries, nested = identify_images(dataset, images, extraction_directory)
    archives = [Path(file) for name, file in files if is_archive(name)]
    departures += crop_departures + compare_archives(dataset, archives, nested)
    names = {path.name for path in archives} | {archive.name for archive in nested}
    checksums = {checksum for archive in nested for checksum in archive.checksums}
    pins_present = [name in names or checksum in checksums for name, checksum in dataset.pinned_checksums.items()]
    is_extracted = all(entry.file.startswith(str(extraction_directory)) for entry in entries)
    is_verified = bool(pins_present) and all(pins_present) and is_extracted
    manifest = _build_benchmark_manifest(dataset, entries, departures, is_verified)
    remove_unused_directories(extraction_directory, (entry.file for entry in entries), source)
    return manifest


def _load_verified_manifest(name: str) -> Manifest | None:
    try:
        manifest = load_manifest(name)
        manifest.verify(manifest.images["id"].tolist())
    except GbdError:
        return None
    return manifest


def _download_dataset(dataset: Dataset, directory: Path) -> tuple[FileList, list[str]]:
    """Return the downloaded files, and how they depart from the pins."""
    downloads, listing = directory / _DOWNLOADS, Listing(dataset.host.page, list(dataset.pins))
    try:
        if dataset.archive is None:
            listing = select_downloads(dataset)
            _download_listing(dataset, listing, directory)
        elif missing_pins := [pin for pin in dataset.pins if not pin.matches_checksum(downloads / pin.name)]:
            _download_listing(dataset, Listing(listing.page, [dataset.archive]), directory)
            extract_pinned_files(dataset.archive, missing_pins, downloads)
    except HostError as error:
        action = "Fetch" if error.is_permanent else "Run the command again to resume. Or fetch"
        lines = [f"\n  {file.name}: {file.checksums[-1]}" for file in listing.files if file.checksums]
        checksums = f" Their checksums should be:{''.join(lines)}" if 0 < len(lines) <= _MAX_LISTED_CHECKSUMS else ""
        raise GbdError(
            f"{error}\n{action} the files from {error.page or listing.page} with a browser, and run "
            f"`gbd-bench prepare {dataset.name} --from PATH` on their directory.{checksums}"
        ) from None
    files = [(file.name, str(downloads / file.name)) for file in listing.files]
    return files, compare_downloads(dataset, listing.files, downloads)


def _download_listing(dataset: Dataset, listing: Listing, directory: Path) -> None:
    sizes = [file.size or 0 for file in listing.files]
    byte_count = sum(sizes) if all(sizes) else dataset.size or 0
    logger.info(
        f"{dataset.title}: {decimal(byte_count) if byte_count else 'size unknown'} from {listing.page}\n"
        f"  Licence: {listing.licence or dataset.licence}\n  Please cite: {dataset.citation}"
    )
    # Images hardly compress, so they take `byte_count` once as archives and once extracted.
    existing_bytes = _measure_directory(directory / _DOWNLOADS) + _measure_directory(directory / _UNPACKED_DOWNLOADS)
    require_data_disk_space(directory, 2 * byte_count - existing_bytes, f"Downloading and unpacking {dataset.title}")
    download_files(listing.files, directory / _DOWNLOADS, f"Downloading {dataset.title}", byte_count)


def _measure_directory(directory: Path) -> int:
    return sum(Path(parent, name).stat().st_size for parent, _, names in os.walk(directory) for name in names)


def _build_benchmark_manifest(
    dataset: Dataset, entries: list[ImageEntry], file_departures: list[str], is_verified: bool
) -> Manifest:
    """Build the manifest. Unless checksums have verified the images, also compare their content with what is known."""

    def find_departures(readable: list[ImageEntry], images: pd.DataFrame, unreadable: dict[str, str]) -> list[str]:
        unreadable_entries = [entry for entry in entries if entry.key in unreadable]
        departures = file_departures + compare_images(dataset, readable, unreadable_entries)
        return departures if is_verified else departures + compare_content(dataset, readable, images)

    return build_manifest(dataset.name, entries, dataset.classes, find_departures, skip_unreadable=True)
