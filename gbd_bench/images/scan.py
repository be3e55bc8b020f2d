"""Find the images in a directory or an archive."""

from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path
from unicodedata import normalize

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.logging import logger
from gbd_bench.images.masks import find_masks
from gbd_bench.images.tiling.directories import find_slide_directories
from gbd_bench.io.archives import expand_archives, extract_archive
from gbd_bench.io.filesystem import walk_files
from gbd_bench.io.images.reader import get_unsupported_reason, is_image

type FileList = list[tuple[str, str]]  # Pairs of a name (a relative path with `/`) and an absolute path.
EXPORT_MARKER = "exported by gbd-bench"  # In the README.md of every export.
_UNREPORTED_SUFFIXES = {".csv", ".tsv", ".txt", ".md", ".json", ".jsonl", ".xlsx", ".ini"}


def find_images(source: Path, extraction_directory: Path | None) -> tuple[dict[str, str], dict[str, str]]:
    """Return the absolute path of each image by sorted NFC name, and the reason for each unsupported file.

    With an `extraction_directory`, `source` may be an archive, or a directory with archives and no images.
    """
    if not (source.is_dir() or (extraction_directory and source.is_file())):
        expected = "directory or archive" if extraction_directory else "directory"
        raise GbdError(f"There is no {expected} at {source}. Check the path.")
    cyclic_links: list[str] = []
    images, other_files = _partition_files(walk_files(source, cyclic_links) if source.is_dir() else ())
    if cyclic_links:
        logger.warning(f"Skipped links that lead back to themselves: {format_items(sorted(cyclic_links))}.")
    if extraction_directory and source.is_file():
        images, other_files = _partition_files(walk_files(extract_archive(source, extraction_directory)))
    elif extraction_directory and not images:
        images, other_files = _partition_files(expand_archives(sorted(walk_files(source)), extraction_directory)[0])

    names = [name for name, _ in other_files]
    suffixes = Counter(Path(name).suffix.lower() or "without extension" for name in names).most_common()
    ignored = format_items(f"{count:,} {suffix}" for suffix, count in suffixes if suffix not in _UNREPORTED_SUFFIXES)
    unsupported = {name: reason for name in names if _is_unicode(name) and (reason := get_unsupported_reason(name))}
    hint = "".join(f" {count:,} of them: {reason}." for reason, count in Counter(unsupported.values()).items())
    if not images:
        details = f", only other files ({ignored})" if ignored else ""
        hint = hint or " Check the path, or convert the images."
        raise GbdError(f"{source} holds no JPEG, PNG, TIFF, BMP, WebP or DICOM images{details}.{hint}")
    if ignored:
        logger.warning(f"Ignored files that are not images: {ignored}.{hint}")

    images = _exclude_derived_images(images, find_export_directories(other_files))
    if invalid_paths := [ascii(file) for _, file in images if not (file.isascii() or _is_unicode(file))]:
        raise GbdError(f"Some file names are not valid Unicode: {format_items(invalid_paths)}. Rename them.")
    files: dict[str, str] = {}
    for name, file in sorted((normalize("NFC", name), file) for name, file in images):
        if files.setdefault(name, file) != file:
            raise GbdError(f"Two images have the name {name!r}: {files[name]} and {file}. Rename one.")
    return files, unsupported


def _exclude_derived_images(images: FileList, exports: tuple[str, ...]) -> FileList:
    """Remove masks, and also exports and nested outputs of `tile` unless there are no other images."""
    if exports and (remaining := [(name, file) for name, file in images if not name.startswith(exports)]):
        images = remaining
        logger.warning(f"Left out what gbd-bench exported to {format_items(exports)}.")
    slides = tuple(sorted(f"{directory}/" for directory in find_slide_directories(images) if "/" in directory))
    if slides and (remaining := [(name, file) for name, file in images if not name.startswith(slides)]):
        images = remaining
        names = format_items(slides, 3)
        logger.warning(f"Left out the tiles that `tile` wrote to {names}. To use them, give their directory.")
    if masks := find_masks([name for name, _ in images]):
        images = [(name, file) for name, file in images if name not in masks]
        logger.warning(f"Left out {len(masks):,} masks that belong to other images: {format_items(sorted(masks), 3)}.")
    return images


def find_export_directories(files: FileList) -> tuple[str, ...]:
    """Return the subdirectories that `gbd-bench export` wrote, each with a trailing `/`."""
    directories = []
    for name, file in files:
        if name.endswith("/README.md") and Path(file).is_file():
            with Path(file).open("rb") as readme:
                if EXPORT_MARKER.encode() in readme.read(1000):
                    directories.append(name.removesuffix("README.md"))
    return tuple(sorted(directories))


def _partition_files(files: Iterable[tuple[str, str]]) -> tuple[FileList, FileList]:
    images: FileList = []
    other_files: FileList = []
    for name, file in files:
        (images if is_image(name, file) else other_files).append((name, file))
    return images, other_files


def _is_unicode(text: str) -> bool:
    return not any("\ud800" <= character <= "\udfff" for character in text)


def find_common_directory(names: Collection[str]) -> str:
    """Return the deepest directory that contains all `names`, with a trailing `/`, or "" if there is none."""
    first, last = min(names), max(names)
    directory = first[: first.rfind("/") + 1]
    while not last.startswith(directory):
        directory = directory[: directory.rfind("/", 0, -1) + 1]
    return directory
