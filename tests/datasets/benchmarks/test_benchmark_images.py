"""Test preparing benchmark datasets from local archives and directories."""

import io
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gbd_bench.core.errors import GbdError
from gbd_bench.datasets.download import prepare_benchmark
from gbd_bench.datasets.registry import get_dataset
from tests.datasets.benchmarks.fakes import make_derm12345, make_image_bytes, make_zip, write_file_tree
from tests.datasets.mirror import compute_md5

DERM_TABLE = b"\xef\xbb\xbfimage_id,patient_id,split,label\r\nDERM_1,PID_1,train,acb\r\nDERM_2,PID_2,test,mel\r\n"


def read_members(files, prefix=""):
    archives = [zipfile.ZipFile(io.BytesIO(content)) for content in files.values()]
    return {prefix + name: archive.read(name) for archive in archives for name in archive.namelist()}


def flatten_archive(content):
    return make_zip(
        {name.rpartition("/")[2]: data for name, data in read_members({"": content}).items() if "TIF" in name}
    )


LAYOUTS = {
    "archives": lambda files: files,
    "deep tree": lambda files: read_members(files, "a/monocyte/b/"),
    "zip in zip of one name": lambda files: {"all.zip": make_zip({"all.zip": make_zip(files)})},
    "archives without directories": lambda files: {
        f"a/{name[:-4]}/images.zip": flatten_archive(data) for name, data in files.items()
    },
    "a wrapper with a pinned name": lambda files: {"basophil.zip": make_zip(files)},
    "half unpacked": lambda files: files | read_members(dict(list(files.items())[:9])),
    "next to unrelated files": lambda files: files | {"unrelated.zip": b"truncated", "figure.png": make_image_bytes()},
    "next to another dataset": lambda files: {"all.zip": make_zip(files), "Gastrovision.zip": b"truncated"},
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_images(mll23, tmp_path, layout):
    source = write_file_tree(tmp_path, LAYOUTS[layout](mll23))
    before = sorted(source.rglob("*"))
    manifest = prepare_benchmark("mll23", source)
    file_names = {row.key: row.path.rpartition("/")[2] for row in manifest.images.itertuples()}
    assert file_names == {
        f"{name}/{n}": f"{name}_000{n}.TIF" for name in get_dataset("mll23").class_sizes for n in (1, 2, 3)
    }
    assert manifest.departures == []
    assert sorted(source.rglob("*")) == before


def test_one_directory_can_contain_several_datasets(mll23, histoset, tmp_path, cli):
    reports = cli("prepare", "histoset", "mll23", "--from", write_file_tree(tmp_path, mll23 | histoset), "--json").json
    assert [(report["images"], report["departures"]) for report in reports] == [(42, []), (54, [])]


@pytest.mark.parametrize("wrap", [dict, lambda files: {"all.zip": make_zip(files)}])
def test_a_pinned_name_with_other_bytes_is_not_frozen(mll23, tmp_path, cli, wrap):
    other = flatten_archive(mll23["basophil.zip"])
    write_file_tree(tmp_path, wrap(mll23 | {"basophil.zip": other}))
    expected = f"basophil.zip has md5:{compute_md5(other)}, but we pinned md5:{compute_md5(mll23['basophil.zip'])}."
    for _ in range(2):
        assert cli("prepare", "mll23", "--from", tmp_path, "--json").json["departures"] == [expected]
    assert cli("split", "mll23", "--setting", "normal", "--json").json[0]["departures"] == [expected]


def test_a_deleted_extracted_image_is_extracted_again(mll23, tmp_path):
    first = prepare_benchmark("mll23", write_file_tree(tmp_path, mll23))
    (first.root / first.images["path"][0]).unlink()
    assert prepare_benchmark("mll23", tmp_path).departures == []


def test_gastrovision_keys_include_the_class_and_unknown_names_are_reported(tmp_path):
    names = ["Barrett’s esophagus/a.1 (NBI).jpg", "Small bowel_terminal ileum/a.1 (NBI).jpg"]
    manifest = prepare_benchmark("gastrovision", write_file_tree(tmp_path, dict.fromkeys(names, make_image_bytes())))
    assert set(manifest.images["key"]) == {"barretts_esophagus/a.1 (NBI)", "small_bowel_terminal_ileum/a.1 (NBI)"}
    assert "2 images are not in the frozen splits" in manifest.departures[-1]
    assert "barretts_esophagus/a.1 (NBI).jpg" in manifest.departures[-1]


@pytest.mark.parametrize(
    ("files", "patients"),
    [
        (make_derm12345(DERM_TABLE), ["PID_1", "PID_2"]),
        ({"acb/DERM_1.jpg": make_image_bytes(), "mel/DERM_2.jpg": make_image_bytes()}, ["", ""]),
        (
            {
                "DERM_1.jpg": make_image_bytes(),
                "DERM_2.jpg": make_image_bytes(),
                "derm12345_metadata_all.tab": DERM_TABLE.replace(b",", b"\t"),
            },
            ["PID_1", "PID_2"],
        ),
    ],
)
def test_derm12345_takes_labels_from_tables_or_directories(tmp_path, files, patients):
    images = prepare_benchmark("derm12345", write_file_tree(tmp_path, files)).images.sort_values("key")
    assert images[["key", "class"]].to_numpy().tolist() == [["DERM_1", "acb"], ["DERM_2", "mel"]]
    assert images["patient"].tolist() == patients


@pytest.mark.parametrize("has_names", [True, False])
def test_a_parquet_copy_without_file_names_has_a_departure(mll23, tmp_path, has_names):
    rows = [
        {"image": {"bytes": content, "path": name.split("/")[1] if has_names else ""}, "label": name.split("/")[0]}
        for name, content in read_members(mll23).items()
        if name.endswith("TIF")
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "train.parquet")
    manifest = prepare_benchmark("mll23", tmp_path)
    assert (len(manifest.images), bool(manifest.departures)) == (54, not has_names)


def test_unrelated_data_is_rejected_with_a_list_of_its_contents(tmp_path):
    with pytest.raises(GbdError, match=r"no images of DERM12345, only images 1 in '.*/images'.*DAXZ7P"):
        prepare_benchmark("derm12345", write_file_tree(tmp_path, {"images/ISIC_0000001.jpg": make_image_bytes()}))
