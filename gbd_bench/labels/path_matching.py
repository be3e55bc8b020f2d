"""Match the paths in a user's table to image names."""

import filecmp
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from unicodedata import normalize

from gbd_bench.core.logging import logger
from gbd_bench.images.metadata import hash_files
from gbd_bench.images.scan import find_common_directory
from gbd_bench.io.images.reader import IMAGE_SUFFIXES
from gbd_bench.io.tables.cells import normalise_path

SUBSET_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}
_ABSOLUTE_PATH = re.compile(r"/|~|[a-z]:", re.IGNORECASE)
_SERIAL_SUFFIX = re.compile(r"([\W_][a-z]|\d+)$")  # Distinguishes `site_a` from `site_b`, or `batch1` from `batch2`.


def create_aliases(content_hashes: Iterable[str]) -> list[str]:
    """Return a unique name, which reveals no file name, for each of `content_hashes`. They must be in path order."""
    copy_counts: Counter[str] = Counter()
    aliases = []
    for sha256 in content_hashes:
        copy_counts[sha256] += 1
        aliases.append(f"image-{sha256[:16]}" + (f"-{copy_counts[sha256]}" if copy_counts[sha256] > 1 else ""))
    return aliases


def compute_aliases(images: Mapping[str, str]) -> dict[str, str]:
    """Hash the `images` ({name: file}) and return the alias of each name."""
    names = sorted(images)
    return dict(zip(names, create_aliases(hash_files([images[name] for name in names])), strict=True))


def match_paths(
    texts: Sequence[str], images: Mapping[str, str], root: Path | None = None, renamed: bool = False
) -> list[list[str]]:
    """Return, for each text, the names of the `images` ({name: file}) that it may mean. A valid text matches one.

    A text may start below the images' directory, as a bare file name does, or above it, if it leads there. Without an
    exact match, it may also differ in case or lack its extension. `root` is the directory that the names are relative
    to, if the files are elsewhere, as with an archive. `renamed` allows their directory to have had any other name.
    """
    matches = [[text] if text in images else [] for text in texts]
    normalisers: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
        (str, str),
        (str.casefold, lambda name: name.strip().casefold()),  # The table reader strips its cells.
        (str.casefold, lambda name: strip_image_extension(name).casefold()),
    ]
    common_directory = find_common_directory(images)
    rows_by_prefix: dict[str, list[int]] = {}  # The texts that start above the common directory.
    for normalise_text, normalise_name in normalisers:
        if all(matches):
            break
        by_key: dict[str, list[str]] = {}
        by_suffix: dict[str, list[str]] = {}
        for name in images:
            by_key.setdefault(normalise_name(name.removeprefix(common_directory)), []).append(name)
            for suffix in _list_suffixes(normalise_name(name)):
                by_suffix.setdefault(suffix, []).append(name)
        for row, text in enumerate(texts):
            if not matches[row]:
                path = normalise_path(text)
                suffixes = _list_suffixes(normalise_text(path))
                matches[row] = by_key.get(suffixes[0]) or by_suffix.get(suffixes[0]) or []
                if not matches[row] and (depth := next((i for i, key in enumerate(suffixes) if key in by_key), 0)):
                    matches[row] = by_key[suffixes[depth]]
                    rows_by_prefix.setdefault("/".join(path.split("/")[:depth]) + "/", []).append(row)

    if rows_by_prefix:
        files_by_prefix = {
            prefix: [(name.removeprefix(common_directory), images[name]) for row in rows for name in matches[row]]
            for prefix, rows in rows_by_prefix.items()
        }
        valid_prefixes = _find_valid_prefixes(get_root(images, root) / common_directory, files_by_prefix, renamed)
        for prefix in rows_by_prefix.keys() - valid_prefixes:
            for row in rows_by_prefix[prefix]:
                matches[row] = []
    return matches


def get_root(images: Mapping[str, str], root: Path | None = None) -> Path:
    """Return the absolute directory that the names of the `images` are relative to."""
    name, file = next(iter(images.items()))
    return Path(os.path.normpath((root or Path(file).parents[name.count("/")]).absolute()))


def strip_image_extension(path: str) -> str:
    return path.rpartition(".")[0] if path.lower().endswith(IMAGE_SUFFIXES) else path


def _find_valid_prefixes(directory: Path, files_by_prefix: dict[str, list[tuple[str, str]]], renamed: bool) -> set[str]:
    """Return the path prefixes that mean `directory`, and not another directory with the same file names.

    `files_by_prefix` has the images that each prefix would label, as (path relative to `directory`, file).
    """
    expected = [normalize("NFC", part).casefold() for part in reversed(directory.parts)]
    confirmed = set()
    moved_depths = {}  # For each prefix that may predate a move, the number of its trailing components that match.
    for prefix, files in files_by_prefix.items():
        parts = [part for part in reversed(prefix.split("/")) if part not in ("", "..")]
        actual = [part.casefold() for part in parts]
        depth = next((i for i, part in enumerate(actual) if [part] != expected[i : i + 1]), len(actual))
        if depth == len(actual):
            confirmed.add(prefix)
            continue
        sibling = directory.joinpath(*[".."] * (depth + 1), *reversed(parts[: depth + 1]))
        if existing := next((path for path in (Path(prefix), sibling) if path.is_dir()), None):
            pairs = [(existing / name, file) for name, file in files if (existing / name).is_file()]
            if pairs and all(Path(file).is_file() and filecmp.cmp(other, file, shallow=False) for other, file in pairs):
                confirmed.add(prefix)  # A link, or the original of a copy.
            elif not pairs and depth:
                moved_depths[prefix] = depth
        elif _is_sibling_name(actual[depth], expected[depth] if depth < len(expected) else ""):
            continue
        elif depth or (renamed and _ABSOLUTE_PATH.match(prefix)):
            moved_depths[prefix] = depth
    # Assume that the table predates a move of the directory, if only one of its prefixes can mean that directory.
    best = [prefix for prefix, depth in moved_depths.items() if depth == max(moved_depths.values())]
    has_moved = len(best) == 1 and not confirmed and (moved_depths[best[0]] or len(files_by_prefix) == 1)
    if has_moved and not renamed:
        logger.warning(f"Took the paths that start with {best[0]} to mean {directory}, as if that directory had moved.")
    return set(best) if has_moved else confirmed


def _is_sibling_name(first: str, second: str) -> bool:
    return _SERIAL_SUFFIX.sub("", first) == _SERIAL_SUFFIX.sub("", second) or {first, second} <= SUBSET_NAMES


def _list_suffixes(path: str) -> list[str]:
    """Return `a/b/c`, `b/c` and `c` for `a/b/c`."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
