"""Match a benchmark dataset's pinned files against its host's listing or archive."""

import shutil
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gbd_bench.core.errors import format_error, format_items
from gbd_bench.core.logging import logger
from gbd_bench.datasets.dataset import Dataset
from gbd_bench.datasets.registry import get_dataset
from gbd_bench.io.archives import ARCHIVE_SUFFIXES
from gbd_bench.io.remote.download import RemoteFile
from gbd_bench.io.remote.hosts import Listing
from gbd_bench.io.remote.http_client import HostError, apply_mirror


@dataclass(frozen=True)
class PinComparison:
    """One file's pin, compared with the host's listing. The field names are the keys of `prepare --check --json`."""

    file: str
    state: Literal["matches", "same size", "differs", "missing", "not pinned"]
    ours: str  # The pinned checksum and size.
    theirs: str  # The listed checksum and size.

    @property
    def is_consistent(self) -> bool:
        return self.state in ("matches", "same size", "not pinned")


def compare_pins(name: str, doi: str | None = None) -> list[PinComparison]:
    """Compare a benchmark dataset's pins with its host's listing, without downloading images."""
    dataset = get_dataset(name).with_doi(doi)
    pins = {pin.name: pin for pin in dataset.pins}
    listed = {file.name: file for file in _filter_listing(dataset, dataset.host.fetch_listing())}
    return [_compare_pin(file_name, pins.get(file_name), listed.get(file_name)) for file_name in pins | listed]


def _compare_pin(name: str, pin: RemoteFile | None, listed: RemoteFile | None) -> PinComparison:
    expected, actual = _describe_file(pin), _describe_file(listed)
    if listed is None:
        return PinComparison(name, "missing", expected, actual)
    if pin is None or not pin.checksums:
        return PinComparison(name, "not pinned", expected, actual)
    if not listed.checksums and pin.size is not None:
        return PinComparison(name, "same size" if pin.size == (listed.size or 0) else "differs", expected, actual)
    is_match = pin.checksums[0] in listed.checksums and pin.size in (None, listed.size)
    return PinComparison(name, "matches" if is_match else "differs", expected, actual)


def _describe_file(file: RemoteFile | None) -> str:
    return ", ".join([*file.checksums[:1], *([f"{file.size:,} bytes"] if file.size else [])]) if file else ""


def _filter_listing(dataset: Dataset, listing: Listing) -> list[RemoteFile]:
    """Return the pinned files and, if any of them is missing, the archives and tables that may have replaced it."""
    pinned_names = {pin.name for pin in dataset.pins}
    is_complete = pinned_names and pinned_names <= {file.name for file in listing.files}
    suffixes = () if is_complete else (*ARCHIVE_SUFFIXES, ".csv")
    return [file for file in listing.files if file.name in pinned_names or file.name.lower().endswith(suffixes)]


def select_downloads(dataset: Dataset) -> Listing:
    """Return the files to download, with their listed and pinned checksums. Pinned URLs replace a failed listing."""
    try:
        listing = dataset.host.fetch_listing()
    except HostError as error:
        if not (dataset.pins and all(pin.url for pin in dataset.pins)):
            raise
        logger.warning(f"{format_error(error)} Continuing with the pinned URLs.")
        return Listing(dataset.host.page, list(dataset.pins))
    pinned_checksums = {pin.name: pin.checksums for pin in dataset.pins}
    files = [
        replace(file, checksums=tuple(dict.fromkeys(file.checksums + pinned_checksums.get(file.name, ()))))
        for file in _filter_listing(dataset, listing)
    ]
    if not files:
        raise HostError(f"{dataset.host.api} lists none of the dataset's files.")
    return replace(listing, files=files)


def extract_pinned_files(archive: RemoteFile, pins: list[RemoteFile], directory: Path) -> None:
    """Replace the zip `directory / archive.name` with its members that match `pins`. Then raise if any did not."""
    failures: dict[str, list[str]] = {"missing": [], "changed": []}
    with zipfile.ZipFile(directory / archive.name) as zip_file:
        members = {member.filename.partition("/")[2]: member for member in zip_file.infolist()}
        for pin in pins:
            if pin.name not in members:
                failures["missing"].append(pin.name)
            elif not _extract_member(zip_file, members[pin.name], pin, directory / pin.name):
                failures["changed"].append(pin.name)
    (directory / archive.name).unlink()
    details = ", ".join(f"{len(names):,} {state} ({format_items(names)})" for state, names in failures.items() if names)
    if details:
        raise HostError(f"{apply_mirror(archive.url)} does not match the pinned files: {details}.", is_permanent=True)


def _extract_member(zip_file: zipfile.ZipFile, member: zipfile.ZipInfo, pin: RemoteFile, target: Path) -> bool:
    """Write `member` to `target` if it matches `pin`, and return whether it does."""
    if pin.size not in (None, member.file_size):
        return False
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f"{target.name}.part")
    with zip_file.open(member) as source, temporary_path.open("wb") as destination:
        shutil.copyfileobj(source, destination)
    if not pin.matches_checksum(temporary_path):
        temporary_path.unlink()
        return False
    temporary_path.replace(target)
    return True
