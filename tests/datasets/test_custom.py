import errno
import hashlib
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unicodedata import normalize

import pandas as pd
import pyarrow.parquet as pq
import pytest

from gbd_bench import GbdError, prepare
from gbd_bench.datasets.custom import prepare_custom_dataset
from gbd_bench.datasets.manifest import load_manifest, lock_dataset
from gbd_bench.datasets.path_lookup import resolve_image_ids
from gbd_bench.images import metadata
from gbd_bench.io import parallel
from gbd_bench.labels.path_matching import create_aliases
from tests.images.fixtures import CLASS_SIZES, CLASS_TABLE, make_image, write_class_directories, write_images


@pytest.fixture
def cells(tmp_path):
    return write_class_directories(tmp_path / "cells")


def write_table(text, name="table.csv"):
    Path(name).write_text(text, encoding="utf-8")
    return name


def get_labels(manifest):
    return dict(zip(manifest.images["key"], manifest.images["class"], strict=True))


def test_manifest_describes_each_image(cli, cells, home):
    change_times = {path: path.stat().st_ctime_ns for path in cells.rglob("*")}
    cli("prepare", "lab", "--from", cells, "--classes", write_table(CLASS_TABLE))
    images = pd.read_parquet(home / "datasets/lab/manifest.parquet").set_index("id")
    row = images.loc["lab-" + hashlib.sha256(b"lab/band/2.png").hexdigest()[:16]]
    assert row[["path", "class", "taxonomy", "normal", "width", "height"]].tolist() == [
        "band/2.png", "band", "myeloid/mature/band", True, 24, 16,
    ]  # fmt: skip
    assert row["sha256"] == hashlib.sha256((cells / "band/2.png").read_bytes()).hexdigest()
    assert images.index.is_monotonic_increasing
    assert images["class"].value_counts().to_dict() == CLASS_SIZES
    assert {info.name: info.order for info in load_manifest("lab").classes}["band"] == 1
    assert change_times == {path: path.stat().st_ctime_ns for path in cells.rglob("*")}


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_ids_do_not_depend_on_the_source_location(cells, tmp_path, archive_format):
    expected = prepare_custom_dataset("lab", cells).images[["id", "class", "sha256"]]
    write_images(cells, ["__MACOSX/band/1.png", "band/._1.png", ".thumbnails/1.png"])
    (cells / "band/loop").symlink_to(cells)
    assert prepare_custom_dataset("lab", tmp_path).images[expected.columns].equals(expected)
    (cells / "band/loop").unlink()
    archive = shutil.make_archive("packed", archive_format, tmp_path)
    assert prepare_custom_dataset("lab", archive).images[expected.columns].equals(expected)


def test_replaced_archive_leaves_no_stale_files_and_the_data_directory_can_move(cells, home, tmp_path, monkeypatch):
    prepare_custom_dataset("lab", shutil.make_archive("packed", "zip", cells))
    shutil.rmtree(cells / "band")
    prepare_custom_dataset("lab", shutil.make_archive("packed", "zip", cells))
    assert len(list(home.rglob("*.png"))) == 20
    monkeypatch.setenv("GBD_HOME", str(shutil.move(home, tmp_path / "moved")))
    manifest = load_manifest("lab")
    assert manifest.create_reader(manifest.images["id"].tolist())(0).size == (24, 16)


def test_decomposed_accents_give_the_same_keys(tmp_path):
    write_images(tmp_path, [normalize("NFD", "nævus é/1.png"), "b/1.png"])
    assert get_labels(prepare_custom_dataset("lab", tmp_path)) == {"nævus é/1.png": "nævus é", "b/1.png": "b"}
    write_images(tmp_path, ["nævus é/1.png"])
    with pytest.raises(GbdError, match="Two images have the name"):
        prepare_custom_dataset("lab", tmp_path)


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["a/p1/1.png", "b/p2/1.png"], None),
        (["train/a/1.png", "test/b/1.png"], None),
        (["x/a/1.png", "y/b/1.png"], "class,parent\na,x\nb,y"),
    ],
)
def test_classes_are_inferred_from_nested_directories(tmp_path, names, classes):
    manifest = prepare_custom_dataset("lab", write_images(tmp_path, names), classes=classes and write_table(classes))
    assert get_labels(manifest) == dict(zip(names, "ab", strict=True))


def test_second_call_decodes_only_changed_files(cells, monkeypatch):
    first = prepare_custom_dataset("lab", cells).images.set_index("key")
    decoded_names = []
    read_image_metadata = metadata.read_image_metadata

    def record_read(file, **_):
        decoded_names.append(Path(file).name)
        return read_image_metadata(file)

    monkeypatch.setattr(metadata, "read_image_metadata", record_read)
    write_images(cells, ["band/new.png"])
    make_image("other").save(cells / "blast/5.png")
    (cells / "hairy/0.png").unlink()
    second = prepare_custom_dataset("lab", cells).images.set_index("key")
    assert sorted(decoded_names) == ["5.png", "new.png"]
    assert set(first.index) ^ set(second.index) == {"band/new.png", "hairy/0.png"}
    assert first.loc["blast/5.png", "sha256"] != second.loc["blast/5.png", "sha256"]


def test_worker_processes_give_the_same_manifest(cells, monkeypatch):
    sequential = prepare_custom_dataset("one", cells).images.set_index("key").sort_index()
    monkeypatch.setattr(parallel, "_MIN_FILE_COUNT_FOR_PROCESSES", 1)
    concurrent = prepare("two", cells).images.set_index("key").sort_index()
    assert concurrent.drop(columns="id").equals(sequential.drop(columns="id"))


def test_all_unreadable_images_are_reported_and_the_old_manifest_is_preserved(cli, cells):
    prepare_custom_dataset("lab", cells)
    broken = [cells / f"band/[red]{n}.jpg" for n in range(12)]
    for path in broken:
        path.write_text("not an image")
    message = cli("prepare", "lab", "--from", cells, code=2).stderr
    assert all(str(path) in message for path in broken)
    assert len(load_manifest("lab").images) == 24
    cli("prepare", "other", "--from", cells, "--skip-unreadable")
    assert len(load_manifest("other").images) == 24


@pytest.mark.parametrize(
    "spelling",
    ["x/a.png", ".\\x\\a.png", "{}/x/a.png", "D:\\lab\\{name}\\x\\a.png", "a.png", "X/A.PNG", "a"],
)
def test_label_rows_match_any_spelling_of_the_path(tmp_path, spelling):
    write_images(tmp_path, ["x/a.png", "x/b.png", "y/b.png", "y/c.png"])
    path = spelling.format(tmp_path, name=tmp_path.name)
    labels = write_table(f"Path,Label,Patient\n{path},NA,7\nx/b.png,,8\ny/b.png,None,")
    manifest = prepare_custom_dataset("lab", tmp_path, labels)
    assert get_labels(manifest) == {"x/a.png": "NA", "x/b.png": "", "y/b.png": "None", "y/c.png": ""}
    assert manifest.images.sort_values("key")["patient"].tolist() == ["7", "8", "", ""]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("z/a.png,k", r"name no image: 'z/a.png' \(line 2\)"),
        ("b.png,k", "several images"),
        ("x/a.png,k\nx/b.png,k\na.png,j", r"disagree about an image: x/a.png \(lines 2, 4\)"),
        (",k", "name no image"),
        ("", "no rows"),
    ],
)
def test_invalid_label_rows_are_rejected(tmp_path, rows, message):
    write_images(tmp_path, ["x/a.png", "x/b.png", "y/b.png"])
    with pytest.raises(GbdError, match=message):
        prepare_custom_dataset("lab", tmp_path, write_table(f"path,label\n{rows}"))


def test_probable_mistakes_in_a_label_table_are_logged(cli, tmp_path):
    write_images(tmp_path, ["1.png", "2.png", "3.png", "4.png"])
    labels = write_table("path,label,subject\n1.png,Mel,s\n2.png,mel,s\n3.png,NA,t")
    message = cli("prepare", "lab", "--from", tmp_path, "--labels", labels).stderr
    for expected in ("differ only in case", "'NA' as a class", "patients from 'subject'", "label: 4.png"):
        assert expected in message


def test_review_export_with_aliases_is_read(tmp_path):
    write_images(tmp_path, ["a.png", "c.png"])
    shutil.copy(tmp_path / "a.png", tmp_path / "b.png")
    alias_a, alias_b, alias_c = create_aliases(
        hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(tmp_path.iterdir())
    )
    labels = write_table(f"path,label,status\n{alias_c},k,rejected\n{alias_b},j,labelled\n{alias_a},,unreviewed")
    assert get_labels(prepare_custom_dataset("lab", tmp_path, labels)) == {"a.png": "", "b.png": "j"}


def test_paths_resolve_to_ids(cells):
    manifest = prepare_custom_dataset("lab", cells)
    id_ = manifest.images.set_index("key").loc["band/1.png", "id"]
    paths = ["band\\1.png", str(cells / "band/1.png"), f"images/{id_}.png", "1.png", "band/77.png"]
    assert resolve_image_ids(manifest, paths) == [id_, id_, id_, None, None]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLASS_TABLE.replace("band", "Band"), "no row for 'band'.*'Band'"),
        (CLASS_TABLE + "band,x,1", "line 7, repeats"),
        (CLASS_TABLE.replace("young,0", "young,maybe"), "line 4, has 'maybe'"),
        ("class,colour\nband,red", "no column 'parent' or 'normal'"),
    ],
)
def test_invalid_class_table_is_rejected(cells, text, message):
    with pytest.raises(GbdError, match=message):
        prepare_custom_dataset("lab", cells, classes=write_table(text))


def test_normal_flags_may_be_in_scientific_notation(cells):
    text = CLASS_TABLE.replace(",1\n", ",1E+00\n").replace(",0\n", ",0.000000e+00\n")
    normal = {
        info.name for info in prepare_custom_dataset("lab", cells, classes=write_table(text)).classes if info.normal
    }
    assert normal == {"segmented", "band"}
    with pytest.raises(GbdError, match=r"has '1E\+01'"):
        prepare_custom_dataset("lab", cells, classes=write_table(text.replace("1E+00", "1E+01")))


@pytest.mark.parametrize("corrupt", [Path.unlink, Path.touch, lambda path: make_image("other").save(path)])
def test_missing_or_changed_unpacked_image_is_unpacked_again(cells, home, corrupt):
    archive = shutil.make_archive("packed", "zip", cells)
    expected = prepare("lab", archive).images[["id", "sha256"]]
    corrupt(next(home.rglob("*.png")))
    manifest = prepare("lab", archive)
    assert manifest.images[expected.columns].equals(expected)
    manifest.verify(expected["id"].tolist())


def test_invalid_names_and_sources_are_rejected(cli, cells, tmp_path):
    (tmp_path / "phone").mkdir()
    (tmp_path / "phone/1.heic").touch()
    assert "cannot name a dataset" in cli("prepare", "../up", "--from", cells, code=2).stderr
    assert "no directory or archive" in cli("prepare", "lab", "--from", tmp_path / "typo", code=2).stderr
    assert "1 .heic" in cli("prepare", "lab", "--from", tmp_path / "phone", code=2).stderr


def test_corrupt_files_in_the_data_directory_are_detected_and_rebuilt(cells, home):
    expected = prepare_custom_dataset("lab", cells).images
    for path in home.rglob("*.parquet"):
        path.write_bytes(path.read_bytes().replace(expected["sha256"][0][:8].encode(), b"00000000"))
    with pytest.raises(GbdError, match="damaged"):
        load_manifest("lab")
    prepare_custom_dataset("lab", cells)
    assert load_manifest("lab").images.equals(expected)


def test_full_disk_preserves_the_old_manifest(cli, cells, home, monkeypatch):
    def raise_disk_full(_, path, **options):
        path.write_bytes(b"PAR1")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    prepare_custom_dataset("lab", cells)
    shutil.rmtree(cells / "band")
    monkeypatch.setattr(pq, "write_table", raise_disk_full)
    assert "No space" in cli("prepare", "lab", "--from", cells, code=2).stderr
    assert len(load_manifest("lab").images) == 24
    assert not list(home.rglob("*.part"))


def test_killed_prepare_is_completed_by_one_that_waits_for_the_lock(tmp_path, home):
    archive = shutil.make_archive("packed", "zip", write_class_directories(tmp_path, {"a": 400, "b": 200}))
    command = [sys.executable, "-m", "gbd_bench", "prepare", "lab", "--from", archive]
    with subprocess.Popen(command) as first:
        while first.poll() is None and not any(home.glob("datasets/lab/unpacked/*")):
            time.sleep(0.002)
        first.kill()
    with lock_dataset("lab"):
        second = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        assert "Waiting" in second.stderr.readline()
    second.communicate()
    assert second.returncode == 0
    assert len(load_manifest("lab").images) == len(list(home.rglob("*.png"))) == 600


def test_table_can_name_a_file_that_starts_with_a_space(tmp_path):
    write_images(tmp_path, [" a.png", "b.png"])
    manifest = prepare_custom_dataset("lab", tmp_path, labels=write_table("path,label\n a.png,x\nb.png,y"))
    assert get_labels(manifest) == {" a.png": "x", "b.png": "y"}
