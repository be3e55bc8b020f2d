import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gbd_bench import load_manifest, prepare
from gbd_bench.datasets.directory import list_prepared_datasets
from gbd_bench.datasets.registry import FROZEN_SPLITS_DIRECTORY, get_dataset
from gbd_bench.io.remote.download import RemoteFile
from gbd_bench.splits.split import SETTINGS
from gbd_bench.splits.suite import find_suite, load_frozen_split
from tests.datasets.benchmarks import fakes
from tests.datasets.mirror import compute_sha256

HOST = get_dataset("chula_rbc").host
ARCHIVE_ADDRESS = f"github.com/{HOST.repository}/archive/{HOST.commit}.zip"
UNPINNED_FILES = {"README.md": b"text", "RBC Diseases/HS/1.JPG": b"image", "Dataset/999.jpg": b"image"}


@pytest.fixture
def files(monkeypatch):
    """The pinned files of a Chula-RBC-12 with two smears of one cell each."""
    files = {}
    for smear in (1, 2):
        Image.new("RGB", (99, 99), (100 * smear, 0, 0)).save(buffer := io.BytesIO(), "JPEG")
        files |= {f"Dataset/{smear}.jpg": buffer.getvalue(), f"Label/{smear}.txt": b"40 40 7\n"}
    pins = tuple(
        RemoteFile(name, size=len(content), checksums=(f"sha256:{compute_sha256(content)}",))
        for name, content in files.items()
    )
    taxonomy = {"elongated": {"teardrop": 2}}
    fakes.patch_dataset("chula_rbc", monkeypatch.setattr, pins=pins, taxonomy=taxonomy, normal=(), size=10_000)
    return files


@pytest.fixture
def downloads(home):
    return home / "datasets/chula_rbc/downloads"


def read_tree(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def assert_prepared(manifest):
    assert (manifest.images["class"].tolist(), manifest.departures) == (["teardrop"] * 2, [])


def test_one_archive_is_downloaded_and_only_pinned_files_are_extracted(mirror, files, downloads):
    address = mirror.serve_github_archive(HOST, files | UNPINNED_FILES)
    assert_prepared(prepare("chula_rbc"))
    assert [request.address for request in mirror.requests] == [ARCHIVE_ADDRESS, address]
    assert read_tree(downloads) == files


def test_a_rate_limited_and_truncated_archive_is_retried(mirror, files, caplog):
    address = mirror.serve_github_archive(HOST, files)
    mirror.failures[address] = [*[429] * 6, "cut off", "ignore range"]
    assert_prepared(prepare("chula_rbc"))
    assert caplog.text.count("answered 429 Too Many Requests") == 6


def test_a_partial_archive_with_other_bytes_is_downloaded_again(mirror, files, downloads):
    address = mirror.serve_github_archive(HOST, UNPINNED_FILES | files)
    fakes.write_file_tree(downloads, {f"{HOST.commit}.zip.part": mirror.routes[address][:900]})
    mirror.serve_github_archive(HOST, files | UNPINNED_FILES)
    assert_prepared(prepare("chula_rbc"))
    assert mirror.get_ranges(address) == ["bytes=900-", None]


@pytest.mark.parametrize(
    ("content", "state"), [(None, "missing"), (b"40 40 8\n", "changed"), (b"40 40 11\n", "changed")]
)
def test_a_missing_or_changed_member_is_an_error(mirror, files, downloads, cli, content, state):
    other_files = {name: files[name] for name in files if name != "Label/1.txt"}
    mirror.serve_github_archive(HOST, other_files | ({"Label/1.txt": content} if content else {}))
    error = cli("prepare", "chula_rbc", code=2).stderr
    assert f"{ARCHIVE_ADDRESS} does not match the pinned files: 1 {state} (Label/1.txt)" in error
    assert "--from PATH" in error
    assert (list_prepared_datasets(), read_tree(downloads)) == ([], other_files)
    mirror.serve_github_archive(HOST, files)
    assert_prepared(prepare("chula_rbc"))


def test_files_downloaded_individually_by_a_previous_release_need_no_request(mirror, files, downloads):
    fakes.write_file_tree(downloads, files)
    assert_prepared(prepare("chula_rbc"))
    assert not mirror.requests


def test_only_missing_and_corrupt_files_are_extracted(mirror, files, downloads):
    existing_files = {"Dataset/1.jpg": files["Dataset/1.jpg"], "Label/1.txt": b"0", "Label/2.txt.part": b"4"}
    inode = (fakes.write_file_tree(downloads, existing_files) / "Dataset/1.jpg").stat().st_ino
    mirror.serve_github_archive(HOST, files)
    assert_prepared(prepare("chula_rbc"))
    assert read_tree(downloads) == files
    assert (downloads / "Dataset/1.jpg").stat().st_ino == inode


@pytest.mark.parametrize("source", ["tree", "repository.zip"])
def test_from_accepts_the_tree_and_the_github_archive(mirror, files, source):
    fakes.write_file_tree(Path("tree"), files | UNPINNED_FILES)
    address = mirror.serve_github_archive(HOST, files | UNPINNED_FILES)
    Path("repository.zip").write_bytes(mirror.routes[address])
    assert_prepared(prepare("chula_rbc", source))
    assert not mirror.requests


@pytest.mark.reference
def test_the_authors_files_give_the_cells_and_the_frozen_splits(shared, mirror, cli):
    source, dataset = shared / "data/hosts/chula_rbc", get_dataset("chula_rbc")
    files = {pin.name: (source / pin.name).read_bytes() for pin in dataset.pins}
    address = mirror.serve_github_archive(dataset.host, files | UNPINNED_FILES)
    tree = [{"path": pin.name, "type": "blob", "size": pin.size} for pin in dataset.pins]
    extra = [{"path": "RBC Diseases", "type": "tree"}, {"path": "RBC Diseases/1.jpg", "type": "blob", "size": 9}]
    mirror.routes[dataset.host.api.removeprefix("https://")] = {"tree": tree + extra}
    assert "1,246 have the pinned size" in cli("prepare", "chula_rbc", "--check").stdout
    mirror.requests.clear()
    report = cli("prepare", "chula_rbc", "--json").json
    assert [request.address for request in mirror.requests] == [ARCHIVE_ADDRESS, address]
    assert (report["images"], report["classes"]["teardrop"], report["departures"]) == (19_076, 279, [])

    manifest = load_manifest("chula_rbc")
    images = manifest.images.set_index("key")
    cell = manifest.create_reader([images["id"]["1_594_95"]])(0)
    assert np.array_equal(cell, np.asarray(Image.open(source / "Dataset/1.jpg"))[63:127, 562:626])
    smears_by_id = dict(zip(images["id"], images["patient"], strict=True))
    for setting in SETTINGS:
        (written,) = cli("split", "chula_rbc", "--setting", setting, "--json").json
        assert (
            Path(written["path"]).read_bytes() == (FROZEN_SPLITS_DIRECTORY / f"chula_rbc/{setting}.json").read_bytes()
        )
        split = load_frozen_split(f"chula_rbc/{setting}")
        assert not {*map(smears_by_id.get, split.labelled_ids)} & {*map(smears_by_id.get, split.unlabelled_ids)}


def test_a_copy_with_different_bytes_has_a_departure():
    files = {
        "repo/Dataset/1.jpg": fakes.make_image_bytes("JPEG"),
        "repo/Label/1.txt": b"40 40 7\n40 40 7\n9 9 0\n50 50 10\n",
    }
    Image.new("RGB", (99, 99)).save(fakes.write_file_tree(Path("copy"), files) / "repo/Dataset/1.jpg")
    manifest = prepare("chula_rbc", "copy")
    assert manifest.images["class"].tolist() == ["teardrop"]
    assert manifest.departures[0].startswith("1,246 files are missing or differ")


def test_each_suite_pins_the_packaged_splits():
    for name in ("gbd-v1", "quick"):
        suite = find_suite(name)
        assert suite.splits == {split: load_frozen_split(split).fingerprint for split in suite.splits}
