"""Lock and write a run directory, without destroying another run or a user's files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel

from gbd_bench.core.atomic import TEMPORARY_FILE_PATTERN, write_file
from gbd_bench.core.errors import GbdError
from gbd_bench.core.formats import NewerFormatError, parse_stored_json
from gbd_bench.core.logging import logger
from gbd_bench.core.outputs import OutputDirectory
from gbd_bench.core.ownership import OutputKind, require_replaceable
from gbd_bench.core.version import __version__
from gbd_bench.io.tables.writer import format_csv
from gbd_bench.runs.evaluate import score_run
from gbd_bench.runs.options import RunOptions
from gbd_bench.runs.plugins.source_copy import SOURCES_FILE, SOURCES_OUTPUT
from gbd_bench.runs.result import PREDICTIONS_FILE, RESULT_FILE, SPLIT_FILE, Result, read_result
from gbd_bench.runs.spec import RunSpec
from gbd_bench.splits.split import Split
from gbd_bench.splits.suite import is_frozen
from gbd_bench.training import CHECKPOINT_FILE, LOG_FILE
from gbd_bench.training.callbacks import TENSORBOARD_DIRECTORY

RUN_MANIFEST_FILE = "run.json"
EMBEDDINGS_FILE = "embeddings.safetensors"
EPOCHS_DIRECTORY = "epochs"
REPORT_FILE = "report.html"
REPORT_OUTPUT = OutputKind("a run's report", rb'<!doctype html>.*<a href="#settings">Settings</a>')
_MANIFEST_OUTPUT = OutputKind("a run's record", rb'\{\s*"format": ?\d+,\s*"identity":')
_DISCOVERY_MODEL_FILE = "model.json"  # Marks an output of `discover`, whose model and report are named like a run's.
_EPOCH_GLOBS = [f"{EPOCHS_DIRECTORY}/{'[0-9]' * digit_count}.csv" for digit_count in range(4, 8)]
# Only --overwrite deletes these. The result is first, so that a killed deletion leaves no run that looks finished.
_PROTECTED_GLOBS = (RESULT_FILE, PREDICTIONS_FILE, CHECKPOINT_FILE, *_EPOCH_GLOBS)
_EVENT_GLOB = f"{TENSORBOARD_DIRECTORY}/events.out.tfevents.*"
_MODEL_FILES = ("scout.safetensors", "known_only.safetensors")
_AUXILIARY_GLOBS = (LOG_FILE, SPLIT_FILE, SOURCES_FILE, EMBEDDINGS_FILE, REPORT_FILE, *_MODEL_FILES, _EVENT_GLOB)
_RECORDED_LIBRARIES = ("torch", "timm", "numpy", "scipy", "scikit-learn", "pillow")
_FIELD_DESCRIPTIONS = {"task": "images or labels", "sources": "code", "start": "the run it started from"}


class RunManifest(BaseModel):
    """`run.json`, which is written first and identifies the run that a directory belongs to. Format 1 has no `spec`."""

    format: Literal[1, 2] = 2
    identity: str
    fingerprint: str
    options: RunOptions
    spec: RunSpec | None = None


def read_run_manifest(run_directory: Path) -> RunManifest:
    path = run_directory / RUN_MANIFEST_FILE
    if not path.is_file():
        raise GbdError(f"{run_directory} is not a run directory: it contains no {RUN_MANIFEST_FILE}.")
    return parse_stored_json(RunManifest, path.read_bytes(), path)


@contextmanager
def open_run(
    run_directory: Path, split: Split, spec: RunSpec, options: RunOptions, overwrite: bool
) -> Iterator[Result | None]:
    """Lock `run_directory` for the run `spec`, and yield its result if that run has already finished there."""
    manifest = RunManifest(identity=spec.compute_digest(), fingerprint=split.fingerprint, options=options, spec=spec)
    directory = OutputDirectory(run_directory)
    with directory.lock():
        _remove_previous_run(directory, manifest, overwrite)
        for path in directory.find_files((TEMPORARY_FILE_PATTERN, f"{EPOCHS_DIRECTORY}/{TEMPORARY_FILE_PATTERN}")):
            path.unlink()
        write_file(run_directory / RUN_MANIFEST_FILE, manifest.model_dump_json(indent=2))
        if not is_frozen(split):  # Write it immediately: the user may have loaded `split` from the deleted copy.
            write_file(run_directory / SPLIT_FILE, split.to_bytes())
        yield _read_verified_result(run_directory, split, manifest)


def write_predictions(
    path: Path, split: Split, columns: Mapping[str, Any], test_columns: Mapping[str, Any] | None = None
) -> None:
    """Write the unlabelled rows of `columns`, which follow `split.ids`, then `test_columns` for `split.test_ids`.

    The file has the names of `columns`. A test row's cell is empty if `test_columns` lacks the name.
    """
    table = pd.DataFrame({"id": split.ids, **columns})
    table = table[table["id"].isin(split.unlabelled_ids)]
    if test_columns:
        table = pd.concat([table, pd.DataFrame({"id": split.test_ids, **test_columns})])[table.columns]
    write_file(path, format_csv(table))


def write_result(run_directory: Path, split: Split, spec: RunSpec, **result_fields: Any) -> Result:
    """Score the predictions in `run_directory` and write `result.json`, which marks the run as finished."""
    versions = {"gbd-bench": __version__} | {name: version(name) for name in _RECORDED_LIBRARIES}
    metrics = score_run(run_directory, split).metrics
    result = Result(**dict(spec) | result_fields, identity=spec.compute_digest(), versions=versions, metrics=metrics)
    write_file(run_directory / RESULT_FILE, result.model_dump_json(indent=2))
    return result


def _remove_previous_run(directory: OutputDirectory, manifest: RunManifest, overwrite: bool) -> None:
    """Delete the files of a different run, if it has no protected files or `overwrite` is set."""
    protected_paths = directory.find_files(_PROTECTED_GLOBS)
    auxiliary_paths = directory.find_files(_AUXILIARY_GLOBS)
    if not (directory.path / RUN_MANIFEST_FILE).exists():
        directory.require_absent(_PROTECTED_GLOBS + _AUXILIARY_GLOBS, "run")
        return
    require_replaceable(directory.path / RUN_MANIFEST_FILE, _MANIFEST_OUTPUT)
    require_replaceable(directory.path / SOURCES_FILE, SOURCES_OUTPUT)
    hint = "Choose another --out, or replace that run with --overwrite."
    try:
        previous = read_run_manifest(directory.path)
    except GbdError as error:
        if not overwrite or isinstance(error, NewerFormatError):
            raise GbdError(f"{error} {hint}") from None
    else:
        if previous.identity == manifest.identity:
            return
        if protected_paths and not overwrite:
            raise GbdError(f"{directory.path} holds another run, {_describe_difference(previous, manifest)}. {hint}")
    require_replaceable(directory.path / REPORT_FILE, REPORT_OUTPUT)
    if auxiliary_paths and (model_path := directory.path / _DISCOVERY_MODEL_FILE).exists():
        raise GbdError(f"{model_path} belongs to a discovery run. Choose another --out.")
    for path in protected_paths + auxiliary_paths:
        path.unlink()


def _read_verified_result(run_directory: Path, split: Split, manifest: RunManifest) -> Result | None:
    """Return the stored result, provided that the stored predictions reproduce its scores."""
    if not (run_directory / RESULT_FILE).exists():
        return None
    try:
        result, score = read_result(run_directory), score_run(run_directory, split)
        is_valid = result.identity == manifest.identity and score.accuracies.items() <= result.metrics.items()
    except NewerFormatError:
        raise
    except GbdError, FileNotFoundError:
        is_valid = False
    if not is_valid:
        logger.warning(f"The result or the predictions in {run_directory} are corrupt, so they are recomputed.")
        (run_directory / RESULT_FILE).unlink()
        return None
    return None if manifest.options.save_embeddings and not (run_directory / EMBEDDINGS_FILE).is_file() else result


def _describe_difference(previous: RunManifest, current: RunManifest) -> str:
    if previous.spec is None or current.spec is None:
        return "made by an earlier release"
    previous_fields = previous.spec.get_identity_fields()
    names = [name for name, value in current.spec.get_identity_fields().items() if previous_fields[name] != value]
    if "split" in names:
        return "on another split"
    return f"which differs in {', '.join(_FIELD_DESCRIPTIONS.get(name, name) for name in names)}"
