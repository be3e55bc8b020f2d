"""Compare the dataset definitions and the twelve frozen splits with the protocol and the published tables."""

import hashlib
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from gbd_bench.datasets.manifest import load_manifest
from gbd_bench.datasets.registry import FROZEN_SPLITS_DIRECTORY, get_dataset
from gbd_bench.splits.make import draw_split
from gbd_bench.splits.pool import create_pool_from_manifest
from gbd_bench.splits.split import SETTINGS
from gbd_bench.splits.suite import list_frozen_names, load_frozen_split
from tests.datasets.benchmarks import fakes
from tests.datasets.benchmarks.fakes import BENCHMARKS
from tests.datasets.mirror import DATACITE, DATAVERSE, ZENODO

ROOT = Path(__file__).parents[3]
# Known classes, labelled images and unlabelled images, for longtail, normal and taxonomy.
EXPECTED_COUNTS = {
    "gastrovision": [(14, 3663, 4337), (11, 2376, 5624), (16, 2719, 5281)],
    "histoset": [(7, 7000, 21000), (5, 5000, 23000), (8, 8000, 20000)],
    "mll23": [(9, 17740, 23881), (6, 9481, 32140), (12, 14645, 26976)],
    "derm12345": [(20, 5924, 6421), (27, 5554, 6791), (26, 1696, 10649)],
}


@pytest.mark.parametrize("name", BENCHMARKS)
def test_the_frozen_splits_have_the_published_counts_and_the_declared_classes(name):
    for setting, counts in zip(SETTINGS, EXPECTED_COUNTS[name], strict=True):
        split = load_frozen_split(f"{name}/{setting}")
        assert (sum(info.known for info in split.classes), len(split.labelled_ids), len(split.unlabelled_ids)) == counts
        assert {info.name: len(info.labelled + info.unlabelled) for info in split.classes} == get_dataset(
            name
        ).class_sizes
        declared = {(info.taxonomy, info.order, info.normal) for info in get_dataset(name).classes}
        assert {(info.taxonomy, info.order, info.normal) for info in split.classes} == declared


def test_one_class_matches_an_independent_implementation_of_the_protocol():
    def hash_text(text):
        return hashlib.sha256(text.encode()).hexdigest()

    ids = [f"mll23-{hash_text(f'mll23/basophil/{n}')[:16]}" for n in range(1, 617)]
    ids.sort(key=lambda id_: hash_text(f"0:{id_}"))
    basophil = load_frozen_split("mll23/normal").classes[0]
    assert (basophil.labelled, basophil.unlabelled) == (sorted(ids[:308]), sorted(ids[308:]))


@pytest.mark.parametrize("setting", SETTINGS)
def test_split_writes_the_frozen_bytes_with_nothing_prepared(cli, setting):
    assert all(written["frozen"] for written in cli("split", "--setting", setting, "--json").json)
    for file in (f"{name}/{setting}.json" for name in BENCHMARKS):
        assert Path("splits", file).read_bytes() == (FROZEN_SPLITS_DIRECTORY / file).read_bytes()


def test_the_wheel_contains_the_frozen_splits_at_the_expected_path(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path)
    program = "from gbd_bench.datasets import registry; print(registry.FROZEN_SPLITS_DIRECTORY)"
    directory = Path(subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).strip())
    assert directory.is_relative_to(tmp_path)
    for file in (f"{name}.json" for name in list_frozen_names()):
        assert (directory / file).read_bytes() == (FROZEN_SPLITS_DIRECTORY / file).read_bytes()


@pytest.mark.reference
@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_dataset_matches_the_reference_tables(shared, name):
    dataset, rows = get_dataset(name), fakes.parse_rows((shared / f"data/classes/{name}.csv").read_bytes())
    assert {(info.taxonomy, info.order, info.normal, dataset.class_sizes[info.name]) for info in dataset.classes} == {
        (row["taxonomy_path"], int(row["sibling_order"]), row["normal"] == "1", int(row["count"])) for row in rows
    }
    assert [dataset.match_class(row["source_name"]) for row in rows] == [row["class"] for row in rows]
    for setting, column in zip(SETTINGS, ("longtail", "anomaly", "taxonomy"), strict=True):
        assert set(dataset.authors_known[setting].split()) == {
            row["class"] for row in rows if row[f"known_{column}"] == "1"
        }
        known = {info.name for info in load_frozen_split(f"{name}/{setting}").classes if info.known}
        assert known == {row["class"] for row in rows if row[f"rule_{column}"] != "0"}
    files = fakes.parse_rows((shared / "data/downloads.csv").read_bytes())
    assert {(pin.name, pin.url, *pin.checksums) for pin in dataset.pins if pin.checksums} == {
        (row["file"], row["url"], row["checksum"])
        for row in files
        if row["dataset"] == name and row["checksum"] and row["host"] != "ISIC"
    }


@pytest.mark.reference
def test_prepare_from_unreliable_hosts_reproduces_the_twelve_frozen_splits(shared, mirror, cli, monkeypatch):
    tables = shared / "data/labels"
    for name, serve, files in [
        (
            "gastrovision",
            mirror.serve_osf,
            fakes.make_gastrovision((tables / "GastroVision_metadata.csv").read_bytes()),
        ),
        ("histoset", mirror.serve_mendeley, fakes.make_histoset()),
        ("mll23", mirror.serve_zenodo, fakes.make_mll23()),
        (
            "derm12345",
            mirror.serve_dataverse,
            fakes.make_derm12345((tables / "derm12345_metadata_all.csv").read_bytes()),
        ),
    ]:
        serve(files)
        fakes.pin_files(name, files, monkeypatch.setattr)  # Tiny images cannot have the real checksums.
    mirror.failures |= {
        "storage.googleapis.com/gvx3q?signature=1": ["cut off", "ignore range"],
        DATACITE: [503],
        ZENODO: [403],
        f"{ZENODO}/files/myeloblast.zip/content": [429, "drop", "page", "drop"],
        DATAVERSE: ["page"],
        "s3.amazonaws.com/dataverse/0": ["wrong bytes"],
    }
    assert [report["departures"] for report in cli("prepare", "--json").json] == [[]] * 4
    assert not any(mirror.failures.values())
    for name in BENCHMARKS:
        pool = create_pool_from_manifest(load_manifest(name))
        for setting in SETTINGS:
            assert (
                draw_split(pool, setting).to_bytes()
                == (FROZEN_SPLITS_DIRECTORY / name / f"{setting}.json").read_bytes()
            )
