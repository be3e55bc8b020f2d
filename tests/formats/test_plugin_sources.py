"""`plugin-sources.json` of format 1, for the plug-in of the stored `run-plugin`. Never rewrite it."""

import json
import shutil
from pathlib import Path

import pytest

from gbd_bench import assign
from gbd_bench.runs.plugins.source_copy import SourceCopy
from tests.formats.helpers import assert_columns_match, assert_keys_survive, read_json

pytestmark = pytest.mark.usefixtures("release_files")

SOURCES_PATH = Path(__file__).with_name("plugin-sources-1.json")
STORED_DIGEST = "f80c88f4d8617443577fc5652b96de689338d465918c5f6b647cc161613534f3"


def test_the_file_keeps_every_stored_key():
    assert_keys_survive(SourceCopy.model_validate_json(SOURCES_PATH.read_bytes()), read_json(SOURCES_PATH))


def test_the_copy_matches_its_stored_digest_and_replaces_the_deleted_plugin(release_split, expected):
    shutil.copy(SOURCES_PATH, "run-plugin/plugin-sources.json")
    result = read_json("run-plugin/result.json")
    result["sources"]["method"] = STORED_DIGEST
    Path("run-plugin/result.json").write_text(json.dumps(result))
    for name in ("plugin.py", "my_method.py"):
        Path(name).unlink()
    assert_columns_match(assign("run-plugin", "images", trust=True), expected["run-plugin"])
