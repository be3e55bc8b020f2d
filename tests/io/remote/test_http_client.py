"""Retries, redirects, proxies and TLS. Every URL that is not rewritten to the mirror is on loopback."""

import base64
import os
import shutil
import signal
import ssl
import subprocess
import sys
from contextlib import closing
from email.utils import formatdate
from pathlib import Path
from time import time
from types import SimpleNamespace

import pytest

from gbd_bench.core.version import __version__
from gbd_bench.io.remote import http_client
from gbd_bench.io.remote.http_client import BACKOFF_FACTOR, RATE_LIMIT_DELAY_SECONDS, HostError, fetch_url, get_json
from tests.conftest import skip_unavailable
from tests.datasets.mirror import Mirror

ADDRESS = "host.example/api"
URL = f"https://{ADDRESS}"


@pytest.fixture(autouse=True)
def clear_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def proxy(mirror, monkeypatch):
    monkeypatch.delenv("no_proxy")
    with closing(Mirror()) as server:
        yield server


@pytest.fixture
def record_delays(mirror, monkeypatch):
    """Fetch despite `failures` with the default retry policy, and return the delays without sleeping."""
    monkeypatch.setattr(http_client, "BACKOFF_FACTOR", BACKOFF_FACTOR)
    monkeypatch.setattr(http_client, "RATE_LIMIT_DELAY_SECONDS", RATE_LIMIT_DELAY_SECONDS)

    def fetch(*failures):
        mirror.routes[ADDRESS] = b"content"
        mirror.failures[ADDRESS] = list(failures)
        delays = []
        stop_event = SimpleNamespace(wait=delays.append)
        assert fetch_url(URL, lambda response: response.read(), stop_event) == b"content"
        return delays

    return fetch


def test_a_429_is_retried_for_13_minutes_with_a_message(record_delays, caplog):
    assert record_delays(*[429] * 9) == [60, 62, 64, 68, 76, 92, 120, 120, 120]
    message = f'{ADDRESS} answered 429 Too Many Requests ("Come back later"). Trying again in 60 s.'
    assert caplog.messages[0].endswith(message)
    assert caplog.records[0].levelname == "WARNING"


def test_retry_after_replaces_the_backoff(record_delays):
    assert record_delays((429, {"Retry-After": "900"}), (503, {"Retry-After": "7"})) == [900, 7]
    date = formatdate(time() + 300, usegmt=True)
    assert record_delays((429, {"Retry-After": date})) == [pytest.approx(300, abs=30)]
    assert record_delays((429, {"Retry-After": "invalid"})) == [60]


def test_ctrl_c_interrupts_the_wait_after_a_429(mirror, tmp_path):
    mirror.failures[ADDRESS] = [(429, {"Retry-After": "600"})]
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from pathlib import Path; from gbd_bench.io.remote.download import RemoteFile, download_files\n"
        f"download_files([RemoteFile('file', {URL!r})], Path({str(tmp_path)!r}), 'Downloading')"
    )
    command = [sys.executable, "-c", program]
    root = Path(__file__).parents[3]
    with subprocess.Popen(command, cwd=root, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Trying again in 600 s" in process.stderr.readline()
            process.send_signal(signal.SIGINT)
            assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert len(mirror.requests) == 1


def test_redirects_go_to_the_mirror_with_user_agent_and_range(mirror):
    mirror.routes |= {ADDRESS: "https://cdn.example/a/1", "cdn.example/a/1": "a b", "cdn.example/a/a%20b": b"0123"}
    assert fetch_url(URL, lambda response: response.read(), None, get_offset=lambda: 2) == b"23"
    headers = [(request.headers["User-Agent"], request.range) for request in mirror.requests]
    assert headers == [(f"gbd-bench/{__version__}", "bytes=2-")] * 3


def test_a_redirect_loop_is_an_error(mirror):
    mirror.routes[ADDRESS] = URL
    with pytest.raises(HostError, match="api redirected more than 10 times"):
        get_json(URL)
    assert len(mirror.requests) == 11


@pytest.mark.parametrize("scheme", ["http://", ""])
def test_http_proxy_receives_the_request_and_its_credentials(mirror, proxy, monkeypatch, scheme):
    monkeypatch.setenv("http_proxy", f"{scheme}user:p%40ss@127.0.0.1:{proxy.server_port}")
    proxy.routes[f"{mirror.url}/{ADDRESS}"] = ["proxied"]
    assert get_json(URL) == ["proxied"]
    assert proxy.requests[0].headers["Proxy-Authorization"] == f"Basic {base64.b64encode(b'user:p@ss').decode()}"
    assert not mirror.requests


def test_no_proxy_is_evaluated_for_each_redirect(mirror, proxy, monkeypatch):
    monkeypatch.delenv("GBD_MIRROR")
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    proxied_url = f"http://localhost:{mirror.server_port}/second"
    mirror.routes |= {"first": proxied_url, "third": ["direct"]}
    proxy.routes[proxied_url] = f"{mirror.url}/third"
    assert get_json(f"{mirror.url}/first") == ["direct"]
    assert [request.address for request in mirror.requests] == ["first", "third"]
    assert [request.address for request in proxy.requests] == [proxied_url]


def test_https_proxy_receives_a_tunnel_request(mirror, proxy, monkeypatch):
    monkeypatch.setenv("GBD_MIRROR", f"https://127.0.0.1:{mirror.server_port}")
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    with pytest.raises(HostError, match="Tunnel connection failed: 403"):
        get_json(URL)
    assert {request.address for request in proxy.requests} == {f"CONNECT 127.0.0.1:{mirror.server_port}"}


def test_an_unsupported_proxy_scheme_is_an_error(proxy, monkeypatch):
    monkeypatch.setenv("http_proxy", f"socks5://127.0.0.1:{proxy.server_port}")
    with pytest.raises(HostError, match="unsupported scheme socks5"):
        get_json(URL)


@pytest.mark.parametrize("variable", ["REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"])
def test_a_certificate_is_trusted_only_if_configured(mirror, monkeypatch, variable):
    if not shutil.which("openssl"):
        skip_unavailable("openssl")
    command = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=mirror "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out certificate.pem"
    )
    subprocess.run(command.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificate.pem", "key.pem")
    with closing(Mirror(context)) as server:
        server.routes[ADDRESS] = ["trusted"]
        monkeypatch.setenv("GBD_MIRROR", server.url)
        with pytest.raises(HostError, match="CERTIFICATE_VERIFY_FAILED"):
            get_json(URL)
        monkeypatch.setenv(variable, str(Path("certificate.pem").resolve()))
        http_client._create_ssl_context.cache_clear()
        assert get_json(URL) == ["trusted"]
    http_client._create_ssl_context.cache_clear()
