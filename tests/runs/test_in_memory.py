"""Runs with a class, a module or a feature table that exists only in memory."""

import pickle

import numpy as np
import pytest
from torch import nn

from gbd_bench import GbdError, assign, load_manifest, run, sweep
from gbd_bench.methods.simgcd import SimGCD
from gbd_bench.runs.options import parse_run_options
from gbd_bench.runs.resolve import resolve_run


class Derived(SimGCD):
    pass


def test_a_run_with_a_class_is_restored_in_the_same_process(toy, tiny_backbone):
    run(toy, Derived, out="o", backbone=tiny_backbone, epochs=1)
    assert len(assign("o", load_manifest("toy").root, trust=True)) == 36


def test_a_run_with_a_module_is_restored_with_that_module(toy):
    module = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten())
    (run_directory,) = sweep(toy, methods="kmeans", out="o", backbone=module).results
    assert len(assign(run_directory, load_manifest("toy").root, backbone=module)) == 36


def test_the_latest_run_on_an_array_is_restored_in_the_same_process(toy):
    features = np.random.default_rng(0).random((36, 4))
    run(toy, "kmeans", out="o", features=features)
    assert len(assign("o", load_manifest("toy").root, features=features + 1)) == 36


def test_options_do_not_invalidate_each_others_tables():
    all_options = [parse_run_options(features=np.ones((3, width))) for width in (4, 5)]
    assert [resolve_run(options).backbone.width for options in all_options] == [4, 5]


@pytest.mark.parametrize(
    ("name", "create_value", "expected"),
    [
        ("method", lambda: "class in memory 0123456789ab:Derived", "class in another process"),
        ("backbone", lambda: nn.Linear(2, 2), "Pass it again"),
        ("features", lambda: np.ones((3, 6)), "Save them to a file"),
    ],
)
def test_a_name_without_its_object_is_an_error(name, create_value, expected):
    options = pickle.loads(pickle.dumps(parse_run_options(**{name: create_value()})))
    with pytest.raises(GbdError, match=expected):
        resolve_run(options)
