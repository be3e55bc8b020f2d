"""A `result.json` of format 3, which adds the costs, display names and warnings."""

from pathlib import Path

from gbd_bench.core.formats import parse_stored_json
from gbd_bench.runs.result import COST, Result
from tests.formats.helpers import assert_keys_survive, read_json

RESULT_PATH = Path(__file__).with_name("result-3.json")


def test_the_result_keeps_every_stored_key():
    document, result = read_json(RESULT_PATH), parse_stored_json(Result, RESULT_PATH.read_bytes(), RESULT_PATH)
    assert document["format"] == 3
    assert_keys_survive(result, document)
    assert all(getattr(result, key) > 0 for key in COST) and result.get_conditions()["method"] == "Balanced SimGCD"
