"""Test the reported quirks of real hosts and of real copies of the datasets."""

from pathlib import Path

import pytest
from PIL import Image

from gbd_bench import prepare
from gbd_bench.datasets.registry import get_dataset
from tests.datasets.benchmarks import fakes
from tests.datasets.mirror import MENDELEY, compute_md5


def test_a_forbidden_download_reports_the_doi_and_manual_instructions(mirror, histoset, cli):
    mirror.serve_mendeley(histoset)
    mirror.failures[f"{MENDELEY}/datasets/abcde12345"] = [403]
    error = cli("prepare", "histoset", code=2).stderr.partition("Error:")[2]
    assert "from https://doi.org/10.17632/abcde12345.2 with a browser" in error
    assert "--from PATH" in error and "again" not in error


def test_the_error_quotes_the_host_and_lists_the_expected_checksums(mirror, mll23, cli):
    mirror.serve_zenodo(mll23)
    mirror.failures["zenodo.org/api/records/14277609/files/basophil.zip/content"] = ["guestbook"]
    error = cli("prepare", "mll23", code=2).stderr
    assert "required Guestbook response" in error and f"basophil.zip: md5:{compute_md5(mll23['basophil.zip'])}" in error


@pytest.mark.parametrize("is_listed", [True, False])
def test_a_rar_archive_in_a_record_is_extracted(is_listed, mirror, histoset):
    names = [f"HistoSet/{name}/{n}.png" for name in get_dataset("histoset").class_sizes for n in range(3)]
    files = {
        "HistoSet.rar": fakes.make_rar({name: fakes.make_image_bytes("PNG", index) for index, name in enumerate(names)})
    }
    mirror.serve_mendeley(files if is_listed else {})
    mirror.routes[f"{MENDELEY}/zip/abcde12345/download/2"] = None if is_listed else fakes.make_zip(files)
    manifest = prepare("histoset")
    assert (len(manifest.images), manifest.departures) == (42, [])


def test_an_extracted_tree_of_duplicates_has_a_departure(histoset):
    files = {
        f"{name}/{n}.png": fakes.make_image_bytes() for name in get_dataset("histoset").class_sizes for n in range(3)
    }
    assert prepare("histoset", fakes.write_file_tree(Path("tree"), files)).departures == [
        "Only 1 of the 42 images are distinct."
    ]


def test_gastrovision_files_are_compared_with_the_published_sizes():
    path = Path("tree/Small bowel_terminal ileum/0f886d51-8576-4208-a850-98aefb696241.jpg")
    path.parent.mkdir(parents=True)

    def has_size_departure(size, byte_count):
        Image.new("RGB", size).save(path)
        path.write_bytes(path.read_bytes().ljust(byte_count, b"\0"))
        return any("authors' table" in departure for departure in prepare("gastrovision", "tree").departures)

    assert not has_size_departure((720, 576), 168_493)
    assert has_size_departure((720, 576), 168_494)
    assert has_size_departure((576, 720), 168_493)
