import hashlib
import io
import os
import subprocess
import sys
from pathlib import Path

import datasets
import pandas as pd
import pytest

from gbd_bench import GbdError
from gbd_bench.datasets.custom import prepare_custom_dataset
from gbd_bench.datasets.manifest import load_manifest
from gbd_bench.io.remote.huggingface import parse_hub_url
from tests.images.fixtures import encode_image, make_image

IMAGE_BYTES = [encode_image(make_image(n)) for n in range(4)]
EXPECTED_LABELS = {
    hashlib.sha256(data).hexdigest(): label
    for data, label in zip(IMAGE_BYTES, ["mole", "wart", "", "mole"], strict=True)
}


def write_parquet(path, rows=range(4), has_names=False):
    features = datasets.Features(img=datasets.Image(), label=datasets.ClassLabel(names=["wart", "mole"]))
    images = [{"bytes": IMAGE_BYTES[n], "path": f"{n}.png" if has_names else None} for n in rows]
    path.parent.mkdir(exist_ok=True)
    columns = {"img": images, "label": [[1, 0, -1, 1][n] for n in rows]}
    datasets.Dataset.from_dict(columns, features=features).to_parquet(path)
    return path


def get_labels(manifest):
    return dict(zip(manifest.images["sha256"], manifest.images["class"], strict=True))


@pytest.mark.parametrize("has_names", [False, True])
def test_sharding_does_not_change_ids(tmp_path, has_names):
    unsharded = prepare_custom_dataset(
        "skin", write_parquet(tmp_path / "one/train-00000-of-00001.parquet", has_names=has_names)
    )
    write_parquet(tmp_path / "two/train-00000-of-00002.parquet", [0], has_names)
    write_parquet(tmp_path / "two/train-00001-of-00002.parquet", [1, 2, 3], has_names)
    sharded = prepare_custom_dataset("skin", tmp_path / "two")
    assert get_labels(unsharded) == EXPECTED_LABELS
    assert sharded.images[["id", "class", "sha256"]].equals(unsharded.images[["id", "class", "sha256"]])


def test_parquet_that_is_truncated_or_has_no_images_is_rejected(tmp_path):
    datasets.Dataset.from_dict({"path": ["a.png"]}).to_parquet(tmp_path / "labels.parquet")
    with pytest.raises(GbdError, match="no image column"):
        prepare_custom_dataset("skin", tmp_path / "labels.parquet")
    (tmp_path / "truncated.parquet").write_bytes(write_parquet(tmp_path / "all.parquet").read_bytes()[:-9])
    with pytest.raises(GbdError, match="damaged"):
        prepare_custom_dataset("skin", tmp_path / "truncated.parquet")


def test_a_dataset_is_downloaded_from_a_mock_hub(tmp_path, httpserver):
    name, commit = "data/train.parquet", "a" * 40
    content = write_parquet(tmp_path / "train.parquet").read_bytes()
    info = {"id": "lab/skin", "sha": commit, "siblings": [{"rfilename": name}]}
    listing = [{"type": "file", "path": name, "size": len(content), "oid": "b" * 40}]
    httpserver.expect_request("/api/datasets/lab/skin/revision/v2").respond_with_json(info)
    httpserver.expect_request(f"/api/datasets/lab/skin/tree/{commit}").respond_with_json(listing)
    httpserver.expect_request(f"/datasets/lab/skin/resolve/{commit}/{name}").respond_with_data(
        content, headers={"X-Repo-Commit": commit, "ETag": "b" * 40}
    )
    httpserver.no_handler_status_code = 404

    def run_prepare(source):  # The client reads HF_ENDPOINT on import.
        hub = {"HF_ENDPOINT": httpserver.url_for("").rstrip("/"), "HF_HOME": str(tmp_path / "hf")}
        hub["GBD_MIRROR"] = hub["HF_ENDPOINT"]
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        command = [sys.executable, "-m", "gbd_bench", "prepare", "skin", "--from", source]
        return subprocess.run(command, env=environment | hub, capture_output=True, text=True)

    result = run_prepare("hf://datasets/lab/skin@v2")
    assert result.returncode == 0, result.stderr
    assert get_labels(load_manifest("skin")) == EXPECTED_LABELS
    missing = run_prepare("hf://datasets/lab/typo")
    assert missing.returncode == 2
    assert "The Hub did not give lab/typo" in missing.stderr
    httpserver.clear_log()
    mistyped = run_prepare("patients/Smith_1950")
    assert (mistyped.returncode, httpserver.log) == (2, [])
    assert "write hf://datasets/patients/Smith_1950" in mistyped.stderr


@pytest.mark.parametrize(
    "source",
    ["./a/b", "../b", "~/b", "/a/b", "a/b/", "a/b/c", "a\\b", "a/b.zip", "a/b.7z", "a/b.CSV", "a/b.tar.zst",
     "data/smith", "Downloads/scans", "here/typo", "lab/skin", "ä/b", Path("a/b")],
)  # fmt: skip
def test_a_local_path_is_not_a_hub_address(source):
    Path("here").mkdir()
    assert parse_hub_url(source) is None
    with pytest.raises(GbdError, match="no directory or archive"):
        prepare_custom_dataset("skin", source)


@pytest.mark.parametrize(
    ("address", "parts"),
    [
        ("data/skin.v/train/", ("data/skin.v", None, "train")),
        ("lab/skin@v1.0", ("lab/skin", "v1.0", "")),
        ("lab/skin@refs/convert/parquet/default", ("lab/skin", "refs/convert/parquet", "default")),
        ("lab/skin@fix%2Flabels/a/b", ("lab/skin", "fix/labels", "a/b")),
    ],
)
def test_hub_addresses_are_parsed(address, parts):
    assert parse_hub_url(f"hf://datasets/{address}") == parts


@pytest.mark.parametrize(("answer", "message"), [("y", "GBD_MIRROR forbids"), ("", "no directory or archive")])
def test_a_bare_name_is_sent_to_the_hub_only_after_confirmation(cli, monkeypatch, answer, message):
    stdin = io.StringIO(f"{answer}\n")
    stdin.isatty = lambda: True
    monkeypatch.setattr(sys, "stdin", stdin)
    assert message in cli("prepare", "skin", "--from", "lab/skin", code=2).stderr


def test_label_and_patient_columns_are_selected_from_parquet(cli):
    columns = {"image": [{"bytes": data} for data in IMAGE_BYTES], "dx": list("abab"), "diagnosis": list("ccdd")}
    pd.DataFrame(columns | {"subject_id": [1, 1, 2, 2]}).to_parquet("train.parquet")
    assert "--label-column" in cli("prepare", "skin", "--from", "train.parquet", code=2).stderr
    cli("prepare", "skin", "--from", "train.parquet", "--label-column", "dx")
    images = load_manifest("skin").images.sort_values("key")
    assert (images["class"] + images["patient"]).tolist() == ["a1", "b1", "a2", "b2"]
    pd.DataFrame(columns | {"label": [0, 1, -1, 1]}).to_parquet("train.parquet")
    assert cli("prepare", "skin", "--from", "train.parquet", "--json").json["classes"] == {"0": 1, "1": 2}
