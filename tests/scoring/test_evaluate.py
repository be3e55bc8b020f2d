import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from gbd_bench.core.errors import GbdError
from gbd_bench.datasets.manifest_builder import ImageEntry, build_manifest
from gbd_bench.runs.evaluate import evaluate
from gbd_bench.splits.catalogue import load_split
from gbd_bench.splits.split import write_split
from gbd_bench.splits.suite import load_frozen_split
from tests.images.fixtures import write_images
from tests.scoring.helpers import build_toy_split, make_noisy_predictions, write_predictions


@pytest.fixture
def split():
    split = build_toy_split("aaaabbbccc", {"a"}, unscored=["toy-e000000000000000"])
    write_split(split)
    return split


@pytest.fixture
def predictions(split):
    return dict(zip(split.unlabelled_ids, [0, 0, 0, 1, 1, 1, 1, 2, 2, 0], strict=True))


def test_json_holds_the_scores_at_its_top_level_and_names_the_split(cli, split, predictions):
    result = cli("evaluate", write_predictions(Path("p.csv"), predictions), "--json").json
    assert [result[key] for key in ("all", "old", "constant")] == [80, 75, 40]
    assert [result["new"], result["balanced"]] == pytest.approx([500 / 6, (75 + 100 + 200 / 3) / 3])
    assert (result["split"]["fingerprint"], result["split"]["frozen"]) == (split.fingerprint, False)
    assert "Scored on toy/longtail (not frozen" in cli("evaluate", "p.csv").stdout


def test_evaluate_accepts_frames_series_and_arrays(split, predictions):
    series = pd.Series(predictions, name="prediction", dtype=float).rename_axis("id")
    arrays = {image: np.array(cluster) for image, cluster in predictions.items()}
    for source in (series, series.to_frame(), series.reset_index(), arrays):
        assert evaluate(source).metrics == evaluate(predictions, split).metrics


def test_all_invalid_rows_are_reported_in_one_error(cli, split, predictions):
    ids = split.unlabelled_ids
    lines = [f"{image},1" for image in ids[2:-1]] + [f"{ids[3]},2", f"{ids[-1]},", "unlisted,1"]
    Path("p.csv").write_text("\n".join(["id,prediction", *lines]))
    outcome = cli("evaluate", "p.csv", "--split", "toy/longtail", "--json", code=2)
    assert outcome.stdout == ""
    assert f"2 ids missing: {ids[0]}, {ids[1]}" in outcome.stderr
    assert "1 id unknown: 'unlisted' in row 11" in outcome.stderr
    assert f"1 id repeated: '{ids[3]}'" in outcome.stderr
    assert f"1 id with an empty prediction: '{ids[-1]}' in row 10" in outcome.stderr


def test_rows_for_labelled_images_are_ignored_only_with_a_named_split(cli, split, predictions):
    write_predictions(Path("p.csv"), predictions | {split.labelled_ids[0]: 2})
    outcome = cli("evaluate", "p.csv", "--split", "splits/toy/longtail.json", "--json")
    assert outcome.json["all"] == 80
    assert "Ignored the rows of 1 labelled" in outcome.stderr
    assert "toy/longtail: 0 missing, 1 labelled or unknown" in cli("evaluate", "p.csv", code=2).stderr


def test_a_string_among_integer_predictions_is_a_cluster_and_logs_a_warning(cli, split, predictions):
    outcome = cli("evaluate", write_predictions(Path("p.csv"), predictions | {min(predictions): "NaN"}), "--json")
    assert (outcome.json["all"], outcome.json["clusters"]) == (70, 4)
    assert "also count as clusters: 'NaN'" in outcome.stderr


def test_images_without_any_label_are_never_scored(split, predictions):
    assert evaluate(predictions | {split.unscored[0]: 7}).metrics == evaluate(predictions).metrics


def test_ids_that_match_two_splits_are_rejected_unless_the_splits_are_copies(split, predictions):
    write_split(split.model_copy(update={"setting": "normal"}))
    assert evaluate(predictions).all == 80
    write_split(build_toy_split("aaaabbbccc", {"a", "b"}, setting="taxonomy"))
    with pytest.raises(GbdError, match=r"fit 2 splits: toy/longtail .*toy/taxonomy"):
        evaluate(predictions)


def test_the_error_for_unknown_ids_lists_the_candidate_splits(split):
    with pytest.raises(GbdError, match=r"No split holds.*longtail\.json.*mll23/taxonomy"):
        evaluate({"17": 0})


def test_more_clusters_than_the_limit_are_rejected(split, predictions, monkeypatch):
    monkeypatch.setattr("gbd_bench.scoring.predictions.MAX_CLUSTER_COUNT", 2)
    with pytest.raises(GbdError, match="names 3 clusters, and the limit is 2"):
        evaluate(predictions)


def test_paths_are_resolved_to_ids_for_a_prepared_dataset(cli):
    for shade in range(8):
        directory = Path("images", "big" if shade < 6 else "small")
        directory.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32, 32), (30 * shade, 0, 0)).save(directory / f"{shade}.png")
    cli("prepare", "mine", "--from", "images")
    cli("split", "mine", "--setting", "longtail")
    files = {f"{file.parent.name}\\{file.name}": file.parent.name for file in Path("images").glob("*/*")}
    table = pd.DataFrame(files.items(), columns=["path", "prediction"])
    assert evaluate(table, load_split("mine/longtail")).all == 100


def test_an_array_is_scored_without_importing_torch():
    code = """import sys, gbd_bench
values = list(range(len(gbd_bench.load_split("chula_rbc/longtail").ids)))
score = gbd_bench.evaluate(values, "chula_rbc/longtail", novelty=values)
print(score.class_count, {"torch", "sklearn"} & sys.modules.keys())"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "601 set()\n"


def test_a_frozen_split_is_detected_without_importing_torch():
    split = load_frozen_split("gastrovision/normal")
    write_predictions(Path("p.csv"), make_noisy_predictions(split, 1.0, 0))
    command = [sys.executable, "-X", "importtime", "-m", "gbd_bench", "evaluate", "p.csv"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "gastrovision/normal (frozen" in process.stdout
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "pandas" in imported
    assert not imported & {"torch", "sklearn", "matplotlib"}


@pytest.mark.browser
def test_the_report_shows_the_score_and_escapes_class_names(cli, page):
    names = ["<script>alert(1)</script>", r"$\oops$ [/bold]"]
    split = build_toy_split([names[0]] * 3 + [names[1]], {names[0]})
    write_split(split)
    write_predictions(Path("p.csv"), dict(zip(split.unlabelled_ids, ["<b>", "<b>", "x", "x"], strict=True)))
    assert names[1] in cli("evaluate", "p.csv", "--report", "report.html").stdout
    page.goto(Path("report.html").absolute().as_uri())
    assert page.locator(".stat b").all_inner_texts() == ["75.0", "66.7", "100.0", "83.3", "80.0", "75.0"]
    assert page.locator(".confusion tbody th").all_inner_texts() == [f"1 {names[0]}", f"2 {names[1]}"]
    assert page.locator(".classes tbody th").all_inner_texts() == [f"{names[0]} known", f"{names[1]} novel"]
    assert page.locator("script").count() == 0


def test_predictions_have_all_test_ids_or_none_and_the_split_is_inferred(cli):
    split = build_toy_split("aabb", {"a"}, test_labels="aabb")
    write_split(split)
    rows = list(zip(split.unlabelled_ids + split.test_ids, [0, 0, 1, 1, 0, 0, 1, 5], strict=True))
    metrics = cli("evaluate", write_predictions(Path("p.csv"), dict(rows)), "--json").json
    assert [metrics[key] for key in ("all", "test_all", "test_old", "test_new", "class_count")] == [100, 75, 100, 50, 2]
    assert "omit the split's 4 test images" in cli("evaluate", write_predictions(Path("p.csv"), dict(rows[:4]))).stdout
    error = cli("evaluate", write_predictions(Path("p.csv"), dict(rows[:-1])), code=2).stderr
    assert f"1 id missing from the test images: {split.test_ids[-1]}" in error


@pytest.mark.browser
def test_the_terminal_and_the_report_show_every_metric(cli, page):
    split = build_toy_split("aaabbc", {"a"}, test_labels="ab")
    write_split(split)
    columns = {"prediction": [0, 0, 9, 1, 1, 2, 0, 0], "novelty": [0, 1, 3, 2, 4, 5, 0, 0]}
    pd.DataFrame({"id": split.unlabelled_ids + split.test_ids, **columns}).to_csv("p.csv")
    output = " ".join(cli("evaluate", "p.csv", "--report", "report.html").stdout.split())
    expected = ["Head 66.7", "Medium 100.0", "Tail 100.0", "AUROC 88.9", "AUPR 91.7", "FPR95 33.3"]
    expected += ["Class count 4", "Class count error 1"]
    assert [text for text in [*expected, "H-mean 80.0", "Test 50.0", "(unmatched"] if text not in output] == []
    page.goto(Path("report.html").absolute().as_uri())
    page_text = " ".join(page.inner_text(".other-metrics").split())
    expected += ["Test All 50.0", "Test Old 100.0", "Test New 0.0"]
    assert [text for text in expected if text not in page_text] == []
    assert "(unmatched clusters) 33.3%" in page.inner_text(".classes")


def test_a_report_with_a_pdf_extension_is_refused(cli, split, predictions):
    path = write_predictions(Path("p.csv"), predictions)
    assert "Use x.html" in cli("evaluate", path, "--report", "x.pdf", code=2).stderr
    assert not Path("x.pdf").exists()


def test_a_detected_split_is_not_frozen_if_the_prepared_images_differ(cli, tmp_path):
    ids = load_frozen_split("gastrovision/longtail").unlabelled_ids
    file = write_predictions(tmp_path / "one.csv", dict.fromkeys(ids, 0))
    assert cli("evaluate", file, "--json").json["split"]["frozen"]
    entries = [ImageEntry("a", str(write_images(tmp_path, ["a.png"]) / "a.png"))]
    build_manifest("gastrovision", entries, [], departures=lambda *_: ["Other bytes."])
    assert not cli("evaluate", file, "--json").json["split"]["frozen"]
