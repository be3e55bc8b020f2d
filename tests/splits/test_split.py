import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gbd_bench import GbdError
from gbd_bench.splits.catalogue import find_local_splits, load_split

SPLIT_CONTENT = {
    "format": 1, "dataset": "lab", "setting": "normal", "parameters": {"seed": 0},
    "classes": [
        {"name": "é", "known": True, "labelled": ["1"], "unlabelled": ["3", "2"]},
        {"name": "b", "known": False, "labelled": [], "unlabelled": ["4"]},
    ],
}  # fmt: skip


def load_content(content):
    Path("split.json").write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return load_split("split.json")


def test_file_with_bom_and_crlf_loads_unchanged():
    split = load_content(SPLIT_CONTENT)
    assert load_content(b"\xef\xbb\xbf" + split.to_bytes().replace(b"\n", b"\r\n")) == split


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b'"format":1', b'"format":3', "newer"),
        (b'"4"', b'"5"', "edited"),
        (b'"4"', b'"1"', "twice"),
        (b'"known":false', b'"known":true', "labelled images"),
        (b"]\n}", b"", "not valid"),
    ],
)
def test_invalid_file_is_rejected(old, new, message):
    with pytest.raises(GbdError, match=message):
        load_content(load_content(SPLIT_CONTENT).to_bytes().replace(old, new))


def test_find_local_splits_ignores_other_files():
    Path("splits/lab").mkdir(parents=True)
    Path("splits/lab/notes.json").write_text("[]")
    Path("splits/lab/normal.json").write_text(json.dumps(SPLIT_CONTENT))
    assert find_local_splits() == {Path("splits/lab/normal.json"): load_content(SPLIT_CONTENT)}


@settings(max_examples=150, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 999), st.binary(max_size=3))
def test_corruption_never_changes_the_images_or_classes_silently(offset, replacement):
    split = load_content(SPLIT_CONTENT)
    content = split.to_bytes()
    offset %= len(content)
    try:
        assert load_content(content[:offset] + replacement + content[offset + 1 :]).fingerprint == split.fingerprint
    except GbdError as error:
        assert "split.json" in str(error)
