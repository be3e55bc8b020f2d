"""Write submissions into a leaderboard directory."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gbd_bench.core.atomic import write_file
from gbd_bench.core.errors import GbdError, format_items, make_validation_error
from gbd_bench.core.logging import logger
from gbd_bench.core.outputs import OutputDirectory
from gbd_bench.core.progress import track_progress
from gbd_bench.leaderboard.board import PACKAGE_DIRECTORY, Board
from gbd_bench.leaderboard.entry import Entry
from gbd_bench.leaderboard.gather import gather_entries
from gbd_bench.leaderboard.submission import (
    MAX_NAME_LENGTH,
    SUBMISSION_FILE,
    Submission,
    encode_arrays,
    list_warnings,
    pack_codes,
    read_submission,
    validate_entry_name,
)
from gbd_bench.runs.spec import Conditions, digest_json
from gbd_bench.splits.catalogue import AUTHORS_SUFFIX
from gbd_bench.splits.split import Split
from gbd_bench.splits.suite import LOCAL_SPLITS_DIRECTORY, load_suites

# A run records these fields, so a submitter cannot override them.
_RECORDED_FIELDS = Conditions.model_fields.keys() - {"method", "extra_supervision", "selection"}
_MAX_PREFIX_LENGTH = 100  # Of `name`, which leaves room for a method's name and settings.
_ENTRY_FILE_PATTERN = re.compile(r"submission\.json|predictions/[0-9a-f]{16}-seed-?\d+(\.novelty|\.test)?\.txt\.gz")


def submit(
    paths: str | Path | Sequence[str | Path],
    name: str,
    folder: str | Path = "leaderboard",
    *,
    split: str | Path | Split | None = None,
    seeds: Sequence[int] = (),
    replace: bool = False,
    **description: Any,
) -> list[Path]:
    """Score runs or predictions files, write them to `folder/submissions/name/` and return the entry directories.

    Args:
        paths: Directories of runs or sweeps, or predictions files. Several methods give one entry `name-METHOD` each.
        folder: The leaderboard directory. A private leaderboard also accepts splits that are not frozen.
        split: The split of the predictions files. By default, it is inferred from each file's ids.
        seeds: The seed of each predictions file.
        replace: Whether to replace entries of the same name, and previous submissions of these runs under `name`.
        description: Fields of `Description`, such as `method`, `backbone` and `code`.
    """
    validate_entry_name(name, _MAX_PREFIX_LENGTH)
    board = Board(folder)
    if board.submissions_directory.resolve().is_relative_to(PACKAGE_DIRECTORY):
        raise GbdError(f"{folder} is inside the installed package. Give another directory with --dir.")
    entries = gather_entries([paths] if isinstance(paths, str | Path) else paths, split, seeds)
    if len(entries) > 1 and "method" in description:
        methods = format_items(entry.name for entry in entries)
        raise GbdError(f"--method names one method, but these runs contain several: {methods}. Omit it.")
    names = [name] if len(entries) == 1 else [_join_names(name, entry.name) for entry in entries]
    contents = [_serialise_entry(entry, name, description) for entry in entries]
    superseded_names = _find_superseded_entries(board, name, names, entries, replace)
    suite_names = [] if board.is_official else _find_local_suites(entries)
    _copy_custom_splits(board, entries)
    _copy_suites(board, suite_names)
    directories = [board.submissions_directory / entry_name for entry_name in names]
    for directory, files in zip(directories, contents, strict=True):
        with OutputDirectory(directory).create(replace=True) as staging_directory:
            for file_name, content in files.items():
                write_file(staging_directory / file_name, content)
    for superseded_name in superseded_names.difference(names):
        shutil.rmtree(board.submissions_directory / superseded_name)
        logger.info(f"Removed the superseded entry {superseded_name}.")
    for entry_name, entry in zip(names, entries, strict=True):
        _log_cautions(entry_name, entry, description)
    return directories


def _serialise_entry(entry: Entry, name: str, overrides: dict[str, Any]) -> dict[str, bytes]:
    """Re-score every run and return the entry's files by relative path. `overrides` are the submitter's fields."""
    fields = entry.description.model_dump()
    if entry.runs[0].provenance is None:
        fields["method"] = name
    elif conflicts := [key for key in _RECORDED_FIELDS & overrides.keys() if overrides[key] != fields[key]]:
        key = min(conflicts)
        raise GbdError(f"The runs recorded {key} = {fields[key]}. Omit --{key.replace('_', '-')}.")
    if fields["selection"] == "grid":
        if overrides.get("selection", "test") != "test":
            raise GbdError(f"{entry.name} is a point of a grid that was scored on hidden labels. Omit --selection.")
        fields["selection"] = "test"
    fields |= overrides
    fields["extra_supervision"] |= entry.description.extra_supervision
    if entry.description.notes and "notes" in overrides:
        fields["notes"] = f"{entry.description.notes}. {overrides['notes']}"
    try:
        submission = Submission(**fields, varied=entry.varied, runs=entry.runs)
    except ValidationError as error:
        raise make_validation_error("The description", error) from None
    files, runs = {}, []
    with track_progress(f"Scoring {entry.name}", len(entry.runs)) as advance:
        for index, run in enumerate(entry.runs):
            score = entry.score(index)
            arrays = encode_arrays(score)
            files[run.file] = pack_codes(run.fingerprint, score.clusters)
            files |= {run.get_array_file(key): pack_codes(run.fingerprint, codes) for key, codes in arrays.items()}
            runs.append(run.model_copy(update={"arrays": list(arrays)}))
            advance(1)
    submission = submission.model_copy(update={"runs": sorted(runs, key=lambda run: (run.split, run.seed))})
    return {SUBMISSION_FILE: submission.model_dump_json(indent=1).encode() + b"\n", **files}


def _join_names(name: str, entry_name: str) -> str:
    """Return `name-entry_name`. If that exceeds `MAX_NAME_LENGTH`, a digest of the whole name replaces its end."""
    joined = f"{name}-{entry_name}"
    if len(joined) > MAX_NAME_LENGTH:
        joined = f"{joined[: MAX_NAME_LENGTH - 9]}-{digest_json(joined)[:8]}"
    return validate_entry_name(joined)


def _log_cautions(name: str, entry: Entry, overrides: dict[str, Any]) -> None:
    for run in entry.runs:
        if run.collapse:
            logger.warning(f"{name}: {run.split}, seed {run.seed} is marked as collapsed. {' '.join(run.collapse)}")
    for warning in list_warnings(entry.runs):
        logger.warning(f"{name} is marked with a warning. {warning}")
    if entry.description.selection == "grid" and "selection" not in overrides:
        logger.warning(
            f"{name} is a point of a grid that was scored on hidden labels, so it has `selection: test` and is ranked "
            "separately. To tune without them, sweep with `--select validation`."
        )


def _find_superseded_entries(
    board: Board, name: str, names: list[str], entries: list[Entry], replace: bool
) -> set[str]:
    """Return the existing entries that have one of `names`, or that were submitted as `name` and share a run."""
    spellings = {entry_name.lower(): entry_name for entry_name in names}
    if replace and (board.submissions_directory / name / SUBMISSION_FILE).is_file():
        spellings[name.lower()] = name  # It was written when the sweep had only one method.
    superseded_names = set()
    for directory in board.submissions_directory.glob("[!.]*"):
        has_prefix = directory.name == name or directory.name.startswith(f"{name}-")
        if directory.name.lower() not in spellings and not (has_prefix and _has_common_run(directory, entries)):
            continue
        if not replace or spellings.get(directory.name.lower(), directory.name) != directory.name:
            hint = "Choose another --name, or give exactly that name and --replace."
            raise GbdError(f"{board.directory} already has the entry {directory.name}. {hint}")
        for path in [directory, *directory.rglob("[!.]*")]:
            if path.is_file() and not _ENTRY_FILE_PATTERN.fullmatch(path.relative_to(directory).as_posix()):
                raise GbdError(f"{path} is not part of an entry, and would be deleted. Move it first.")
        superseded_names.add(directory.name)
    return superseded_names


def _has_common_run(directory: Path, entries: list[Entry]) -> bool:
    """Return whether the entry in `directory` has a run of `entries`: the same seed, duration and All score."""
    stored_runs = read_submission(directory).runs if (directory / SUBMISSION_FILE).is_file() else []
    keys = [(run.seed, run.provenance.seconds, run.scores.get("all")) for run in stored_runs if run.provenance]
    new_runs = (run for entry in entries for run in entry.runs)
    return any((run.seed, run.provenance.seconds, run.scores["all"]) in keys for run in new_runs if run.provenance)


def _copy_custom_splits(board: Board, entries: list[Entry]) -> None:
    """Store the splits that are not frozen in a private board, so that any copy of the board can be verified."""
    pairs = (pair for entry in entries for pair in zip(entry.runs, entry.truths, strict=True))
    splits = {board.get_split_path(run): truth.split for run, truth in pairs if not run.frozen}
    if not splits:
        return
    names = format_items(split.name for split in splits.values())
    if board.is_official:
        hint = "Make a private leaderboard with --dir and a new directory."
        raise GbdError(f"The official leaderboard takes only frozen splits, and these are not: {names}. {hint}")
    for path, split in splits.items():
        if not path.exists():
            write_file(path, split.to_bytes())
    logger.info(f"Not frozen: {names}. {board.directory} is a private leaderboard and keeps a copy of each.")


def _find_local_suites(entries: list[Entry]) -> list[str]:
    """Return the names of the suites under `./splits` that rank a run of `entries`."""
    runs, packaged_suites = [run for entry in entries for run in entry.runs], load_suites()
    frozen_names = {run.split.removesuffix(AUTHORS_SUFFIX) for run in runs if run.frozen}
    return [
        name
        for name, suite in load_suites(LOCAL_SPLITS_DIRECTORY).items()
        if name not in packaged_suites
        if frozen_names & suite.splits.keys() or any(suite.splits.get(run.split) == run.fingerprint for run in runs)
    ]


def _copy_suites(board: Board, names: list[str]) -> None:
    """Store local suites in a private board, so that its rankings do not depend on the working directory."""
    stored_suites, local_suites = load_suites(board.splits_directory), load_suites(LOCAL_SPLITS_DIRECTORY)
    for name in names:
        source, target = (directory / f"{name}.toml" for directory in (LOCAL_SPLITS_DIRECTORY, board.splits_directory))
        if name not in stored_suites:
            write_file(target, source.read_bytes())
            logger.info(f"{board.directory} keeps a copy of the suite {name}.")
        elif stored_suites[name] != local_suites[name]:
            logger.warning(f"{source} differs from {target}, which ranks the board. To change that, copy it there.")
