"""Define `DiscoveryRun`, the files of one execution of `discover`. `search` loads it without torch or pydantic."""

import re
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from gbd_bench.core.atomic import write_file
from gbd_bench.core.errors import GbdError
from gbd_bench.core.outputs import OutputDirectory
from gbd_bench.core.paths import get_data_directory
from gbd_bench.discovery.search.index import StoredIndex
from gbd_bench.io.tables.reader import read_table
from gbd_bench.io.tables.writer import format_csv

if TYPE_CHECKING:
    from gbd_bench.discovery.history.state import DiscoveryState
    from gbd_bench.discovery.model import ModelCard
    from gbd_bench.methods.scout import ScoutModel

RUN_ID_PATTERN = re.compile(r"round-[0-9a-f]{16}-(\d{1,9})")  # The group is the run's highest cohort number.

_REPORT_FILE = "report.html"
_STATE_FILE = "round.json"
_INDEX_FILE = "search.safetensors"
_MODEL_FILE = "scout.safetensors"
_CARD_FILE = "model.json"
_GEOJSON_DIRECTORY = "geojson"
_HISTORY_DIRECTORY = "earlier"
_TABLE_FILES = {
    "cohorts": "cohorts.csv",
    "patients": "patients.csv",
    "conflicts": "conflicts.csv",
    "pseudonyms": "stand-ins.csv",
    "skipped": "skipped.csv",
}
# The card is moved into place last, so a directory that has one holds a complete run.
_OUTPUTS = (_REPORT_FILE, *_TABLE_FILES.values(), _STATE_FILE, _GEOJSON_DIRECTORY, _INDEX_FILE, _MODEL_FILE, _CARD_FILE)


@dataclass(frozen=True)
class DiscoveryRun:
    """The output directory of `discover`, which need not exist yet."""

    directory: Path

    @property
    def report_path(self) -> Path:
        return self.directory / _REPORT_FILE

    @property
    def checkpoint_directory(self) -> Path:
        return self.directory / "checkpoints"

    def is_complete(self) -> bool:
        return (self.directory / _CARD_FILE).is_file()

    def lock(self, input_paths: Iterable[Path] = ()) -> AbstractContextManager[object]:
        """Lock the directory. Raise if `write` would replace one of `input_paths`."""
        for path in input_paths:
            if any(path.resolve().is_relative_to((self.directory / name).resolve()) for name in _OUTPUTS):
                raise GbdError(f"{path} would be replaced by an output of this discovery run. Give it another name.")
        return OutputDirectory(self.directory).lock()

    def write(
        self,
        report: str,
        tables: Mapping[str, pd.DataFrame],
        geojson_by_slide: Mapping[str, str],
        state: DiscoveryState,
        index: StoredIndex,
        card: ModelCard,
        model: ScoutModel,
    ) -> None:
        """Write all outputs, except empty `tables`, whose keys are those of `_TABLE_FILES`. Hold `lock`.

        Existing files move to the history directory: a report may have unexported work, and a table may be a user's.
        """
        with OutputDirectory(self.directory).update(_OUTPUTS, _HISTORY_DIRECTORY) as staging_directory:
            model.save(staging_directory / _MODEL_FILE)
            write_file(staging_directory / _CARD_FILE, card.model_dump_json(indent=2) + "\n")
            write_file(staging_directory / _REPORT_FILE, report)
            write_file(staging_directory / _STATE_FILE, state.model_dump_json())
            write_file(staging_directory / _INDEX_FILE, index.to_bytes())
            for slide, geojson in geojson_by_slide.items():
                write_file(staging_directory / _GEOJSON_DIRECTORY / f"{slide}.geojson", geojson)
            for key, table in tables.items():
                if len(table):
                    write_file(staging_directory / _TABLE_FILES[key], format_csv(table))
        # For `find_state`. The data directory receives no value of the run, and may be read-only.
        with suppress(OSError):
            write_file(_get_pointer_path(state.id), bytes(self.directory.resolve()))

    def read_state(self) -> DiscoveryState | None:
        """Return the run's state, or None if its file is absent or is an unrelated file of the same name."""
        from gbd_bench.discovery.history.state import read_state_file

        return read_state_file(self.directory / _STATE_FILE)

    def find_state(self, run_id: str, export_directory: Path) -> DiscoveryState | None:
        """Return the state of the previous run `run_id`, from which a table in `export_directory` was exported.

        Search this directory, `export_directory` and the one that the run was written to, each with its history.
        """
        if not RUN_ID_PATTERN.fullmatch(run_id):
            return None
        roots = [self.directory, export_directory]
        if (pointer_path := _get_pointer_path(run_id)).is_file():
            roots.append(Path(pointer_path.read_text("utf-8", "surrogateescape")))
        for root in roots:
            for directory in (root, *root.glob(f"{_HISTORY_DIRECTORY}/*")):
                with suppress(OSError), (directory / _STATE_FILE).open("rb") as file:
                    if run_id.encode() in file.read(100):  # The id is among the first keys of a large file.
                        return DiscoveryRun(directory).read_state()
        return None

    def read_cohorts(self) -> pd.Series[str]:
        """Return each image's cohort, indexed by path."""
        return read_table(self.directory / _TABLE_FILES["cohorts"], ["path", "cohort"]).set_index("path")["cohort"]

    def load_model(self) -> tuple[ModelCard, ScoutModel]:
        from gbd_bench.discovery.model import load_model_files

        if not self.is_complete():
            raise self._make_missing_file_error(_CARD_FILE)
        return load_model_files(self.directory / _CARD_FILE, self.directory / _MODEL_FILE)

    def load_index(self) -> StoredIndex:
        """Return the search index, which is cached until its file changes."""
        path = self.directory / _INDEX_FILE
        if path.is_file():
            stat = path.stat()
            return _load_cached_index(path.resolve(), (stat.st_ino, stat.st_mtime_ns, stat.st_size))
        if (self.directory / _TABLE_FILES["cohorts"]).is_file():
            raise GbdError(
                f"{self.directory} has no {_INDEX_FILE}: an earlier version of gbd-bench wrote it, or the file was not "
                f"copied. Run the same `discover` again, which moves the current outputs to {_HISTORY_DIRECTORY}/."
            )
        raise self._make_missing_file_error(_INDEX_FILE)

    def _make_missing_file_error(self, name: str) -> GbdError:
        return GbdError(f"{self.directory} has no {name}. Give the --out directory of a finished `discover`.")


@lru_cache(maxsize=2)
def _load_cached_index(path: Path, _file_signature: tuple[int, int, int]) -> StoredIndex:
    return StoredIndex.load(path)


def _get_pointer_path(run_id: str) -> Path:
    return get_data_directory() / "rounds" / run_id
