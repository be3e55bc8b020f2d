import csv
import shutil

import numpy as np
import pytest
from filelock import FileLock
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, VLPhotographicImageStorage

from gbd_bench.core.errors import GbdError
from gbd_bench.features.cache.directory import clear_caches, get_cache_directory
from gbd_bench.features.extractor import FeatureExtractor
from tests.discovery.helpers import COLOURS, get_cohort_by_path, get_paths_by_cohort, make_colour_pixels, write_rows

TRUTH = {name: {f"{name}/{name} {n}.png" for n in range(12)} for name in COLOURS}


def assert_clustered_by_colour(result):
    assert sorted(map(sorted, get_paths_by_cohort(result).values())) == sorted(map(sorted, TRUTH.values()))


def test_the_command_writes_cohorts_and_lists_skipped_files(cli, image_directory, labels_path, tiny_backbone, tmp_path):
    (image_directory / "corrupt.jpg").write_bytes(b"\xff\xd8 not an image")
    labels_path.write_text(labels_path.read_text() + "corrupt.jpg,corrupt\n")
    output_directory = tmp_path / "out"
    arguments = [
        "discover",
        image_directory,
        "--labels",
        labels_path,
        "--out",
        output_directory,
        "--backbone",
        tiny_backbone,
    ]
    summary = cli(*arguments, "--clusters", 5, "--json").json

    rows = list(csv.DictReader((output_directory / "cohorts.csv").read_text().splitlines()))
    assert list(rows[0])[:5] == ["path", "cohort", "known", "confidence", "novelty"]
    assert {row["path"] for row in rows if row["cohort"] == "red"} == TRUTH["red"]
    assert {row["path"] for row in rows if row["known"] == "True"} == TRUTH["red"] | TRUTH["green"]
    novelty = {known: [float(row["novelty"]) for row in rows if row["known"] == known] for known in ("True", "False")}
    assert max(novelty["True"]) < min(novelty["False"])
    assert [(cohort["known"], cohort["images"]) for cohort in summary["cohorts"]] == [(False, 12)] * 3 + [
        (True, 12)
    ] * 2
    assert (summary["trust"]["held_out"], summary["trust"]["accuracy"]) == (12, 100)
    assert list(summary["skipped"]) == ["corrupt.jpg"]
    assert "corrupt.jpg" in (output_directory / "skipped.csv").read_text()
    assert "corrupt.jpg" in (output_directory / "report.html").read_text()


def test_no_labels_are_needed(run_discovery):
    result = run_discovery(labels=None, validate=True)
    assert_clustered_by_colour(result)
    assert not result.cohorts["known"].any()
    assert result.validation.accuracy is None


@pytest.mark.parametrize("options", [{"method": "kmeans"}, {"method": "simgcd", "epochs": 2, "views": 2}])
def test_other_methods_keep_the_labels(run_discovery, options):
    result = run_discovery(**options)
    assert all(
        get_cohort_by_path(result)[f"{name}/{name} {n}.png"] == name for name in ("red", "green") for n in range(6)
    )
    if options["method"] == "kmeans":
        assert_clustered_by_colour(result)
        assert result.cohorts.groupby("known")["novelty"].mean().is_monotonic_decreasing


def test_scout_settings_take_effect(run_discovery):
    assert len(get_paths_by_cohort(run_discovery(clusters="auto", settings={"cluster_cost": 1000}))) == 2


def test_a_subclass_of_scout_determines_the_predictions(run_discovery, tmp_path):
    (tmp_path / "custom.py").write_text(
        "from gbd_bench.methods.scout import Scout\n"
        "class Custom(Scout):\n"
        "    def predict(self, ctx):\n"
        "        return super().predict(ctx).clusters.clamp_max(2)\n"
    )
    result = run_discovery(method=f"{tmp_path}/custom.py:Custom")
    assert sorted(map(len, get_paths_by_cohort(result).values())) == [12, 12, 36]


def test_another_method_needs_neither_labels_nor_a_count(run_discovery):
    assert_clustered_by_colour(run_discovery(labels=None, method="kmeans", clusters="auto"))


def test_a_method_that_needs_a_taxonomy_is_rejected(run_discovery):
    with pytest.raises(GbdError, match="another --method"):
        run_discovery(method="seal")


def test_suspicious_labels_are_reported(run_discovery, labels_path, caplog):
    labels_path.write_text(labels_path.read_text() + "red/red 9.png,Red\nblue/blue 0.png,unknown\n")
    run_discovery()
    assert "differ only in case" in caplog.text
    assert "Reading 'unknown' as a class" in caplog.text


def test_clearing_the_caches_leaves_no_copy_of_an_image(run_discovery):
    run_discovery()
    clear_caches()
    assert not list(get_cache_directory().iterdir())


def test_a_second_run_uses_cached_features_and_preserves_the_previous_outputs(run_discovery, labels_path, monkeypatch):
    report_path = run_discovery().report
    first_content = report_path.read_bytes()
    monkeypatch.setattr(FeatureExtractor, "_encode_images", lambda *_: pytest.fail("The features were not cached."))
    run_discovery()
    assert not (report_path.parent / "earlier").exists()

    (report_path.parent / "skipped.csv").write_text("an export, saved under the name of an output")
    labels_path.write_text(labels_path.read_text() + "blue/blue 0.png,blue\n")
    assert run_discovery().report.read_bytes() != first_content
    assert (report_path.parent / "earlier/1/report.html").read_bytes() == first_content
    assert (report_path.parent / "earlier/1/skipped.csv").read_text().startswith("an export")


def test_a_label_table_at_an_output_path_is_rejected(run_discovery, labels_path, tmp_path):
    (tmp_path / "out").mkdir()
    with pytest.raises(GbdError, match="another name"):
        run_discovery(shutil.copy(labels_path, tmp_path / "out" / "cohorts.csv"))


def test_a_locked_output_directory_is_rejected(run_discovery, tmp_path):
    with FileLock(tmp_path / "out" / ".lock"), pytest.raises(GbdError, match="Another process"):
        run_discovery()


@pytest.mark.parametrize(
    ("row", "message"),
    [("red/lost.png,red", r"lost\.png.*line 14"), ("red/red 0.png,green", r"red 0\.png.*lines 2, 14")],
)
def test_invalid_label_rows_are_reported_with_line_numbers(run_discovery, labels_path, row, message):
    labels_path.write_text(labels_path.read_text() + row)
    with pytest.raises(GbdError, match=message):
        run_discovery()


@pytest.mark.parametrize("clusters", [1, 61, "many"])
def test_an_invalid_cluster_count_is_rejected(run_discovery, clusters):
    with pytest.raises(GbdError, match="clusters"):
        run_discovery(clusters=clusters)


def test_grouped_labels_are_preserved_but_not_validated(run_discovery, tmp_path):
    rows = [{"path": path, "label": name, "status": "grouped"} for name in COLOURS for path in TRUTH[name]]
    rows[0]["label"] = "novel-1"
    result = run_discovery(write_rows(tmp_path / "export.csv", rows), clusters="auto", validate=True)
    assert get_cohort_by_path(result) == {row["path"]: row["label"] for row in rows}
    assert result.validation.held_out == 0


def test_new_cohorts_do_not_take_the_name_of_a_class(run_discovery, labels_path):
    labels_path.write_text(labels_path.read_text().replace(",red", ",novel-1"))
    result = run_discovery()
    assert get_paths_by_cohort(result)["novel-1"] == TRUTH["red"]
    assert_clustered_by_colour(result)


@pytest.mark.parametrize("copies", [False, True])
@pytest.mark.parametrize("size", [2, 7])
def test_tiny_collections_and_duplicate_images_are_clustered(run_discovery, image_directory, size, copies):
    files = sorted(image_directory.rglob("*.png"))
    for file in files[size:]:
        file.unlink()
    if copies:
        for file in files[1:size]:
            shutil.copy(files[0], file)
    result = run_discovery(labels=None, clusters="auto")
    assert len(result.cohorts) == size
    assert result.cohorts[["confidence", "novelty"]].stack().between(0, 1).all()


def test_dicom_files_are_clustered_and_no_output_contains_their_header(run_discovery, image_directory, home):
    photograph = Dataset()
    photograph.file_meta = FileMetaDataset()
    photograph.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    photograph.SOPClassUID = VLPhotographicImageStorage
    photograph.PatientName = photograph.PatientID = photograph.InstitutionName = "Zzyzx"
    photograph.set_pixel_data(make_colour_pixels("red", np.random.default_rng(1)), "RGB", 8)
    photograph.save_as(image_directory / "IM0001", enforce_file_format=True)
    (image_directory / "corrupt.dcm").write_bytes((image_directory / "IM0001").read_bytes()[:-900])

    result = run_discovery()
    assert get_cohort_by_path(result)["IM0001"] == "red"
    assert list(result.skipped) == ["corrupt.dcm"]
    written = [file for root in (result.report.parent, home) for file in root.rglob("*") if file.is_file()]
    assert not [file for file in written if b"Zzyzx" in file.read_bytes()]
