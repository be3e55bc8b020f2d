"""List the files of a dataset through its repository's API: names, URLs, sizes and checksums."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from gbd_bench.core.errors import GbdError, format_error, format_items
from gbd_bench.core.logging import logger
from gbd_bench.io.archives import is_archive
from gbd_bench.io.remote.download import RemoteFile
from gbd_bench.io.remote.http_client import HostError, apply_mirror, get_json


@dataclass(frozen=True)
class Listing:
    """The files and licence that a host reports for a dataset. `page` is the URL for a manual download."""

    page: str
    files: list[RemoteFile]
    licence: str | None = None


class Host(ABC):
    """The location of one dataset in a data repository."""

    @property
    @abstractmethod
    def page(self) -> str:
        """The URL of the dataset's web page."""

    @property
    @abstractmethod
    def api(self) -> str:
        """The URL of the first API request."""

    @abstractmethod
    def read(self, response: Any) -> Listing:
        """Build the listing from `response`, the parsed JSON of `api`."""

    def fetch_listing(self) -> Listing:
        """Request the listing from the host, without downloading any of its files."""
        try:
            return self.read(get_json(self.api))
        except HostError as error:
            error.page = error.page or self.page  # Prefer the page of a delegate, such as a resolved DOI.
            raise
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise HostError(f"{apply_mirror(self.api)} answered in an unknown format ({error!r}).") from None


def _create_file(name: str, url: str, size: Any, **digests: str | None) -> RemoteFile:
    """Sanitise `name`, so that it cannot escape the download directory. `digests` maps algorithms to hex digests."""
    parts = (re.sub(r"[^\w.() -]", "_", part).strip(". ") for part in name.split("/"))
    checksums = tuple(f"{algorithm}:{digest.lower()}" for algorithm, digest in digests.items() if digest)
    return RemoteFile("/".join(filter(None, parts)), url, int(size or 0) or None, checksums)


@dataclass(frozen=True)
class Osf(Host):
    node: str

    @property
    def page(self) -> str:
        return f"https://osf.io/{self.node}/"

    @property
    def api(self) -> str:
        return f"https://api.osf.io/v2/nodes/{self.node}/files/osfstorage/"

    def read(self, response: Any) -> Listing:
        return Listing(self.page, list(self._list_files(response)))

    def _list_files(self, response: Any) -> Iterator[RemoteFile]:
        for entry in response["data"]:
            attributes = entry["attributes"]
            if attributes["kind"] == "folder":
                yield from self._list_files(get_json(f"{self.api}{entry['id']}/"))
            else:
                digests = {algorithm: attributes["extra"]["hashes"].get(algorithm) for algorithm in ("sha256", "md5")}
                yield _create_file(attributes["name"], entry["links"]["download"], attributes["size"], **digests)
        if next_page_url := response["links"].get("next"):
            yield from self._list_files(get_json(next_page_url))


@dataclass(frozen=True)
class Zenodo(Host):
    record: int

    @property
    def page(self) -> str:
        return f"https://zenodo.org/records/{self.record}"

    @property
    def api(self) -> str:
        return f"https://zenodo.org/api/records/{self.record}"

    def get_file_url(self, name: str) -> str:
        return f"{self.api}/files/{quote(name)}/content"

    def read(self, response: Any) -> Listing:
        files = []
        for entry in response["files"]:  # Zenodo has used two spellings of each field.
            name, size = entry.get("key") or entry["filename"], entry.get("size") or entry.get("filesize")
            files.append(_create_file(name, self.get_file_url(name), size, md5=entry["checksum"].removeprefix("md5:")))
        return Listing(self.page, files)


@dataclass(frozen=True)
class GitHub(Host):
    """One commit of a repository. Its listing has sizes, but no plain checksums."""

    repository: str
    commit: str

    @property
    def page(self) -> str:
        return f"https://github.com/{self.repository}/tree/{self.commit}"

    @property
    def api(self) -> str:
        return f"https://api.github.com/repos/{self.repository}/git/trees/{self.commit}?recursive=1"

    @property
    def archive(self) -> RemoteFile:
        """The zip of the commit. It has no size or checksum, as GitHub does not keep its bytes stable."""
        name = f"{self.commit}.zip"
        return RemoteFile(name, f"https://github.com/{self.repository}/archive/{name}")

    def get_file_url(self, name: str) -> str:
        return f"https://raw.githubusercontent.com/{self.repository}/{self.commit}/{quote(name)}"

    def read(self, response: Any) -> Listing:
        sizes = [(entry["path"], entry["size"]) for entry in response["tree"] if entry["type"] == "blob"]
        return Listing(self.page, [_create_file(path, self.get_file_url(path), size) for path, size in sizes])


@dataclass(frozen=True)
class Dataverse(Host):
    doi: str
    site: str = "https://dataverse.harvard.edu"

    @property
    def page(self) -> str:
        return f"https://doi.org/{self.doi}"

    @property
    def api(self) -> str:
        return f"{self.site}/api/datasets/:persistentId/?persistentId=doi:{self.doi}"

    def read(self, response: Any) -> Listing:
        files = []
        for entry in response["data"]["latestVersion"]["files"]:
            metadata = entry["dataFile"]
            name, size = metadata["filename"], metadata["filesize"]
            url = f"{self.site}/api/access/datafile/{metadata['id']}"
            if "originalFileFormat" in metadata:  # A table's MD5 is that of the upload, not of its .tab form.
                name, size = str(PurePosixPath(name).with_suffix(".csv")), metadata.get("originalFileSize")
                url += "?format=original"
            files.append(_create_file(name, url, size, md5=metadata["md5"]))
        return Listing(self.page, files)


@dataclass(frozen=True)
class Mendeley(Host):
    """A record of Mendeley Data. `version` defaults to the latest."""

    record: str
    version: int | None = None

    _API_ROOT = "https://data.mendeley.com/public-api"
    _FILE_COUNT_LIMIT = 100  # From this many files, one zip of the record replaces a request per file.

    @classmethod
    def from_doi(cls, doi: str) -> Mendeley:
        """Parse `10.17632/<id>.<version>`, with or without the version, or the record's URL."""
        match = re.search(r"(?:10\.17632|/datasets)/([a-z0-9]{10})(?:[./](\d+))?/?$", doi.strip().lower())
        if match is None:
            raise GbdError(f"{doi!r} is not a Mendeley Data DOI. Give one of the form 10.17632/<id>.<version>.")
        return cls(match[1], int(match[2]) if match[2] else None)

    @property
    def page(self) -> str:
        return f"https://doi.org/10.17632/{self.record}" + (f".{self.version}" if self.version else "")

    @property
    def api(self) -> str:
        return f"{self._API_ROOT}/datasets/{self.record}"

    def read(self, response: Any) -> Listing:
        record = replace(self, version=self.version or int(response["version"]))
        licence = (response.get("data_licence") or {}).get("short_name")
        try:
            files = record._list_files()
        except HostError as error:
            logger.warning(f"{format_error(error)} Requesting the record as one zip instead.")
            files = []
        if not any(is_archive(file.name) for file in files):
            zip_url = f"{self._API_ROOT}/zip/{self.record}/download/{record.version}"
            files = [RemoteFile(f"{self.record}-{record.version}.zip", zip_url)]
        return Listing(record.page, files, licence)

    def _list_files(self) -> list[RemoteFile]:
        """Return the record's files, or an empty list if their number reaches `_FILE_COUNT_LIMIT`."""
        files: list[RemoteFile] = []
        for directory in [{"id": "root", "name": ""}, *get_json(f"{self.api}/folders/{self.version}")]:
            query = f"folder_id={directory['id']}&version={self.version}&$start=0&$limit=1000"
            for entry in get_json(f"{self.api}/files?{query}"):
                name, details = f"{directory['name']}/{entry['filename']}", entry["content_details"]
                files.append(
                    _create_file(name, details["download_url"], details["size"], sha256=details["sha256_hash"])
                )
            if len(files) >= self._FILE_COUNT_LIMIT:
                return []
        return files


@dataclass(frozen=True)
class MendeleySearch(Host):
    """A record of Mendeley Data with an unknown DOI, which a DataCite search by title and authors resolves."""

    title: str
    surnames: tuple[str, ...]

    @property
    def page(self) -> str:
        return f"https://data.mendeley.com (search for {self.title})"

    @property
    def api(self) -> str:
        return f"https://api.datacite.org/dois?query=titles.title:{self.title}*&prefix=10.17632"

    def read(self, response: Any) -> Listing:
        descriptions, matches = [], {}
        for entry in response["data"]:
            metadata = entry["attributes"]
            title = metadata["titles"][0]["title"]
            authors = "; ".join(creator["name"] for creator in metadata["creators"])
            descriptions.append(f"{metadata['doi']} ({title!r} by {authors!r})")
            has_authors = all(re.search(rf"\b{surname}\b", authors, re.IGNORECASE) for surname in self.surnames)
            if has_authors and self.title.lower() in title.lower():
                matches[Mendeley.from_doi(metadata["doi"])] = descriptions[-1]
        if len({match.record for match in matches}) != 1:
            raise HostError(
                f"{apply_mirror(self.api)} names no single {self.title} by {' and '.join(self.surnames)}. "
                f"It lists: {format_items(descriptions) or 'nothing'}. Pass the right one with --doi."
            )
        latest = max(matches, key=lambda match: match.version or 0)
        logger.warning(f"Found at DataCite: {matches[latest]}. Pass --doi to use another.")
        return latest.fetch_listing()
