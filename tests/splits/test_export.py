import shutil
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from huggingface_hub import DatasetCard
from PIL import Image

from gbd_bench.datasets.custom import prepare_custom_dataset
from gbd_bench.io.images.reader import read_image
from gbd_bench.splits.export import export
from gbd_bench.splits.split import write_split
from tests.images.fixtures import make_image
from tests.splits.helpers import get_expected_labels, get_labels


@pytest.mark.parametrize("with_truth", [False, True])
def test_split_exports_as_csv_tables(cli, lab, split, with_truth):
    cli("export", write_split(split), "--out", "out", *(["--with-truth"] if with_truth else []))
    labelled, unlabelled = (pd.read_csv(f"out/{subset}.csv", na_filter=False) for subset in ("labelled", "unlabelled"))
    assert [Path(path).stem for path in unlabelled["path"]] == split.unlabelled_ids
    rows = pd.concat([labelled, unlabelled]).itertuples(index=False)
    assert {Path(path).stem: label for path, label in rows} == get_expected_labels(lab, None if with_truth else split)
    assert np.array_equal(Image.open(f"out/images/{lab.images['id'][3]}.png"), make_image(lab.images["key"][3]))
    exported_bytes = b"".join(path.read_bytes() for path in Path("out").rglob("*.*"))
    assert (b"plasma" in exported_bytes) == with_truth


def test_hub_export_can_be_loaded_and_prepared(lab, split, tmp_path, monkeypatch):
    monkeypatch.setattr("gbd_bench.splits.export._ROWS_PER_GROUP", 5)
    monkeypatch.setattr("gbd_bench.splits.export._SHARD_BYTES", 10_000)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    export(split, "task", format="hub")
    loaded = datasets.load_dataset("task", split="train", cache_dir=tmp_path / "cache")
    assert get_labels(loaded) == get_expected_labels(lab, split)
    assert np.array_equal(loaded[23]["image"], make_image(lab.images["key"][23]))
    assert split.fingerprint in DatasetCard.load("task/README.md").text

    export("lab", "whole")
    assert len(list(Path("whole/data").iterdir())) > 1
    reimported = prepare_custom_dataset("again", "whole", classes="whole/classes.csv")
    assert reimported.classes == lab.classes
    assert sorted(reimported.images[["pixels", "class"]].values.tolist()) == sorted(
        lab.images[["pixels", "class"]].values.tolist()
    )


def test_export_has_the_decoded_pixels_and_no_metadata_or_patient_names(tmp_path):
    for orientation in (1, 6):
        exif = Image.Exif()
        exif.update({0x0112: orientation, 0x010E: "Secret"})
        make_image(orientation).save(tmp_path / f"{orientation}.jpg", exif=exif, comment="Secret")
    Image.fromarray(np.arange(0, 4096, 16, dtype=np.uint16).reshape(16, 16)).save(tmp_path / "deep.tif")
    Path("labels.csv").write_text("path,label,patient\n1.jpg,=a|b,Secret\n6.jpg,b,Secret\ndeep.tif,,")
    manifest = prepare_custom_dataset("lab", tmp_path, "labels.csv")
    export("lab", "out", format="csv")
    table = pd.read_csv("out/labels.csv", dtype=str, na_filter=False)
    for path, original in zip(table["path"], manifest.images["path"], strict=True):
        assert np.array_equal(Image.open(f"out/{path}"), read_image(tmp_path / original))
        assert path.endswith(".jpg") == (original == "1.jpg")
    assert (sorted(table["patient"]), sorted(table["label"])) == (["", "1", "1"], ["", "'=a|b", "b"])
    assert not any(b"Secret" in path.read_bytes() for path in Path("out").rglob("*.*"))


def test_export_overwrites_nothing_and_leaves_no_partial_output(cli, lab, monkeypatch):
    assert "not empty" in cli("export", "lab", "--out", lab.root, code=2).stderr
    monkeypatch.setattr("gbd_bench.splits.export._write_classes", lambda *_: shutil.copy("absent", "x"))
    cli("export", "lab", "--out", "out", code=2)
    assert not list(Path().iterdir())
