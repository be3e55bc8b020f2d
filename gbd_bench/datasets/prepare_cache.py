"""Cache the summary of `prepare`, so that a repeated call with unchanged inputs reads only file timestamps."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gbd_bench.core.atomic import write_file
from gbd_bench.core.version import __version__
from gbd_bench.datasets.directory import get_dataset_directory
from gbd_bench.io.filesystem import compute_tree_signature


class PrepareCache:
    """The cache entry for one request. Create it before reading any of `inputs`, since it records their signatures."""

    def __init__(self, name: str, inputs: Sequence[str | Path | None], options: object) -> None:
        paths = [Path(path).expanduser().absolute() if path else None for path in inputs]
        self._request = [*(path and [str(path), compute_tree_signature(path)] for path in paths), repr(options)]
        self._directory = get_dataset_directory(name)
        self._path = self._directory / ".memo.json"  # Hidden, so that the directory's signature excludes it.

    def load(self) -> dict[str, Any] | None:
        """Return the summary of an equal request, unless its inputs or outputs have changed since."""
        try:
            entry = json.loads(self._path.read_bytes())
            return dict(entry["report"]) if entry["state"] == self._compute_state() else None
        except OSError, ValueError, LookupError, TypeError:
            return None  # Missing or corrupt.

    def save(self, summary: dict[str, Any]) -> None:
        """Store `summary`. The caller must hold the dataset's lock."""
        write_file(self._path, json.dumps({"format": 1, "state": self._compute_state(), "report": summary}))

    def _compute_state(self) -> list[object]:
        return [__version__, self._request, str(self._directory), compute_tree_signature(self._directory)]
