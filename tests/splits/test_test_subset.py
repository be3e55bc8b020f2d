import json
import shlex
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from gbd_bench import GbdError
from gbd_bench.datasets.custom import prepare_custom_dataset
from gbd_bench.reports.audit import audit
from gbd_bench.splits.catalogue import load_split, validation_split
from gbd_bench.splits.draw import draw_test_ids
from gbd_bench.splits.export import export
from gbd_bench.splits.loaders import huggingface_dataset, torch_dataset
from gbd_bench.splits.make import draw_split, make_split
from gbd_bench.splits.masking import build_task, build_test_task
from gbd_bench.splits.split import write_split
from gbd_bench.splits.suite import is_frozen, load_frozen_split
from tests.images.fixtures import make_image
from tests.splits.helpers import get_labels
from tests.splits.test_make import get_known_classes, make_pool


@pytest.fixture
def split(lab):
    return make_split("lab", "longtail", test_fraction=0.25)


def get_original_image(lab, image_id):
    return make_image(lab.select_rows([image_id])["key"].iloc[0])


def test_the_test_subset_is_stratified_and_independent_of_the_setting(cli):
    (summary,) = cli("split", "gastrovision", "--setting", "longtail", "--test-fraction", 0.2, "--json").json
    split, frozen = load_split("gastrovision/longtail-test_fraction0.2"), load_frozen_split("gastrovision/longtail")
    assert [len(info.test) for info in split.classes] == [max(1, len(info.ids) // 5) for info in frozen.classes]
    assert (split.labels, get_known_classes(split)) == (frozen.labels, get_known_classes(frozen))
    assert sorted(split.ids + split.test_ids) == frozen.ids
    assert (summary["test"], split.format, is_frozen(split)) == (len(split.test_ids), 2, False)
    assert make_split("gastrovision", "taxonomy", test_fraction=0.2).test_ids == split.test_ids
    assert make_split("gastrovision", "longtail", test_fraction=0.2, seed=1).test_ids != split.test_ids


def test_a_benchmarks_test_subset_is_drawn_by_patient():
    split = make_split("derm12345", "longtail", test_fraction=0.2)
    frozen = load_frozen_split("derm12345/longtail")
    patients = dict(zip(frozen.ids, frozen.patients, strict=True))
    assert {patients[id_] for id_ in split.test_ids}.isdisjoint(patients[id_] for id_ in split.ids)
    assert len(split.test_ids) / len(frozen.ids) == pytest.approx(0.2, abs=0.04)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.sampled_from(["a", "b", "c", ""]), st.integers(0, 25), st.integers(0, 90)), max_size=40),
    st.sampled_from([0.1, 0.5, 0.99]),
)
def test_patients_and_duplicates_stay_in_one_subset_and_every_class_stays_in_training(rows, fraction):
    labels, patients, pixels = ({str(index): str(row[column]) for index, row in enumerate(rows)} for column in range(3))
    test_ids = draw_test_ids(labels, fraction, 0, [pixels, patients])
    training_ids = labels.keys() - test_ids
    for link in (patients, pixels):
        assert {link[id_] for id_ in test_ids}.isdisjoint(link[id_] for id_ in training_ids)
    assert {labels[id_] for id_ in training_ids} >= set(labels.values()) - {""}


def test_images_without_a_label_of_a_test_patient_are_left_out():
    patients = {f"{name}{index}": f"p{index}" for name in ("a", "b", "") for index in range(8)}
    pool = make_pool({"a": 8, "b": 8}, patients=patients)
    pool.labels.update({str(index): "" for index in range(8)})
    split = draw_split(pool, "longtail", test_fraction=0.25)
    assert len(split.test_ids) == 4
    assert {patients[id_] for id_ in split.test_ids}.isdisjoint(patients[id_] for id_ in split.ids)
    assert {id_[1:] for id_ in split.test_ids} < set(split.left_out)


def test_an_impossible_test_fraction_is_rejected():
    with pytest.raises(GbdError, match="holds out no image"):
        draw_split(make_pool({"a": 2, "b": 2}), "longtail", test_fraction=0.5)
    with pytest.raises(GbdError, match="test_fraction"):
        draw_split(make_pool({"a": 9, "b": 9}), "longtail", test_fraction=1)


def test_a_validation_split_has_no_test_image():
    split = make_split("gastrovision", "longtail", test_fraction=0.2)
    validation = validation_split(split)
    assert (validation.ids, validation.test_ids, validation.format) == (split.labelled_ids, [], 1)


def test_the_fingerprint_covers_the_test_ids(split):
    values = json.loads(split.to_bytes())
    next(info for info in values["classes"] if "test" in info)["test"][0] = "lab-other"
    Path("edited.json").write_text(json.dumps(values | {"patients": []}))
    with pytest.raises(GbdError, match="was edited"):
        load_split("edited.json")


def test_tasks_and_loaders_separate_and_mask_the_test_images(lab, split):
    assert build_task(split)[1] == torch_dataset(split).ids == split.ids
    assert set(split.ids).isdisjoint(split.test_ids)
    (task, ids), images = build_test_task(split), torch_dataset(split, test=True)
    assert ids == images.ids == split.test_ids
    assert task.labels.tolist() == images.labels == [-1] * len(ids)
    assert np.array_equal(task.read_image(1), get_original_image(lab, ids[1]))
    assert np.array_equal(images[1][0], get_original_image(lab, ids[1]))
    assert get_labels(huggingface_dataset(split, test=True)) == dict.fromkeys(ids, "")
    assert get_labels(huggingface_dataset(split, with_truth=True, test=True)) == {id_: split.labels[id_] for id_ in ids}
    with pytest.raises(GbdError, match="no test images"):
        torch_dataset("lab", test=True)


def test_a_changed_test_image_invalidates_the_split(lab, split):
    make_image("another").save(lab.get_files(split.test_ids)[0])
    prepare_custom_dataset("lab", lab.root)
    with pytest.raises(GbdError, match="Images of lab have changed"):
        build_test_task(split)


@pytest.mark.parametrize("with_truth", [False, True])
def test_exports_separate_the_test_images(lab, split, with_truth, tmp_path, monkeypatch):
    expected = {id_: split.labels[id_] if with_truth else "" for id_ in split.test_ids}
    export(split, "csv", with_truth=with_truth)
    table = pd.read_csv("csv/test.csv", na_filter=False)
    assert {Path(path).stem: label for path, label in table.itertuples(index=False)} == expected
    assert np.array_equal(Image.open(Path("csv", table["path"][1])), get_original_image(lab, split.test_ids[1]))
    assert sorted(path.stem for path in Path("csv/images").iterdir()) == split.ids

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    export(split, "hub", format="hub", with_truth=with_truth)
    loaded = datasets.load_dataset("hub", cache_dir=tmp_path / "cache")
    assert (list(loaded["train"]["id"]), get_labels(loaded["test"])) == (split.ids, expected)


def test_audit_lists_a_patient_that_was_added_later_and_the_suggested_command_works(cli, lab, split):
    path = write_split(split)
    assert audit(split).images == 24
    patients = {split.test_ids[0]: "p1", split.unlabelled_ids[0]: "p1"}
    patients |= {split.labelled_ids[0]: "p2", split.unlabelled_ids[1]: "p2"}
    table = lab.images[["path", "class"]].assign(patient=lab.images["id"].map(patients))
    table.to_csv("labels.csv", index=False)
    prepare_custom_dataset("lab", lab.root, "labels.csv", classes=lab.root.parent / "classes.csv")

    groups = cli("audit", path, "--json").json["patients_on_both_sides"]
    assert {group[0]["patient"]: {image["side"] for image in group} for group in groups} == {
        "p1": {"test", "unlabelled"},
        "p2": {"labelled", "unlabelled"},
    }
    assert "'p1'" in cli("audit", path).stdout and "Patient p1, 2 images" in Path("audit.html").read_text()

    error = cli("export", path, "--out", "out", code=2).stderr
    cli(*shlex.split(error.split("`")[1])[1:])
    assert audit(path).patients_on_both_sides == []
