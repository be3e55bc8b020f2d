"""Comparisons with stored values."""

import json
from pathlib import Path

import pytest


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def assert_columns_match(table, expected_columns, tolerance=1e-3):
    """Compare floating-point columns within the absolute `tolerance`, and all others exactly."""
    for name, values in expected_columns.items():
        expected = pytest.approx(values, abs=tolerance) if isinstance(values[0], float) else values
        assert table[name].tolist() == expected, name


def assert_contains(actual, expected, path=""):
    """Assert that every key of the nested dictionary `expected` has the same value in `actual`."""
    for key, value in expected.items():
        assert key in actual, f"{path}/{key}"
        if isinstance(value, dict):
            assert_contains(actual[key], value, f"{path}/{key}")
        else:
            assert actual[key] == value, f"{path}/{key}"


def assert_keys_survive(model, document):
    """Assert that the parsed pydantic `model` serialises every value of `document` under its stored key."""
    actual = model.model_dump(mode="json", by_alias=True)
    assert_contains(actual, {key: value for key, value in document.items() if key != "format"})
