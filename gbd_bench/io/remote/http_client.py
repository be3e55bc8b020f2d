"""HTTP GET through urllib3, with the project's retry policy, `GBD_MIRROR` and the environment's proxies."""

import html
import json
import os
import re
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, Self, override
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import certifi
import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger
from gbd_bench.core.version import __version__

TIMEOUT_SECONDS = 60.0  # For connecting and for each read.
BACKOFF_FACTOR = 1.0  # urllib3 sleeps for 0, 2, 4, 8, ... times this many seconds.
MAX_BACKOFF_SECONDS = 60.0  # The nine retries of a 5xx then take four minutes.
RATE_LIMIT_DELAY_SECONDS = 60.0  # Added to the backoff after a 429, whose nine retries take 13 minutes.
MAX_RETRY_AFTER_SECONDS = 900.0  # A longer Retry-After is an error.
MAX_STATUS_RETRIES = 9
MAX_REDIRECTS = 10
_RETRYABLE_STATUSES = frozenset({202, 408, 429, *range(500, 600)})
# Mendeley's filter rejects `requests`, and several hosts reject Python's default User-Agent.
_HEADERS = {"User-Agent": f"gbd-bench/{__version__}", "Accept": "*/*"}


class HostError(GbdError):
    """A request failed. The message names the URL.

    Attributes:
        is_permanent: Whether the failure is permanent, so that repeating the command will not help.
        page: The web page for a manual download, if it is known.
    """

    def __init__(self, message: str, is_permanent: bool = False) -> None:
        super().__init__(message)
        self.is_permanent = is_permanent
        self.page = ""


class InvalidResponseError(exceptions.ProtocolError):
    """A successful status with an unusable body, which `fetch_url` retries like a dropped connection."""


def apply_mirror(url: str) -> str:
    """Rewrite `https://HOST/PATH` to `$GBD_MIRROR/HOST/PATH` if `GBD_MIRROR` is set."""
    mirror = os.environ.get("GBD_MIRROR", "").rstrip("/")
    if not mirror or url.startswith(f"{mirror}/"):
        return url
    return f"{mirror}/{url.partition('://')[2]}"


def is_web_page(content: bytes) -> bool:
    return content[:512].lstrip().lower().startswith((b"<!doctype html", b"<html", b"<head", b"<?xml"))


def get_json(url: str) -> Any:
    """Return the parsed response of a host's API."""

    def parse_json(response: BaseHTTPResponse) -> Any:
        content = response.read()
        try:
            return json.loads(content)
        except ValueError:
            description = "a web page" if is_web_page(content) else "invalid JSON"
            raise InvalidResponseError(f"sent {description} in place of a listing") from None

    return fetch_url(url, parse_json, threading.Event(), max_retries=2)


def fetch_url[T](
    url: str,
    read_response: Callable[[BaseHTTPResponse], T],
    stop_event: threading.Event,
    get_offset: Callable[[], int] = lambda: 0,
    max_retries: int = 4,
) -> T:
    """GET `url` and return the result of `read_response`.

    urllib3 retries until it has the response headers. This loop applies the same `Retry` to the body.

    Args:
        read_response: Receives a streaming response with status 200, 206 or, for a nonzero offset, 416.
        stop_event: Ends a wait between attempts with `InterruptedError`.
        get_offset: Returns the first byte to request. A new maximum resets the retry counts.
        max_retries: The limit for connection errors, and for read errors.
    """
    retries = initial_retries = _Retry(
        total=None,
        connect=max_retries,
        read=max_retries,
        other=max_retries,
        status=MAX_STATUS_RETRIES,
        redirect=MAX_REDIRECTS,
        status_forcelist=_RETRYABLE_STATUSES,
        backoff_factor=BACKOFF_FACTOR,
        backoff_max=MAX_BACKOFF_SECONDS,
        retry_after_max=sys.maxsize,  # MAX_RETRY_AFTER_SECONDS applies to the unclamped value.
    )
    retries.url, retries.stop_event = apply_mirror(url), stop_event
    max_offset = get_offset()
    while True:
        offset = get_offset()
        headers = _HEADERS | ({"Range": f"bytes={offset}-"} if offset else {})
        try:
            with _urlopen(
                "GET", url, headers=headers, retries=retries, preload_content=False, decode_content=False
            ) as response:
                if response.status in (200, 206) or (offset and response.status == 416):
                    return read_response(response)
                raise HostError(f"{retries.url} {_describe_response(response)}.", is_permanent=True)
        except (exceptions.ProtocolError, exceptions.ReadTimeoutError, exceptions.SSLError) as error:
            if get_offset() > max_offset:
                retries, max_offset = initial_retries, get_offset()
            retries = retries.increment("GET", url, error=error)
            retries.sleep()
        except exceptions.HTTPError as error:  # An invalid URL, proxy or response header.
            raise HostError(f"{retries.url} could not be requested ({error}).", is_permanent=True) from None


class _Retry(urllib3.Retry):
    """A `Retry` that reports each failure, waits longer after a 429, and can be interrupted."""

    url: str
    stop_event: threading.Event
    failure_message = ""

    @override
    def new(self, **options: Any) -> Self:
        retries = super().new(**options)
        retries.url, retries.stop_event = self.url, self.stop_event
        return retries

    @override
    def increment(
        self,
        method: str | None = None,
        url: str | None = None,
        response: BaseHTTPResponse | None = None,
        error: Exception | None = None,
        *arguments: Any,
        **options: Any,
    ) -> Self:
        # urllib3 discards the response body after this call, so the host's error text is read here.
        message = f"{self.url} {_describe_response(response) if response else _describe_error(error)}"
        try:
            retries = super().increment(method, url, response, error, *arguments, **options)
        except exceptions.MaxRetryError:
            if response and response.get_redirect_location():
                raise HostError(f"{self.url} redirected more than {MAX_REDIRECTS} times.") from None
            attempt_count = 1 + sum(entry.redirect_location is None for entry in self.history)
            raise HostError(f"{message}, at the last of {attempt_count} attempts.") from None
        retries.failure_message = message
        return retries

    @override
    def sleep_for_retry(self, response: BaseHTTPResponse) -> bool:
        with suppress(exceptions.InvalidHeader):
            if delay := self.get_retry_after(response):
                self._wait(delay)
                return True
        return False

    @override
    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        if not (response and self.sleep_for_retry(response)):
            is_rate_limited = response is not None and response.status == 429
            self._wait(self.get_backoff_time() + (RATE_LIMIT_DELAY_SECONDS if is_rate_limited else 0))

    def _wait(self, delay: float) -> None:
        if delay > MAX_RETRY_AFTER_SECONDS:
            raise HostError(f"{self.failure_message} and asks the client to wait {delay / 60:.0f} minutes.")
        logger.warning(f"{self.failure_message}. Trying again in {delay:.0f} s.")
        if self.stop_event.wait(delay):
            raise InterruptedError


def _urlopen(method: str, url: str, redirect: bool = True, **options: Any) -> BaseHTTPResponse:
    """`PoolManager.urlopen`, with the mirror and the proxy resolved for `url` and for each redirect."""
    if not apply_mirror(url).startswith(("http://", "https://")):
        subject = "GBD_MIRROR" if os.environ.get("GBD_MIRROR") else "it"
        raise HostError(f"{url} was not requested, as {subject} is not an http or https URL.", is_permanent=True)
    url = apply_mirror(url)
    manager = _create_pool_manager(urllib3.util.parse_url(url))
    # urllib3 follows a redirect by calling `manager.urlopen` with the new URL.
    urlopen, manager.urlopen = manager.urlopen, _urlopen  # type: ignore[method-assign]
    return urlopen(method, url, redirect, **options)


def _create_pool_manager(url: urllib3.util.Url) -> urllib3.PoolManager:
    """urllib3 does not read the proxy variables, so they come from the standard library."""
    context = _create_ssl_context(os.environ.get("REQUESTS_CA_BUNDLE") or certifi.where())
    proxy = getproxies().get(url.scheme or "")
    if not proxy or proxy_bypass(url.netloc or ""):
        return urllib3.PoolManager(timeout=TIMEOUT_SECONDS, ssl_context=context)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    credentials = urllib3.util.parse_url(proxy).auth
    headers = urllib3.make_headers(proxy_basic_auth=credentials and unquote(credentials))
    return urllib3.ProxyManager(
        proxy, proxy_headers=headers, proxy_ssl_context=context, timeout=TIMEOUT_SECONDS, ssl_context=context
    )


@cache
def _create_ssl_context(ca_bundle: str) -> ssl.SSLContext:
    """Trust `ca_bundle` and the system's certificates, which are absent in python.org's macOS build."""
    context = urllib3.util.create_urllib3_context()
    context.load_default_certs()
    context.load_verify_locations(ca_bundle)
    return context


def _describe_error(error: Exception | None) -> str:
    match error:
        case InvalidResponseError():
            return str(error)
        case exceptions.NewConnectionError():  # A subclass of urllib3's TimeoutError.
            return f"could not be reached ({error.__cause__})"
        case exceptions.TimeoutError():
            return f"timed out after {TIMEOUT_SECONDS:g} s"
        case exceptions.ProtocolError():
            return "dropped the connection"
        case _:
            return f"could not be reached ({error})"


def _describe_response(response: BaseHTTPResponse) -> str:
    """Return the status and the host's error text, such as Dataverse's demand for a guestbook response."""
    text = response.read(2**20).decode(errors="replace")
    try:
        text = str(json.loads(text)["message"])
    except ValueError, LookupError, TypeError:
        text = html.unescape(re.sub(r"(?is)<(script|style)\b.*?</\1>|<[^<>]*>", " ", text[:20_000]))
    message = " ".join(text.split())[:300]
    return f"answered {response.status} {response.reason}".strip() + (f' ("{message}")' if message else "")
