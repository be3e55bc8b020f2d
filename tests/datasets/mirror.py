"""Define `Mirror`, a loopback server that implements each dataset host's documented API and injects failures."""

import hashlib
import io
import json
import re
import threading
import time
import zipfile
from collections import defaultdict
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ERROR_PAGE = b"<!DOCTYPE html><html><body>Come back later</body></html>"
DATACITE = "api.datacite.org/dois?query=titles.title:HistoSet*&prefix=10.17632"
DATAVERSE = "dataverse.harvard.edu/api/datasets/:persistentId/?persistentId=doi:10.7910/DVN/DAXZ7P"
MENDELEY = "data.mendeley.com/public-api"
ZENODO = "zenodo.org/api/records/14277609"


def compute_md5(content):
    return hashlib.md5(content).hexdigest()


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


def make_doi_record(doi, title="HistoSet-5×14: A Collection", authors=("Rafi, A. H.", "Bhowmik, P.")):
    creators = [{"name": name} for name in authors]
    return {"attributes": {"doi": doi, "titles": [{"title": title}], "creators": creators}}


@dataclass
class Request:
    address: str
    range: str | None
    time: float
    headers: Message


class Mirror(ThreadingHTTPServer):
    """`routes` maps `host/path?query` to bytes, to JSON, or to the text of a redirect's target.

    `failures[address]` lists the failures of the next requests: a status, `(status, headers)`, or a failure's name.
    """

    def __init__(self, ssl_context=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if ssl_context:
            self.socket = ssl_context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if ssl_context else 'http'}://127.0.0.1:{self.server_port}"
        self.routes, self.failures, self.requests = {}, defaultdict(list), []
        self.stalling, self.closing = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Ignore errors: the tests disconnect clients on purpose."""

    def get_ranges(self, address):
        return [request.range for request in self.requests if request.address == address]

    def serve_osf(self, files):
        """Serve `files` on the second page of a directory's listing, behind two redirects."""

        def make_entry(name, content, guid):
            self.routes[f"osf.io/download/{guid}/"] = f"https://files.osf.io/v1/{guid}"
            self.routes[f"files.osf.io/v1/{guid}"] = f"https://storage.googleapis.com/{guid}?signature=1"
            self.routes[f"storage.googleapis.com/{guid}?signature=1"] = content
            hashes = {"md5": compute_md5(content), "sha256": compute_sha256(content)}
            attributes = {"kind": "file", "name": name, "size": len(content), "extra": {"hashes": hashes}}
            return {"id": guid, "attributes": attributes, "links": {"download": f"https://osf.io/download/{guid}/"}}

        def make_page(entries, next_url=None):
            return {"data": entries, "links": {"next": next_url}}

        root = "api.osf.io/v2/nodes/84e7f/files/osfstorage/"
        self.routes[root] = make_page([{"id": name, "attributes": {"kind": "folder"}} for name in ("wiki", "data")])
        self.routes[f"{root}wiki/"] = make_page([make_entry("figure.png", b"a figure", "fig01")])
        notes = [make_entry(f"note{n}.txt", b"a note", f"note{n}") for n in range(10)]
        self.routes[f"{root}data/"] = make_page(notes, f"https://{root}data/?page=2")
        guids = ["gvx3q", "other"]
        self.routes[f"{root}data/?page=2"] = make_page([make_entry(*file, guids.pop(0)) for file in files.items()])

    def serve_github_archive(self, host, files):
        """Serve a commit's zip behind its redirect, and return the address that sends the bytes."""
        address = f"codeload.github.com/{host.repository}/zip/{host.commit}"
        root = f"{host.repository.partition('/')[2]}-{host.commit}"
        with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
            archive.mkdir(root)
            for name, content in files.items():
                archive.writestr(f"{root}/{name}", content)
        self.routes[f"github.com/{host.repository}/archive/{host.commit}.zip"] = f"https://{address}"
        self.routes[address] = buffer.getvalue()
        return address

    def serve_zenodo(self, files):
        entries = []
        for name, content in files.items():
            self.routes[f"{ZENODO}/files/{name}/content"] = content
            entries.append({"key": name, "size": len(content), "checksum": f"md5:{compute_md5(content)}"})
        self.routes[ZENODO] = {"id": 14277609, "files": entries}

    def serve_dataverse(self, files):
        """Serve `files`. A table is listed as .tab with the MD5 of the upload, which only `?format=original` sends."""
        entries = []
        for index, (name, content) in enumerate(files.items()):
            address = f"dataverse.harvard.edu/api/access/datafile/{index}"
            attributes = {"id": index, "filename": name, "filesize": len(content), "md5": compute_md5(content)}
            self.routes[address] = f"https://s3.amazonaws.com/dataverse/{index}"
            self.routes[f"s3.amazonaws.com/dataverse/{index}"] = content
            if name.endswith(".csv"):
                self.routes[address] = content.replace(b",", b"\t")
                self.routes[f"{address}?format=original"] = content
                attributes |= {"filename": name.replace(".csv", ".tab"), "filesize": len(content) + 7}
                attributes |= {"originalFileFormat": "text/csv", "originalFileSize": len(content)}
            entries.append({"dataFile": attributes})
        self.routes[DATAVERSE] = {"status": "OK", "data": {"latestVersion": {"files": entries}}}

    def serve_mendeley(self, files, record="abcde12345", version=2):
        """Serve `files`. DataCite lists each version, the unversioned record, and an unrelated HistoSet."""
        dois = [f"10.17632/{record}.{n}" for n in range(version, 0, -1)] + [f"10.17632/{record}"]
        unrelated_record = make_doi_record(
            "10.17632/zzzzz99999.7", "HistoSet for segmentation", ["Rafiq, Q.", "Bhowmik, P."]
        )
        self.routes[DATACITE] = {"data": [unrelated_record, *map(make_doi_record, dois)]}
        entries = []
        for index, (name, content) in enumerate(files.items()):
            address = f"data.mendeley.com/public-files/datasets/{record}/files/{index}/file_downloaded"
            self.routes[address] = content
            attributes = {
                "sha256_hash": compute_sha256(content),
                "size": len(content),
                "download_url": f"https://{address}",
            }
            entries.append({"filename": name, "content_details": attributes})
        base = f"{MENDELEY}/datasets/{record}"
        self.routes[base] = {"version": version, "data_licence": {"short_name": "CC BY 4.0"}}
        self.routes[f"{base}/folders/{version}"] = [{"id": "f1", "name": "Data"}]
        for directory_id, listing in (("root", []), ("f1", entries)):
            self.routes[f"{base}/files?folder_id={directory_id}&version={version}&$start=0&$limit=1000"] = listing


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        mirror, address = self.server, self.path.removeprefix("/")  # A proxy receives an absolute URL.
        mirror.requests.append(Request(address, self.headers["Range"], time.monotonic(), self.headers))
        failure = mirror.failures[address].pop(0) if mirror.failures[address] else None
        content = mirror.routes.get(address)
        if "python" in self.headers.get("User-Agent", "python").lower() or "Mozilla" in self.headers["User-Agent"]:
            failure = 403
        if failure == "guestbook":
            message = "You may not download this file without the required Guestbook response."
            self.send_body(400, {}, json.dumps({"status": "ERROR", "message": message}).encode())
        elif content is None or isinstance(failure, int | tuple) or failure == "page":
            status, headers = (
                failure if isinstance(failure, tuple) else ({"page": 200, None: 404}.get(failure, failure), {})
            )
            self.send_body(status, {"Content-Type": "text/html", **headers}, ERROR_PAGE)
        elif isinstance(content, str):
            self.send_body(302, {"Location": content}, b"")
        else:
            self.send_file(content if isinstance(content, bytes) else json.dumps(content).encode(), failure)

    def do_CONNECT(self):
        """Record the tunnel request of an HTTPS proxy's client, and reject it."""
        self.server.requests.append(Request(f"CONNECT {self.path}", None, time.monotonic(), self.headers))
        self.send_body(403, {}, b"")

    def send_file(self, content, failure):
        status, headers, start = 200, {}, 0
        if (range_match := re.fullmatch(r"bytes=(\d+)-", self.headers["Range"] or "")) and failure != "ignore range":
            status, start = 206, 1 if failure == "other range" else int(range_match[1])
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
            if start >= len(content):
                return self.send_body(416, {}, b"")
        body = content[start:]
        if failure == "wrong bytes":
            body = body[:99] + bytes([body[99] ^ 1]) + body[100:]
        if failure == "endless":
            self.send_body(status, headers, body)
            while not self.server.closing.is_set():
                self.wfile.write(bytes(65536))
        if failure != "cut off":  # With no length, the client sees a normal end.
            headers["Content-Length"] = len(body)
        self.send_body(status, headers, body[: len(body) // 2] if failure in ("drop", "stall", "cut off") else body)
        if failure == "stall":
            self.server.stalling.set()
            self.server.closing.wait()
        return None

    def send_body(self, status, headers, body):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
