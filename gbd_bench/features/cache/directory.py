"""Locate, list, clear and move the caches."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from gbd_bench.core.atomic import write_file
from gbd_bench.core.errors import GbdError, make_unknown_name_error
from gbd_bench.core.locks import acquire_lock
from gbd_bench.core.paths import get_data_directory, require_disk_space

METADATA_FILE = "about.json"
LOCK_FILE = "lock"
_LOCATION_FILE = "cache-location.txt"
_CACHE_NAME = re.compile(r"(images|features|tokens)-[0-9a-f]{16}")


@dataclass(frozen=True)
class CacheEntry:
    """One cache. `metadata` holds everything that its values depend on, besides the images."""

    name: str
    path: Path
    byte_count: int
    metadata: dict[str, object]

    def to_json(self) -> dict[str, object]:
        """Return the entry with the keys of `gbd-bench cache --json`."""
        return {"name": self.name, "path": self.path, "size": self.byte_count, "about": self.metadata}


def get_cache_directory() -> Path:
    """Return the directory that holds the caches: `cache` in the data directory, unless they were moved."""
    return _read_roots()[0]


def list_caches() -> list[CacheEntry]:
    """List the caches by name, with those that are corrupt or left by an interrupted move, which can be cleared."""
    return [
        CacheEntry(path.name, path, sum(file.stat().st_size for file in path.iterdir()), _read_metadata(path))
        for root in dict.fromkeys(root.resolve() for root in _read_roots())
        for path in sorted(root.glob("*"))
        if _CACHE_NAME.fullmatch(path.name) and path.is_dir()
    ]


def clear_caches(names: list[str] | None = None) -> list[CacheEntry]:
    """Delete and return the caches whose name or kind is in `names`, or else all. They are rebuilt on demand."""
    entries = list_caches()
    selectors = {entry.name: {entry.name, entry.name.partition("-")[0]} for entry in entries}
    valid_names = set().union(*selectors.values())
    for name in names or []:
        if name not in valid_names:
            raise make_unknown_name_error("cache", name, valid_names)
    selected = [entry for entry in entries if not names or selectors[entry.name] & set(names)]
    for entry in selected:
        _require_unlocked(entry)
        shutil.rmtree(entry.path)
    return selected


def move_caches(directory: Path) -> Path:
    """Move the caches under `directory`, and return their new root. Nothing is deleted until all are copied."""
    target = directory.expanduser().resolve() / "gbd-bench-cache"
    roots = [root.resolve() for root in _read_roots()]
    if target != roots[0] and target.is_relative_to(roots[0]):
        raise GbdError(f"{directory} is inside the cache directory. Choose another one.")
    old_entries = [entry for entry in list_caches() if entry.path.parent != target]
    live_entries = [entry for entry in old_entries if entry.path.parent == roots[0]]
    byte_count = sum(entry.byte_count for entry in live_entries)
    require_disk_space(target, byte_count, "The cache", "Run `gbd-bench cache clear` first.")
    _write_roots(*roots, target)  # At every step, the location file lists each directory that may hold images.
    for entry in live_entries:
        _require_unlocked(entry)
        shutil.copytree(entry.path, target / entry.name, dirs_exist_ok=True)
    _write_roots(target, *roots)
    for entry in old_entries:
        shutil.rmtree(entry.path)
    _write_roots(target)
    return target


def _read_roots() -> list[Path]:
    """Return the current cache directory, followed by those in which an interrupted move may have left caches."""
    location_file = get_data_directory() / _LOCATION_FILE
    lines = location_file.read_text(encoding="utf-8").splitlines() if location_file.is_file() else []
    return list(dict.fromkeys([*map(Path, lines), get_data_directory() / "cache"]))


def _write_roots(*roots: Path) -> None:
    write_file(get_data_directory() / _LOCATION_FILE, "\n".join(map(str, dict.fromkeys(roots))))


def _read_metadata(directory: Path) -> dict[str, object]:
    try:
        return dict(json.loads((directory / METADATA_FILE).read_bytes()))
    except FileNotFoundError, ValueError, TypeError:
        return {}


def _require_unlocked(entry: CacheEntry) -> None:
    message = f"Another command is building {entry.name}. Try again when it has finished."
    with acquire_lock(entry.path / LOCK_FILE, message):
        pass
