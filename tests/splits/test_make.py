import hashlib
import json
import random
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gbd_bench import GbdError
from gbd_bench.datasets.custom import prepare_custom_dataset
from gbd_bench.labels.taxonomy import ClassInfo
from gbd_bench.splits.catalogue import load_split, validation_split
from gbd_bench.splits.make import draw_split, make_split
from gbd_bench.splits.pool import Pool
from gbd_bench.splits.split import SETTINGS
from gbd_bench.splits.suite import is_frozen, load_frozen_split
from tests.datasets.benchmarks.fakes import BENCHMARKS
from tests.images.fixtures import make_image, write_images


def make_pool(sizes, parents=None, **links):
    classes = [ClassInfo(name=name, parent=(parents or {}).get(name, ""), order=n) for n, name in enumerate(sizes)]
    return Pool("lab", classes, {f"{name}{n}": name for name in sizes for n in range(sizes[name])}, **links)


def get_known_classes(split):
    return {info.name for info in split.classes if info.known}


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("longtail", {"segmented", "blast", "band"}),
        ("normal", {"segmented", "band"}),
        ("taxonomy", {"segmented", "blast", "hairy"}),
    ],
)
@pytest.mark.parametrize("seed", [0, 7])
def test_split_file_follows_the_protocol(cli, lab, setting, expected, seed):
    (summary,) = cli("split", "lab", "--setting", setting, "--seed", seed, "--json").json
    assert summary["path"] == f"splits/lab/{setting}{'-seed7' if seed else ''}.json"
    rows = []
    for name, images in lab.images.groupby("class"):
        ids = sorted(images["id"], key=lambda id_: hashlib.sha256(f"{seed}:{id_}".encode()).hexdigest())
        count = max(1, len(ids) // 2) if name in expected else 0
        rows.append([name, name in expected, sorted(ids[:count]), sorted(ids[count:])])
    file = json.loads(Path(summary["path"]).read_bytes())
    assert [[info[key] for key in ("name", "known", "labelled", "unlabelled")] for info in file["classes"]] == rows
    assert file["fingerprint"] == hashlib.sha256(json.dumps(["lab", rows], separators=(",", ":")).encode()).hexdigest()


def test_rounding_uses_the_exact_decimal_fraction():
    sizes = {f"c{n:02}-": 100 for n in range(25)}
    pool = make_pool(sizes, dict.fromkeys(sizes, "p"))
    assert get_known_classes(draw_split(pool, "taxonomy", rho=0.28)) == set(list(sizes)[:7])
    split = draw_split(pool, "longtail", alpha=0.28, labelled_fraction=0.29)
    assert [len(info.labelled) for info in split.classes] == [29] * 7 + [0] * 18


def test_siblings_share_their_full_parent_path_and_one_is_always_novel():
    parents = {"a": "x/p", "b": "x/p", "c": "x/p", "d": "y/p"}
    pool = make_pool(dict.fromkeys(parents, 4), parents)
    assert get_known_classes(draw_split(pool, "taxonomy", rho=1)) == {"a", "b", "d"}
    assert get_known_classes(draw_split(pool, "taxonomy", rho=0)) == {"a", "d"}
    drawn = {
        "".join(sorted(get_known_classes(draw_split(pool, "taxonomy", partition="random", seed=n)))) for n in range(20)
    }
    assert drawn == {"abd", "acd", "bcd"}


@pytest.mark.parametrize(
    ("setting", "options", "message"),
    [
        ("taxonomy", {}, "needs a taxonomy"),
        ("normal", {}, "normal status"),
        ("longtail", {"alpha": 0.9}, "no novel class"),
        ("longtail", {"alpha": float("nan")}, "alpha"),
        ("longtail", {"rho": 0.3}, "--rho has no effect"),
        ("longtail", {"partition": "authors"}, "cover only"),
        ("longtail", {"partition": "random"}, "needs --setting taxonomy"),
        ("longtail", {"by_patient": True}, "names no patients"),
        ("long-tail", {}, "Did you mean 'longtail'"),
    ],
)
def test_unsupported_options_are_rejected(setting, options, message):
    with pytest.raises(GbdError, match=message):
        draw_split(make_pool({"a": 4, "b": 4}), setting, **options)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(15, 80))
def test_linked_images_are_never_in_both_subsets(seed, patient_count):
    generator = random.Random(seed)
    sizes = {"a": 60, "b": 40, "c": 30, "d": 20}
    labels = make_pool(sizes).labels
    patient = {id_: str(generator.randrange(patient_count)) for id_ in labels if generator.random() < 0.8}
    pixels = {id_: str(generator.randrange(2000)) for id_ in labels}
    split = draw_split(make_pool(sizes, patients=patient, pixel_hashes=pixels), "longtail")
    for link in (patient, pixels):
        labelled, unlabelled = (
            {link[id_] for id_ in ids if id_ in link} for ids in (split.labelled_ids, split.unlabelled_ids)
        )
        assert not labelled & unlabelled
    assert sorted(split.ids + split.left_out) == sorted(labels)
    assert {labels[id_] for id_ in split.left_out} <= {"c", "d"}
    assert 35 <= len(split.labelled_ids) <= 65
    shuffled = Pool("lab", split.classes[::-1], dict(reversed(labels.items())), patient, pixels)
    assert draw_split(shuffled, "longtail").to_bytes() == split.to_bytes()


def test_split_respects_duplicates_across_formats_patients_and_blank_labels(tmp_path):
    rows = [(f"a{n}.png", "a", f"p{n // 2}") for n in range(8)] + [(f"b{n}.png", "b", f"p{n}") for n in range(5)]
    rows.append(("unlabelled.png", "", ""))
    write_images(tmp_path, [row[0] for row in rows])
    for n in range(8):
        make_image(f"a{n}.png").save(tmp_path / f"a{n}.bmp")
        rows.append((f"a{n}.bmp", "a", ""))
    pd.DataFrame(rows, columns=["path", "label", "patient"]).to_csv("labels.csv")
    key_by_id = prepare_custom_dataset("lab", tmp_path, "labels.csv").images.set_index("id")["key"]
    split = make_split("lab", "longtail")
    patients = Counter(int(name[1]) // 2 for name in key_by_id[split.labelled_ids])
    assert list(patients.values()) == [4, 4]
    assert set(key_by_id[split.left_out]) == {f"b{n}.png" for n in patients}
    assert key_by_id[split.unscored].tolist() == ["unlabelled.png"]


def test_subsample_is_a_subset_of_the_full_split():
    pool = make_pool({"a": 100, "b": 3, "c": 2})
    full, small = draw_split(pool, "longtail"), draw_split(pool, "longtail", subsample=0.1)
    assert [(len(info.labelled), len(info.unlabelled)) for info in small.classes] == [(5, 5), (1, 1), (0, 1)]
    assert set(small.labelled_ids) < set(full.labelled_ids)
    assert set(small.unlabelled_ids) < set(full.unlabelled_ids)


@pytest.mark.parametrize("setting", SETTINGS)
def test_validation_split_uses_only_the_labelled_images(lab, setting):
    split = make_split("lab", setting)
    validation = make_split("lab", setting, validation=True)
    assert validation.ids == split.labelled_ids
    assert (
        set() < get_known_classes(validation) < get_known_classes(split) == {info.name for info in validation.classes}
    )
    assert validation.content == lab.digest_content(validation.ids)
    assert validation.name == f"lab/{setting}-validation"


def test_different_split_file_is_overwritten_only_with_force(cli, lab):
    command = ("split", "lab", "--setting", "longtail")
    cli(*command)
    cli(*command)
    first = load_split("lab/longtail")
    prepare_custom_dataset("lab", write_images(lab.root, ["band/new.png"]))
    assert "--force" in cli(*command, code=2).stderr
    assert load_split("splits/lab/longtail.json") == first
    cli(*command, "--force")
    assert len(load_split("lab/longtail").ids) == 25


def test_frozen_splits_are_reproduced_without_prepared_data(cli):
    summaries = cli("split", "--setting", "taxonomy", "--rho", 0.5, "--json").json
    assert [(summary["labelled"], summary["frozen"]) for summary in summaries] == [
        (2719, True), (8000, True), (14645, True), (1696, True),
    ]  # fmt: skip
    for dataset, summary in zip(BENCHMARKS, summaries, strict=True):
        assert Path(summary["path"]).read_bytes() == load_frozen_split(f"{dataset}/taxonomy").to_bytes()


@pytest.mark.reference
def test_authors_partition_matches_the_released_class_list(shared):
    classes = pd.read_csv(shared / "data/classes/gastrovision.csv")
    split = make_split("gastrovision", "normal", partition="authors")
    assert get_known_classes(split) == set(classes["class"][classes["known_anomaly"] == 1])
    assert (split.name, is_frozen(split)) == ("gastrovision/normal-authors", False)


@pytest.mark.reference
def test_derm12345_is_split_by_patient_without_a_download(shared):
    table = pd.read_csv(shared / "data/labels/derm12345_metadata_all.csv")
    ids = ("derm12345-" + hashlib.sha256(f"derm12345/{key}".encode()).hexdigest()[:16] for key in table["image_id"])
    patient = dict(zip(ids, table["patient_id"], strict=True))
    split = make_split("derm12345", "longtail", by_patient=True)
    for drawn in (split, validation_split(split)):
        assert not {patient[id_] for id_ in drawn.labelled_ids} & {patient[id_] for id_ in drawn.unlabelled_ids}
    assert len(split.labelled_ids) == pytest.approx(5924, rel=0.05)
    assert len(split.classes) == 40
