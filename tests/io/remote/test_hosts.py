import pytest

from gbd_bench.core.errors import GbdError
from gbd_bench.io.remote.download import download_files
from gbd_bench.io.remote.hosts import Dataverse, Mendeley, MendeleySearch, Osf, Zenodo
from gbd_bench.io.remote.http_client import HostError
from tests.datasets.mirror import DATACITE, MENDELEY, ZENODO, compute_md5, make_doi_record

SEARCH = MendeleySearch("HistoSet", ("Rafi", "Bhowmik"))


@pytest.mark.parametrize(
    ("host_name", "host"),
    [
        ("osf", Osf("84e7f")),
        ("zenodo", Zenodo(14277609)),
        ("dataverse", Dataverse("10.7910/DVN/DAXZ7P")),
        ("mendeley", SEARCH),
    ],
)
def test_listed_files_download_and_match_their_checksums(mirror, tmp_path, host_name, host):
    files = {"images.zip": b"PK images", "table.csv": b"a,b\n1,2\n"}
    getattr(mirror, f"serve_{host_name}")(files)
    remote_files = host.fetch_listing().files
    assert all(file.checksums and file.size for file in remote_files)
    download_files(remote_files, tmp_path, "Downloading")
    assert {name: next(tmp_path.rglob(name)).read_bytes() for name in files} == files


def test_zenodo_accepts_the_alternative_field_names(mirror):
    mirror.routes[ZENODO] = {"files": [{"filename": "a.zip", "filesize": 1, "checksum": compute_md5(b"a")}]}
    [file] = Zenodo(14277609).fetch_listing().files
    assert (file.name, file.size, file.checksums) == ("a.zip", 1, (f"md5:{compute_md5(b'a')}",))


def test_a_listed_name_cannot_escape_the_download_directory(mirror):
    mirror.serve_zenodo({"/../../a.zip": b"a", "..\\C:b.zip": b"b"})
    assert [file.name for file in Zenodo(14277609).fetch_listing().files] == ["a.zip", "_C_b.zip"]


@pytest.mark.parametrize("response", [[], {}, {"files": [None]}, {"files": [{"key": "a.zip"}]}])
def test_a_malformed_listing_raises_host_error(mirror, response):
    mirror.routes[ZENODO] = response
    with pytest.raises(HostError, match="14277609 answered in an unknown format"):
        Zenodo(14277609).fetch_listing()


def test_the_search_selects_and_logs_the_latest_version_with_matching_authors(mirror, caplog):
    mirror.serve_mendeley({"a.zip": b"a"}, version=10)
    listing = SEARCH.fetch_listing()
    assert (listing.page, listing.licence) == ("https://doi.org/10.17632/abcde12345.10", "CC BY 4.0")
    assert "10.17632/abcde12345.10" in caplog.text


@pytest.mark.parametrize(
    "records",
    [
        [],
        [make_doi_record("10.17632/aaaaa11111.1", authors=["Else, Someone"])],
        [make_doi_record("10.17632/aaaaa11111.1"), make_doi_record("10.17632/bbbbb22222.1")],
    ],
)
def test_the_search_requires_exactly_one_matching_record(mirror, records):
    mirror.routes[DATACITE] = {"data": records}
    with pytest.raises(HostError, match="--doi") as error:
        SEARCH.fetch_listing()
    assert all(record["attributes"]["doi"] in str(error.value) for record in records)


@pytest.mark.parametrize("names", [["one.png"], ["extra.zip", *(f"{index}.png" for index in range(100))]])
def test_unarchived_mendeley_images_are_listed_as_one_zip(mirror, names):
    mirror.serve_mendeley(dict.fromkeys(names, b"image"))
    assert [file.url for file in SEARCH.fetch_listing().files] == [f"https://{MENDELEY}/zip/abcde12345/download/2"]


@pytest.mark.parametrize(
    ("text", "version"),
    [
        ("10.17632/abcde12345.3", 3),
        (" doi:10.17632/ABCDE12345 ", None),
        ("https://doi.org/10.17632/abcde12345.3", 3),
        ("https://data.mendeley.com/datasets/abcde12345/3", 3),
    ],
)
def test_from_doi_accepts_dois_and_urls(text, version):
    assert Mendeley.from_doi(text) == Mendeley("abcde12345", version)


def test_a_doi_of_another_repository_is_rejected():
    with pytest.raises(GbdError, match="not a Mendeley Data DOI"):
        Mendeley.from_doi("10.5281/zenodo.14277609")
