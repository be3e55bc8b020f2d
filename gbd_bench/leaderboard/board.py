"""Define `Board`, a leaderboard directory, which validates splits and re-scores submissions."""

from collections import Counter
from pathlib import Path
from typing import Literal

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.formats import parse_stored_json
from gbd_bench.core.logging import logger
from gbd_bench.core.progress import track_progress
from gbd_bench.core.settings import Settings
from gbd_bench.leaderboard.entry import Entry
from gbd_bench.leaderboard.submission import SUBMISSION_FILE, Run, read_score, read_submission, validate_entry_name
from gbd_bench.scoring.score import Score
from gbd_bench.scoring.truth import GroundTruth
from gbd_bench.splits.catalogue import get_official_split
from gbd_bench.splits.split import Split, read_split

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_PACKAGED_BOARD = PACKAGE_DIRECTORY / "leaderboard" / "reference"  # Only a wheel has it.
REFERENCE_BOARD_DIRECTORY = _PACKAGED_BOARD if _PACKAGED_BOARD.is_dir() else PACKAGE_DIRECTORY.parent / "leaderboard"
LOCAL_BOARD_DIRECTORY = Path("leaderboard")


class BoardFile(Settings):
    """`board.json`. An official board accepts only frozen splits. A directory without this file is a private board."""

    format: Literal[1] = 1
    official: bool = False


class Board:
    """The directory that contains `submissions/NAME/` and, on a private board, copies of its custom splits."""

    def __init__(self, directory: str | Path, submissions_name: str = "submissions") -> None:
        self.directory = Path(directory)
        self.submissions_directory = self.directory / submissions_name
        self.splits_directory = self.directory / "splits"
        path = self.directory / "board.json"
        self.is_official = path.is_file() and parse_stored_json(BoardFile, path.read_bytes(), path).official
        self._truth_cache: dict[object, GroundTruth] = {}

    def get_split_path(self, run: Run) -> Path:
        return self.splits_directory / f"{run.split_key}.json"

    def has_entry(self, name: str) -> bool:
        return (self.submissions_directory / name / SUBMISSION_FILE).is_file()

    def list_entry_names(self) -> list[str]:
        if not self.submissions_directory.is_dir():
            reason = "it has no submissions directory" if self.directory.exists() else "the directory does not exist"
            hint = "Give one with --dir, or start one with `gbd-bench submit`."
            raise GbdError(f"{self.directory} is not a leaderboard: {reason}. {hint}")
        return sorted(path.name for path in self.submissions_directory.glob("[!.]*") if path.is_dir())

    def load_entry(self, name: str) -> Entry:
        """Read and re-score the submission `name`. The error lists every invalid run."""
        directory = self.submissions_directory / validate_entry_name(name)
        submission = read_submission(directory)
        runs, truths, errors = submission.runs, [], []
        file_counts = Counter(run.file for run in runs)
        for run in runs:
            try:
                if file_counts[run.file] > 1:
                    raise GbdError("this split and seed are repeated")
                if (key := (run.split, run.fingerprint, run.split_key, run.frozen)) not in self._truth_cache:
                    self._truth_cache[key] = GroundTruth.from_split(self._load_split(run))
                truths.append(self._truth_cache[key])
            except GbdError as error:
                errors.append(f"{name}: {run.split}, seed {run.seed}: {error}")
        if errors:
            raise GbdError("\n".join(dict.fromkeys(errors)))

        def load_score(index: int) -> Score:
            return read_score(directory, runs[index], truths[index])

        entry = Entry(name, submission.to_description(), runs, truths, load_score, submission.varied)
        for run, summary in zip(runs, entry.scored, strict=True):
            run.scores.update(summary.scalars)  # A metric may be newer than the submission.
        return entry

    def _load_split(self, run: Run) -> Split:
        if run.frozen:
            split = get_official_split(run.split)
            if split is None or split.fingerprint != run.fingerprint:
                raise GbdError(f"the fingerprint {run.fingerprint[:12]} is not that of a frozen split of this name")
            return split
        path = self.get_split_path(run)
        if self.is_official or not path.is_file():
            reason = "the official board accepts no other" if self.is_official else f"{path} does not exist"
            raise GbdError(f"the split is not a frozen one, and {reason}")
        split = read_split(path)
        if (
            split.name != run.split
            or split.fingerprint != run.fingerprint
            or run.identity not in (None, split.identity)
        ):
            raise GbdError(f"{path} holds another split, {split.name}")
        return split


def verify(folder: str | Path = "leaderboard") -> list[Entry]:
    """Re-score every submission of the leaderboard in `folder` from its predictions, offline, and return the entries.

    The error lists every score mismatch, rejected split, unknown field, repeated (split, seed) and corrupt file.
    """
    board = Board(folder)
    names = board.list_entry_names()
    duplicates = [name for name, count in Counter(map(str.lower, names)).items() if count > 1]
    errors = [f"{name}: two entries have names that differ only in case" for name in duplicates]
    entries = []
    with track_progress("Re-scoring", len(names)) as advance:
        for name in names:
            try:
                entries.append(board.load_entry(name))
            except GbdError as error:
                errors += str(error).splitlines()
            advance(1)
    if errors:
        details = format_items((f"\n  {message}" for message in errors), 40).replace(", \n", "\n")
        hint = "Write each of these entries again with `gbd-bench submit --replace`, or remove its directory."
        raise GbdError(f"{folder} does not verify.{details}\n{hint}")
    return entries


def load_reference_entries() -> list[Entry]:
    """Return the re-scored entries of the official leaderboard, which is installed with the package."""
    return verify(REFERENCE_BOARD_DIRECTORY)


def find_board_directory(directory: str | Path | None = None) -> Path:
    """Return `directory` if it is given, or else `./leaderboard` if it exists, or else the reference board."""
    if directory is not None:
        return Path(directory)
    if LOCAL_BOARD_DIRECTORY.exists():
        return LOCAL_BOARD_DIRECTORY
    logger.info(f"There is no ./{LOCAL_BOARD_DIRECTORY}, so this is the reference board.")
    return REFERENCE_BOARD_DIRECTORY
