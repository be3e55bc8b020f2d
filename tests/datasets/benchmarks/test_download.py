"""Test preparing benchmark datasets from their hosts."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from gbd_bench.datasets.directory import list_prepared_datasets
from gbd_bench.datasets.download import prepare_benchmark
from gbd_bench.datasets.manifest import load_manifest
from gbd_bench.splits.catalogue import load_split
from gbd_bench.splits.suite import is_frozen
from tests.datasets.benchmarks import fakes
from tests.datasets.mirror import DATACITE, MENDELEY, ZENODO, compute_md5

BASOPHIL_ADDRESS = f"{ZENODO}/files/basophil.zip/content"


def make_basophil_archive(count=3, **extra_images):
    members = {f"basophil/basophil_{n:04}.TIF": fakes.make_image_bytes() for n in range(count)}
    return fakes.make_zip(members | {f"basophil/{name}.TIF": content for name, content in extra_images.items()})


def test_size_and_licence_are_logged_and_a_repeat_sends_no_request(mirror, mll23, cli, home):
    mirror.serve_zenodo(mll23)
    first = cli("prepare", "mll23", "--json")
    assert (first.json["images"], first.json["departures"]) == (54, [])
    assert " kB from https://zenodo.org/records/14277609\n  Licence: CC BY 4.0" in first.stderr
    mirror.requests.clear()
    shutil.rmtree(home / "datasets/mll23/downloads")
    assert cli("prepare", "MLL23", "--json").json == first.json
    assert not mirror.requests


def test_insufficient_disk_space_is_detected_before_any_download(mirror, mll23, cli):
    mirror.serve_zenodo(mll23)
    mirror.routes[ZENODO]["files"][0]["size"] = 10**17
    assert "--home" in cli("prepare", "mll23", code=2).stderr
    assert [request.address for request in mirror.requests] == [ZENODO]


def test_failing_datasets_do_not_stop_the_others(mirror, mll23, histoset, cli):
    mirror.serve_zenodo(mll23)
    mirror.serve_mendeley(histoset)
    mirror.failures[BASOPHIL_ADDRESS] = [403]
    result = cli("prepare", "--json", code=2)
    reports = {report["dataset"]: report for report in result.json}
    assert list_prepared_datasets() == ["histoset"]
    assert f"{BASOPHIL_ADDRESS} answered 403" in reports["mll23"]["error"]
    for name in ("gastrovision", "mll23", "derm12345"):
        assert mirror.url in reports[name]["error"]
        assert f"prepare {name} --from PATH" in result.stderr


def test_pinned_urls_replace_a_forbidden_listing(mirror, mll23):
    mirror.serve_zenodo(mll23)
    mirror.failures[ZENODO] = [403]
    assert prepare_benchmark("mll23").departures == []


def test_bytes_that_match_the_host_but_not_the_pin_have_a_departure(mirror, mll23, cli):
    mirror.serve_zenodo(mll23 | {"basophil.zip": make_basophil_archive()})
    stdout = cli("prepare", "mll23").stdout
    [departure] = load_manifest("mll23").departures
    assert compute_md5(make_basophil_archive()) in departure
    assert compute_md5(mll23["basophil.zip"]) in departure
    assert departure in stdout
    assert not is_frozen(load_split("mll23/longtail"))
    mirror.requests.clear()
    assert prepare_benchmark("mll23").departures == [departure]
    assert not mirror.requests


def test_bytes_that_match_neither_host_nor_pin_are_rejected(mirror, mll23, cli):
    mirror.serve_zenodo(mll23)
    mirror.routes[BASOPHIL_ADDRESS] = mll23["basophil.zip"][::-1]
    assert "wrong bytes twice" in cli("prepare", "mll23", code=2).stderr
    assert list_prepared_datasets() == []


def test_different_counts_and_unreadable_images_are_departures(mirror, mll23):
    mirror.serve_zenodo(mll23 | {"basophil.zip": make_basophil_archive(5, corrupt=b"not an image")})
    manifest = prepare_benchmark("mll23")
    assert len(manifest.images) == 56
    assert "corrupt.TIF" in manifest.departures[1]
    assert manifest.departures[2:] == ["basophil has 5 images where we expect 3."]


def test_a_renamed_archive_is_downloaded_with_a_departure(mirror, mll23):
    mll23["renamed.zip"] = mll23.pop("basophil.zip")
    mirror.serve_zenodo(mll23)
    manifest = prepare_benchmark("mll23")
    assert len(manifest.images) == 54
    assert manifest.departures == ["The host does not list basophil.zip. It has renamed.zip."]


@pytest.mark.parametrize("pattern", ["unpacked-downloads/*/basophil/*1.TIF", "manifest.parquet"])
def test_corrupt_files_are_restored_from_the_archives(mirror, mll23, home, pattern):
    mirror.serve_zenodo(mll23)
    before = prepare_benchmark("mll23").images["sha256"].tolist()
    next((home / "datasets/mll23").glob(pattern)).write_bytes(fakes.make_image_bytes("JPEG"))
    assert prepare_benchmark("mll23").images["sha256"].tolist() == before
    assert mirror.get_ranges(BASOPHIL_ADDRESS) == [None]


@pytest.mark.parametrize("arguments", [["mll23"], ["mll23", "--from", "."], ["mine", "--from", "."]])
def test_a_manifest_of_a_newer_format_is_not_replaced(mirror, mll23, cli, home, arguments):
    mirror.serve_zenodo(mll23)
    fakes.write_file_tree(Path.cwd(), mll23)
    cli("prepare", *arguments)
    directory = home / "datasets" / arguments[0]
    table = pq.read_table(path := directory / "manifest.parquet")
    header = json.loads(table.schema.metadata[b"gbd_bench"]) | {"format": 2}
    pq.write_table(table.replace_schema_metadata({"gbd_bench": json.dumps(header)}), path)
    before = path.read_bytes(), sorted(directory.glob("unpacked*/**/*"))
    mirror.requests.clear()
    assert "Upgrade gbd-bench" in cli("prepare", *arguments, code=2).stderr
    assert (path.read_bytes(), sorted(directory.glob("unpacked*/**/*"))) == before
    assert not mirror.requests


def test_the_files_of_a_replaced_archive_on_disk_are_removed(mll23, home, tmp_path):
    prepare_benchmark("mll23", fakes.write_file_tree(tmp_path, mll23))
    (tmp_path / "basophil.zip").write_bytes(make_basophil_archive(5))
    manifest = prepare_benchmark("mll23", tmp_path)
    assert len(list(home.glob("datasets/mll23/unpacked/**/*.TIF"))) == len(manifest.images) == 56


def test_the_files_of_a_replaced_download_are_removed(mirror, histoset, home):
    mirror.serve_mendeley(histoset)
    prepare_benchmark("histoset")
    mirror.serve_mendeley({"other.zip": fakes.make_zip({"lung_n/1.png": fakes.make_image_bytes()})}, "other00000", 1)
    prepare_benchmark("histoset", doi="10.17632/other00000")
    assert [file.name for file in home.glob("datasets/histoset/unpacked-downloads/**/*.png")] == ["1.png"]


def test_a_partial_local_copy_does_not_replace_the_download(mirror, mll23, tmp_path):
    mirror.serve_zenodo(mll23)
    assert prepare_benchmark("mll23", fakes.write_file_tree(tmp_path, mll23) / "basophil.zip").departures
    assert prepare_benchmark("mll23").departures == []


def test_doi_replaces_the_search_and_its_previous_result(mirror, histoset, cli):
    mirror.serve_mendeley(histoset)
    assert "10.17632/abcde12345.2" in cli("prepare", "histoset").stderr
    mirror.serve_mendeley({"other.zip": fakes.make_zip({"lung_n/1.png": fakes.make_image_bytes()})}, "other00000", 1)
    assert cli("prepare", "histoset", "--doi", "10.17632/other00000", "--json").json["images"] == 1
    assert mirror.get_ranges(DATACITE) == [None]


def test_mendeley_without_a_file_listing_gives_a_zip_in_a_zip(mirror, histoset):
    mirror.serve_mendeley(histoset)
    mirror.failures[f"{MENDELEY}/datasets/abcde12345/folders/2"] = [403]
    mirror.routes[f"{MENDELEY}/zip/abcde12345/download/2"] = fakes.make_zip(histoset)
    assert prepare_benchmark("histoset").departures == []


def test_check_reads_only_the_listing(mirror, mll23, cli):
    mirror.serve_zenodo(mll23)
    assert "18 of 18" in cli("prepare", "mll23", "--check").stdout
    del mll23["monocyte.zip"]
    mirror.serve_zenodo(mll23 | {"basophil.zip": b"other", "new.zip": b"new"})
    files = cli("prepare", "mll23", "--check", "--json", code=1).json["files"]
    states = {file["file"]: file["state"] for file in files if file["state"] != "matches"}
    assert states == {"basophil.zip": "differs", "monocyte.zip": "missing", "new.zip": "not pinned"}
    assert {request.address for request in mirror.requests} == {ZENODO}
    assert list_prepared_datasets() == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["mll32"], "Did you mean 'mll23'"),
        (["mll23", "mine", "--from", "."], "alone"),
        (["mll23", "--from", ".", "--labels", "labels.csv"], "its own labels"),
        (["mll23", "--doi", "10.17632/abcde12345"], "histoset"),
        (["--doi", "10.1/other"], "not a Mendeley Data DOI"),
        (["mll23", "--check", "--from", "."], "Leave out"),
        (["mll23", "--from", "nowhere"], "no directory or archive"),
        (["mll23", "--from", ""], "--from"),
    ],
)
def test_invalid_arguments_send_no_request(mirror, cli, arguments, message):
    assert message in cli("prepare", *arguments, code=2).stderr
    assert not mirror.requests
