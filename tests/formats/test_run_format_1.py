"""A run directory of format 1. Later releases must open it: never rewrite it."""

import shutil
from pathlib import Path

import pytest

from gbd_bench import GbdError, evaluate, load_split
from gbd_bench.runs.directory import read_run_manifest
from gbd_bench.runs.restore import read_embeddings
from gbd_bench.runs.result import read_result
from gbd_bench.training.checkpoint import read_checkpoint

RUN_DIRECTORY = Path(__file__).with_name("run-1")


def test_every_file_of_a_run_loads():
    result, split = read_result(RUN_DIRECTORY), load_split(RUN_DIRECTORY / "split.json")
    assert (result.method, result.epochs, result.overrides) == ("my_method.py:SelfTraining", 2, {"blocks": 0})
    assert evaluate(RUN_DIRECTORY).all == result.metrics["all"]
    checkpoint = read_checkpoint(RUN_DIRECTORY)
    assert read_run_manifest(RUN_DIRECTORY).identity == checkpoint.identity == result.identity
    assert checkpoint.tensors["method.classifier.weight"].shape == (4, 32)
    assert read_embeddings(RUN_DIRECTORY, split, split.ids).shape == (36, 32)


def test_a_newer_result_is_refused(tmp_path):
    path = Path(shutil.copy(RUN_DIRECTORY / "result.json", tmp_path))
    path.write_text(path.read_text().replace('"format": 1', '"format": 99'))
    with pytest.raises(GbdError, match="newer"):
        read_result(tmp_path)
