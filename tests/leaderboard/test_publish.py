"""Test `publish` with the real client, in a subprocess whose endpoint is a fake Hub on loopback."""

import base64
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from pytest_httpserver import HTTPServer
from werkzeug import Response

from gbd_bench.leaderboard.submit import submit
from tests.leaderboard.helpers import write_run

SPACE = "lab/board"


class FakeHub:
    """A server for one Space. Like the Hub, it receives Parquet files through Git LFS and text within the commit."""

    def __init__(self, server):
        self.url = server.url_for("").rstrip("/")
        self.files = {}
        self.private = None
        self.blob = None
        for path, handler in {
            "/api/repos/create": self.handle_create,
            f"/api/spaces/{SPACE}": self.handle_info,
            "/api/validate-yaml": lambda request: {},
            f"/api/spaces/{SPACE}/preupload/main": self.handle_preupload,
            f"/spaces/{SPACE}.git/info/lfs/objects/batch": self.handle_batch,
            f"/api/spaces/{SPACE}/commit/main": self.handle_commit,
        }.items():
            server.expect_request(path).respond_with_handler(self.require_token(handler))
        server.expect_request("/blob", "PUT").respond_with_handler(self.handle_store)

    def require_token(self, handler):
        def respond(request):
            if request.headers.get("Authorization") != "Bearer test-token":
                return Response('{"error": "Invalid credentials"}', 401, content_type="application/json")
            return Response(json.dumps(handler(request)), content_type="application/json")

        return respond

    def handle_create(self, request):
        assert (request.json["type"], request.json["sdk"]) == ("space", "static")
        if self.private is None:
            self.private = request.json.get("private") or request.json.get("visibility") == "private"
        return {"url": f"{self.url}/spaces/{SPACE}"}

    def handle_info(self, request):
        return {"id": SPACE, "private": self.private, "siblings": [{"rfilename": name} for name in self.files]}

    def handle_preupload(self, request):
        modes = {file["path"]: "lfs" if ".parquet" in file["path"] else "regular" for file in request.json["files"]}
        return {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]}

    def handle_batch(self, request):
        actions = {"actions": {"upload": {"href": f"{self.url}/blob"}}}
        return {"transfer": "basic", "objects": [item | actions for item in request.json["objects"]]}

    def handle_store(self, request):
        self.blob = request.get_data()
        return Response()

    def handle_commit(self, request):
        for line in map(json.loads, request.get_data().splitlines()[1:]):
            kind, value = line["key"], line["value"]
            if kind == "deletedFile":
                del self.files[value["path"]]
            else:
                self.files[value["path"]] = self.blob if kind == "lfsFile" else base64.b64decode(value["content"])
        return {"commitUrl": f"{self.url}/spaces/{SPACE}/commit/{'0' * 40}", "commitOid": "0" * 40}

    def publish(self, *options, token="test-token"):
        environment = os.environ | {
            "HF_ENDPOINT": self.url, "HF_TOKEN": token, "HF_HOME": str(Path.cwd() / "hf"), "NO_PROXY": "*",
            "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1",
        }  # fmt: skip
        command = [sys.executable, "-m", "gbd_bench", "leaderboard", "publish", SPACE, *options]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)


@pytest.fixture
def server():
    with HTTPServer("127.0.0.1", threaded=True) as server:
        yield server


@pytest.fixture
def hub(server):
    write_run("run", accuracy=1)
    submit("run", "mine")
    return FakeHub(server)


def test_a_dry_run_lists_the_files_of_the_private_upload(hub, server):
    planned_files = json.loads(hub.publish("--dry-run", "--json").stdout)["files"]
    assert not server.log
    hub.files = {"paper.html": b"", "entries/withdrawn.html": b""}
    process = hub.publish()
    assert process.returncode == 0, process.stderr
    assert (sorted(hub.files), hub.private) == (planned_files, True)
    assert b"entries/mine.html" in hub.files["index.html"]
    assert pd.read_parquet(io.BytesIO(hub.files["results.parquet"]))["all"].tolist() == [100]


def test_a_public_space_requires_the_flag_and_an_unrelated_space_is_unchanged(hub):
    hub.private, hub.files = False, {"app.py": b""}
    assert "is public, so nothing was sent" in hub.publish().stderr
    assert "contains other files" in hub.publish("--public").stderr
    assert list(hub.files) == ["app.py"]


def test_an_invalid_token_gives_a_login_hint(hub):
    process = hub.publish(token="wrong")
    assert (process.returncode, "hf auth login" in process.stderr, "Traceback" in process.stderr) == (2, True, False)
