"""Resumable, verified, concurrent file downloads."""

import threading
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal
from urllib3 import BaseHTTPResponse

from gbd_bench.core.logging import logger
from gbd_bench.core.progress import track_progress
from gbd_bench.io.filesystem import compute_checksum
from gbd_bench.io.remote.http_client import HostError, InvalidResponseError, apply_mirror, fetch_url, is_web_page

MAX_CONNECTION_COUNT = 4  # One connection to Zenodo has been measured at only 45 MB a minute.
REPORT_INTERVAL_SECONDS = 10.0  # Between messages about a download of unknown size.
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class RemoteFile:
    """A file on a host. `checksums` have the form `algorithm:hex`, and a match with any one of them is sufficient."""

    name: str
    url: str = ""
    size: int | None = None
    checksums: tuple[str, ...] = ()

    def matches_checksum(self, path: Path) -> bool:
        return path.is_file() and any(compute_checksum(path, expected) == expected for expected in self.checksums)


def download_files(files: Sequence[RemoteFile], directory: Path, description: str, size: int = 0) -> None:
    """Fetch each file to `directory / name`, which appears only once verified. The caller holds the lock.

    `size` is the total that the progress bar expects. With 0, the bytes received are counted instead.
    """
    stop_event = threading.Event()
    reporter = track_progress(description, size) if size else _report_byte_count(description)
    with reporter as advance, ThreadPoolExecutor(MAX_CONNECTION_COUNT) as pool:
        try:
            transfers = [_Transfer(remote, directory / remote.name, advance, stop_event) for remote in files]
            for future in as_completed([pool.submit(transfer.run) for transfer in transfers]):
                future.result()
        finally:
            stop_event.set()  # After a failure or Ctrl-C, other transfers end and keep their partial files.


@contextmanager
def _report_byte_count(description: str) -> Iterator[Callable[[float], None]]:
    """Log the number of bytes received, in place of `track_progress` when the total is unknown."""
    lock, byte_count, report_time = threading.Lock(), 0, time.monotonic()

    def advance(amount: float) -> None:
        nonlocal byte_count, report_time
        with lock:
            byte_count += int(amount)
            if time.monotonic() - report_time >= REPORT_INTERVAL_SECONDS:
                report_time = time.monotonic()
                logger.info(f"{description}: {decimal(byte_count)} so far")

    yield advance
    logger.info(f"{description}: {decimal(byte_count)} received.")


def _is_valid_zip(path: Path) -> bool:
    """Return whether each member matches its CRC."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except zipfile.BadZipFile, zlib.error, EOFError:
        return False
    except RuntimeError:  # An unsupported compression method is not a transfer error.
        return True


@dataclass
class _Transfer:
    """The download of one file to `target`, through a partial file that a later process can resume."""

    remote: RemoteFile
    target: Path
    advance: Callable[[float], None]
    stop_event: threading.Event
    reported_size: int = 0

    @property
    def partial_path(self) -> Path:
        return self.target.with_name(f"{self.target.name}.part")

    def run(self) -> None:
        self.target.parent.mkdir(parents=True, exist_ok=True)
        if self.stop_event.is_set():
            raise InterruptedError
        if self.target.exists() and self._is_valid(self.target):
            return self._report_progress(self.target.stat().st_size)
        # The first pass may have resumed a partial file with other content, so a mismatch is retried once.
        for _ in range(2):
            if fetch_url(self.remote.url, self._read_response, self.stop_event, self._get_offset):
                self.partial_path.replace(self.target)
                return None
            actual = [compute_checksum(self.partial_path, expected) for expected in self.remote.checksums[:1]]
            self.partial_path.unlink()
        detail = f"{actual[0]} where {self.remote.checksums[0]} is expected" if actual else "a damaged file"
        raise HostError(f"{apply_mirror(self.remote.url)} sent wrong bytes twice: {detail}.")

    def _get_offset(self) -> int:
        return self.partial_path.stat().st_size if self.partial_path.exists() else 0

    def _read_response(self, response: BaseHTTPResponse) -> bool:
        """Complete the partial file, and return whether it is valid."""
        if response.status == 416:  # The offset is at or past the end of the file.
            return self._is_valid(self.partial_path)
        offset = self._get_offset() if response.status == 206 else 0  # With 200, the host ignored Range.
        content_range = response.headers.get("Content-Range", "")
        if response.status == 206 and not content_range.startswith(f"bytes {offset}-"):
            self.partial_path.unlink(missing_ok=True)
            raise InvalidResponseError(f"sent Content-Range {content_range!r} for offset {offset}")
        self._write_body(response, offset)
        if self._is_valid(self.partial_path):
            return True
        if self._is_truncated(self.partial_path):
            raise InvalidResponseError(f"ended the file early, after {self._get_offset():,} bytes")
        return False

    def _write_body(self, response: BaseHTTPResponse, offset: int) -> None:
        chunk = response.read1(_CHUNK_BYTES)
        if is_web_page(chunk):  # Checked before the partial file is opened, so that it keeps its content.
            raise InvalidResponseError("sent a web page in place of the file")
        max_size = self.remote.size + _CHUNK_BYTES if self.remote.size else float("inf")
        with self.partial_path.open("ab" if offset else "wb", buffering=_CHUNK_BYTES) as file:
            while chunk and file.tell() <= max_size:
                file.write(chunk)
                file.flush()
                self._report_progress(file.tell())
                if self.stop_event.is_set():
                    raise InterruptedError
                chunk = response.read1(_CHUNK_BYTES)

    def _is_valid(self, path: Path) -> bool:
        if self.remote.checksums:
            return self.remote.matches_checksum(path)
        return not self._is_truncated(path) and (self.target.suffix != ".zip" or _is_valid_zip(path))

    def _is_truncated(self, path: Path) -> bool:
        if self.remote.size is not None:
            return path.stat().st_size < self.remote.size
        return self.target.suffix == ".zip" and not zipfile.is_zipfile(path)

    def _report_progress(self, size: int) -> None:
        self.advance(size - self.reported_size)
        self.reported_size = size
