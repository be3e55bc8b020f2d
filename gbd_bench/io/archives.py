"""Extract zip, tar, 7z and rar archives, also nested, with protection from path traversal and decompression bombs."""

import copy
import errno
import hashlib
import json
import lzma
import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, NamedTuple

from rich.filesize import decimal

from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger
from gbd_bench.core.outputs import OutputDirectory
from gbd_bench.core.paths import require_disk_space
from gbd_bench.io.filesystem import compute_checksum, compute_tree_signature, is_ignored_name, walk_files

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".7z", ".rar")
MAX_NESTING_DEPTH = 5
MAX_MEMBER_COUNT = 5_000_000
MAX_EXPANSION_RATIO = 200  # Extracted size over archive size. It applies above MIN_EXTRACTION_LIMIT_BYTES.
MIN_EXTRACTION_LIMIT_BYTES = 1_000_000_000
_MAX_TAR_TRAILER_BYTES = 2**20
_SIGNATURE_FILE = ".seal"  # The tree signature of a derived directory at its creation.
_NESTED_ARCHIVES_FILE = ".inner.json"
_ZIP_DEFLATE64 = 9  # The compression method that Windows uses for large zips.

type _Members = Iterator[tuple[str, Iterable[bytes]]]  # The name and the content blocks of each regular file.


class NestedArchive(NamedTuple):
    """The name and checksums of an archive inside another, which is deleted after its extraction."""

    name: str
    checksums: list[str]


class _UnsupportedArchiveError(Exception):
    """libarchive cannot read an archive. The caller prefixes the message with the archive's display name."""


@dataclass
class _ExtractionLimits:
    """The remaining budget of `archive` and its nested archives, and a directory for temporary files on their disk."""

    archive: Path
    temporary_directory: Path
    remaining_bytes: int
    remaining_member_count: int = MAX_MEMBER_COUNT

    def consume_budget(self, byte_count: int = 0, member_count: int = 0) -> None:
        self.remaining_bytes -= byte_count
        self.remaining_member_count -= member_count
        if self.remaining_bytes < 0 or self.remaining_member_count < 0:
            raise GbdError(
                f"{self.archive} expands to more than {MAX_EXPANSION_RATIO} times its size or {MAX_MEMBER_COUNT:,} "
                "files. If you trust it, unpack it manually and pass the directory."
            )


def is_archive(name: str) -> bool:
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def strip_archive_suffix(name: str) -> str:
    return next((name[: -len(suffix)] for suffix in ARCHIVE_SUFFIXES if name.lower().endswith(suffix)), name)


def require_data_disk_space(directory: Path, byte_count: int, purpose: str = "Unpacking") -> None:
    """Call `require_disk_space` with the hint for a `directory` under the data directory."""
    require_disk_space(directory, byte_count, purpose, "Free some space, or choose another disk with --home.")


def ensure_derived_directory(sources: Sequence[Path], cache_directory: Path, populate: Callable[[Path], None]) -> Path:
    """Return the subdirectory of `cache_directory` for `sources`. Create it atomically if it is absent or modified.

    `populate` receives an empty directory, and may put temporary files in its parent. The caller locks the cache.
    """
    identity = ascii([(str(path.absolute()), path.stat().st_size, path.stat().st_mtime_ns) for path in sources])
    directory = cache_directory / hashlib.sha256(identity.encode()).hexdigest()[:16]
    signature_path = directory / _SIGNATURE_FILE
    if not (signature_path.is_file() and signature_path.read_bytes() == _compute_signature(directory)):
        with OutputDirectory(directory).create(replace=True) as staging_directory:
            populate(staging_directory)
            (staging_directory / _SIGNATURE_FILE).write_bytes(_compute_signature(staging_directory))
    return directory


def _compute_signature(directory: Path) -> bytes:
    return compute_tree_signature(directory, directory / _NESTED_ARCHIVES_FILE).encode()


def remove_unused_directories(cache_directory: Path, used_files: Iterable[str], source: Path) -> None:
    """Remove the derived directories that contain none of `used_files`, unless `source` is inside the cache."""
    if not cache_directory.is_dir() or source.resolve().is_relative_to(cache_directory.resolve()):
        return
    parents = [Path(parent).resolve() for parent in {file.rpartition(os.sep)[0] for file in used_files}]
    used_directories = {ancestor for parent in parents for ancestor in (parent, *parent.parents)}
    for directory in cache_directory.resolve().iterdir():
        if directory.is_dir() and directory not in used_directories:
            shutil.rmtree(directory)


def extract_archive(archive: Path, cache_directory: Path) -> Path:
    """Return a cached directory with the files of `archive`. A nested archive becomes a directory of the same name."""

    def populate(directory: Path) -> None:
        size = archive.stat().st_size
        logger.info(f"Unpacking {archive.name} ({decimal(size)}).")
        max_bytes = max(MIN_EXTRACTION_LIMIT_BYTES, MAX_EXPANSION_RATIO * size)
        limits = _ExtractionLimits(archive, directory.parent, max_bytes)
        nested_archives = _extract_members(archive, str(archive), directory, limits, depth=1)
        (directory / _NESTED_ARCHIVES_FILE).write_text(json.dumps(nested_archives))

    return ensure_derived_directory([archive], cache_directory, populate)


def expand_archives(
    files: Iterable[tuple[str, str]], cache_directory: Path
) -> tuple[list[tuple[str, str]], list[NestedArchive]]:
    """Return the (name, path) pairs `files` with each archive replaced by its members, and the nested archives."""
    expanded_files, nested_archives = [], []
    for name, file in files:
        if is_archive(name):
            directory = extract_archive(Path(file), cache_directory)
            prefix = strip_archive_suffix(name)
            expanded_files += [(f"{prefix}/{member}", path) for member, path in sorted(walk_files(directory))]
            records = json.loads((directory / _NESTED_ARCHIVES_FILE).read_bytes())
            nested_archives += [NestedArchive(*record) for record in records]
        else:
            expanded_files.append((name, file))
    return expanded_files, nested_archives


def _extract_members(
    archive: Path, label: str, directory: Path, limits: _ExtractionLimits, depth: int
) -> list[NestedArchive]:
    """Extract `archive` recursively into `directory`, and return its nested archives. Errors name it as `label`."""
    if depth > MAX_NESTING_DEPTH:
        raise GbdError(f"{label} is nested more than {MAX_NESTING_DEPTH} archives deep. Unpack it manually.")
    directory.mkdir(parents=True, exist_ok=True)
    nested_archives = []
    try:
        for name, blocks in _read_members(archive, limits):
            path = PureWindowsPath(name)  # Parses both separators, and drive letters.
            if path.root or path.drive or ".." in path.parts:
                raise GbdError(f"{label} contains {name!r}, which points outside its directory. It was not unpacked.")
            if not path.parts or any(map(is_ignored_name, path.parts)):
                continue
            target = directory.joinpath(*path.parts)
            if is_archive(name):
                nested_path = limits.temporary_directory / f"inner-{depth}"
                _write_blocks(blocks, nested_path)
                checksums = [compute_checksum(nested_path, algorithm) for algorithm in ("md5", "sha256")]
                nested_archives.append(NestedArchive(path.name, checksums))
                subdirectory = target.with_name(strip_archive_suffix(target.name))
                nested_archives += _extract_members(nested_path, f"{name} in {label}", subdirectory, limits, depth + 1)
                nested_path.unlink()
            else:
                _write_blocks(blocks, target)
    except _UnsupportedArchiveError as error:
        raise GbdError(f"{label} {error}. Unpack it with 7-Zip or unar, and pass the directory to --from.") from None
    except (FileExistsError, NotADirectoryError) as error:
        raise GbdError(f"{label} has two members named {Path(error.filename).name!r}. Repack it with one.") from None
    except RuntimeError:  # zipfile's error for passwords and unsupported compression methods.
        raise GbdError(
            f"{label} is encrypted or uses an unsupported compression. Unpack it manually and pass the directory."
        ) from None
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, ValueError, OSError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise  # A file system error, not a corrupt archive.
        reason = str(error).partition("\n")[0].rstrip(":")
        raise GbdError(
            f"{label} is not a complete zip, tar, 7z or rar archive ({reason}). Copy or download it again."
        ) from None
    return nested_archives


def _write_blocks(blocks: Iterable[bytes], target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("xb") as file:
        file.writelines(blocks)


def _read_blocks(stream: IO[bytes], block_size: int = 2**20) -> Iterator[bytes]:
    return iter(partial(stream.read, block_size), b"")


def _read_members(archive: Path, limits: _ExtractionLimits) -> _Members:
    """Select a reader by the file's signature. No reader yields more bytes than it has deducted from `limits`."""
    with archive.open("rb") as file:
        signature = file.read(4)
        if signature.startswith(b"PK") and zipfile.is_zipfile(file):
            return _read_zip_members(archive, limits)
    if signature in (b"Rar!", b"7z\xbc\xaf"):
        return _read_libarchive_members(archive, limits)
    return _read_tar_members(archive, limits)


def _read_zip_members(archive: Path, limits: _ExtractionLimits) -> _Members:
    try:  # macOS and Linux write UTF-8 names without setting the UTF-8 flag.
        zip_file = zipfile.ZipFile(archive, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        zip_file = zipfile.ZipFile(archive)
    with zip_file:
        files = (member for member in zip_file.infolist() if not member.filename.endswith(("/", "\\")))
        members = [member for member in files if not stat.S_ISLNK(member.external_attr >> 16)]
        byte_count = sum(member.file_size for member in members)
        limits.consume_budget(byte_count, len(members))
        require_data_disk_space(limits.temporary_directory, byte_count)
        for member in members:
            if member.compress_type == _ZIP_DEFLATE64:
                yield member.filename, _decompress_deflate64(zip_file, member)
            else:
                with zip_file.open(member) as stream:
                    yield member.filename, _read_blocks(stream)


def _decompress_deflate64(zip_file: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[bytes]:
    from inflate64 import Inflater

    raw_member = copy.copy(member)  # zipfile returns the compressed bytes of a member that is marked as stored.
    raw_member.compress_type, raw_member.file_size = zipfile.ZIP_STORED, member.compress_size
    del raw_member.CRC
    byte_count = crc = 0
    with zip_file.open(raw_member) as stream:
        for block in map(Inflater().inflate, _read_blocks(stream, 4096)):
            byte_count += len(block)
            crc = zlib.crc32(block, crc)
            if byte_count > member.file_size:
                break
            yield block
    if (byte_count, crc) != (member.file_size, member.CRC):
        raise zipfile.BadZipFile(f"bad CRC-32 for {member.filename!r}")


def _read_libarchive_members(archive: Path, limits: _ExtractionLimits) -> _Members:
    try:
        import libarchive
    except OSError, TypeError, AttributeError:  # The binding's errors when the shared library is missing.
        raise _UnsupportedArchiveError("needs the library libarchive, which is not installed") from None

    def read_blocks(member: libarchive.ArchiveEntry) -> Iterator[bytes]:
        try:
            for block in member.get_blocks(2**20):
                limits.consume_budget(byte_count=len(block))
                yield block
        except libarchive.ArchiveError as error:
            raise _UnsupportedArchiveError(f"cannot be unpacked here ({error.msg})") from None

    require_data_disk_space(limits.temporary_directory, archive.stat().st_size)
    try:
        with libarchive.file_reader(str(archive)) as members:
            for member in members:
                limits.consume_budget(member_count=1)
                if member.isreg:
                    yield os.fsdecode(member.pathname), read_blocks(member)
    except libarchive.ArchiveError as error:
        raise _UnsupportedArchiveError(f"cannot be unpacked here ({error.msg})") from None


def _read_tar_members(archive: Path, limits: _ExtractionLimits) -> _Members:
    require_data_disk_space(limits.temporary_directory, archive.stat().st_size)
    with tarfile.open(archive) as tar:
        files: dict[str, tarfile.TarInfo] = {}
        for member in tar:
            # tar stores a second copy of a file as a hard link. Symbolic links are never followed.
            original = files.get(member.linkname, member) if member.islnk() else member
            limits.consume_budget(original.size, member_count=1)
            if original.isfile() and (stream := tar.extractfile(original)):
                files[member.name] = original
                yield member.name, _read_blocks(stream)
        # tarfile accepts an archive truncated between two members, and stops before the compression's checksum.
        tar.fileobj.seek(tar.offset)
        if not tar.fileobj.read(_MAX_TAR_TRAILER_BYTES).startswith(bytes(tarfile.BLOCKSIZE)):
            raise EOFError("it is truncated")
