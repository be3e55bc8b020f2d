import io
import random
import threading
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import pytest

from gbd_bench.io.remote import download, http_client
from gbd_bench.io.remote.download import RemoteFile, download_files
from gbd_bench.io.remote.http_client import HostError, apply_mirror, get_json
from tests.datasets.mirror import compute_md5, compute_sha256

ADDRESS = "host.example/data.zip"


def make_zip(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("content", content)
    return buffer.getvalue()


CONTENT = make_zip(random.Random(0).randbytes(200_000))
SECOND_HALF_RANGE = f"bytes={len(CONTENT) // 2}-"
REMOTE = RemoteFile("data.zip", f"https://{ADDRESS}", len(CONTENT), (f"sha256:{compute_sha256(CONTENT)}",))


@pytest.fixture
def fetch_file(mirror, tmp_path):
    """Return a function that downloads despite `failures`, checks the content, and returns each request's Range."""
    mirror.routes[ADDRESS] = CONTENT

    def download_file(*failures, remote=REMOTE):
        mirror.failures[ADDRESS] = list(failures)
        mirror.requests = []
        download_files([remote], tmp_path, "Downloading")
        assert [file.name for file in tmp_path.iterdir()] == ["data.zip"]
        assert (tmp_path / "data.zip").read_bytes() == CONTENT
        return mirror.get_ranges(ADDRESS)

    return download_file


@pytest.mark.parametrize(
    ("failures", "expected_ranges"),
    [
        ([], [None]),
        (["drop"], [None, SECOND_HALF_RANGE]),
        (["cut off"], [None, SECOND_HALF_RANGE]),
        (["drop", "ignore range"], [None, SECOND_HALF_RANGE]),
        (["drop", "other range"], [None, SECOND_HALF_RANGE, None]),
        (["drop", "page", 503], [None, SECOND_HALF_RANGE, SECOND_HALF_RANGE, SECOND_HALF_RANGE]),
        (["wrong bytes"], [None, None]),
        (["drop", "wrong bytes"], [None, SECOND_HALF_RANGE, None]),
        (["endless"], [None, None]),
        ([(429, {"Retry-After": "soon"})], [None, None]),
    ],
)
def test_a_failed_request_is_resumed_from_the_last_valid_byte(fetch_file, failures, expected_ranges):
    assert fetch_file(*failures) == expected_ranges


def test_a_stalled_response_times_out_and_resumes(fetch_file, monkeypatch, caplog):
    monkeypatch.setattr(http_client, "TIMEOUT_SECONDS", 0.5)
    assert fetch_file("stall") == [None, SECOND_HALF_RANGE]
    assert "timed out after 0.5 s" in caplog.text


def test_progress_resets_the_retry_count(fetch_file):
    assert len(fetch_file(*["drop"] * 12)) == 13


@pytest.mark.parametrize("checksums", [REMOTE.checksums, ()])
def test_a_truncated_zip_of_unknown_size_is_resumed(fetch_file, checksums):
    assert fetch_file("cut off", remote=replace(REMOTE, size=None, checksums=checksums)) == [None, SECOND_HALF_RANGE]


def test_a_zip_without_checksums_is_verified_by_its_crcs(fetch_file):
    assert fetch_file("wrong bytes", remote=replace(REMOTE, size=None, checksums=())) == [None, None]


def test_one_matching_checksum_is_sufficient(fetch_file):
    assert fetch_file(remote=replace(REMOTE, checksums=("sha256:00", f"md5:{compute_md5(CONTENT)}"))) == [None]


def test_retry_after_is_honoured(fetch_file, mirror):
    fetch_file((429, {"Retry-After": "1"}))
    assert mirror.requests[1].time - mirror.requests[0].time >= 1


@pytest.mark.parametrize(
    ("failures", "message"),
    [
        ([403], "answered 403"),
        ([500] * 10, "answered 500"),
        ([429] * 10, 'answered 429 .*"Come back later".*last of 10 attempts'),
        (["page"] * 5, "a web page in place of the file"),
        (["wrong bytes"] * 2, f"wrong bytes twice: sha256:.* where {REMOTE.checksums[0]}"),
        ([(429, {"Retry-After": "7200"})], "wait 120 minutes"),
    ],
)
def test_a_permanent_failure_names_the_url_and_leaves_no_file(fetch_file, tmp_path, failures, message):
    with pytest.raises(HostError, match=f"{ADDRESS} .*{message}"):
        fetch_file(*failures)
    assert not list(tmp_path.iterdir())


def test_a_later_call_resumes_a_failed_download(fetch_file):
    with pytest.raises(HostError):
        fetch_file("drop", 403)
    assert fetch_file() == [SECOND_HALF_RANGE]
    assert fetch_file() == []


def test_a_complete_partial_file_is_not_fetched_again(fetch_file, tmp_path):
    (tmp_path / "data.zip.part").write_bytes(CONTENT)
    assert fetch_file() == [f"bytes={len(CONTENT)}-"]


def test_a_corrupt_target_file_is_fetched_again(fetch_file, tmp_path):
    (tmp_path / "data.zip").write_bytes(CONTENT[::-1])
    assert fetch_file() == [None]


def test_get_json_retries_dropped_connections_and_rejects_a_persistent_error_page(mirror):
    mirror.routes["host.example/api"] = {"files": []}
    mirror.failures["host.example/api"] = ["drop", "cut off", None, "page", "page", "page"]
    assert get_json("https://host.example/api") == {"files": []}
    with pytest.raises(HostError, match="api sent a web page in place of a listing"):
        get_json("https://host.example/api")


def test_an_unreachable_host_is_named_in_the_error(mirror):
    mirror.close()
    with pytest.raises(HostError, match=r"host\.example/api could not be reached \(.*refused"):
        get_json("https://host.example/api")


def test_a_non_http_mirror_disables_downloads(monkeypatch):
    monkeypatch.setenv("GBD_MIRROR", "offline://")
    with pytest.raises(HostError, match="was not requested, as GBD_MIRROR"):
        get_json("https://host.example/api")


def test_a_url_is_unchanged_without_a_mirror(monkeypatch):
    monkeypatch.delenv("GBD_MIRROR", raising=False)
    assert apply_mirror(REMOTE.url) == REMOTE.url


def test_a_download_of_unknown_size_logs_the_bytes_received(fetch_file, monkeypatch, caplog):
    monkeypatch.setattr(download, "REPORT_INTERVAL_SECONDS", 0)
    fetch_file(remote=replace(REMOTE, size=None))
    *progress_messages, final_message = caplog.messages
    assert progress_messages[-1] == "Downloading: 200.1 kB so far"
    assert final_message == "Downloading: 200.1 kB received."


def test_server_errors_are_retried_for_minutes(fetch_file, monkeypatch):
    delays = []
    monkeypatch.setattr(http_client, "BACKOFF_FACTOR", 1)
    stop_event = SimpleNamespace(is_set=lambda: False, set=lambda: None, wait=delays.append)
    monkeypatch.setattr(download, "threading", SimpleNamespace(Event=lambda: stop_event, Lock=threading.Lock))
    assert len(fetch_file(*[503] * 9)) == 10
    assert sum(delays) > 180
