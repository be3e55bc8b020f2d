import base64
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from gbd_bench import evaluate, load_split, report, run
from gbd_bench.methods.registry import METHODS
from gbd_bench.reports.curves import read_log, score_epochs
from gbd_bench.reports.maps import build_layer_maps, select_example_rows, select_map_rows
from gbd_bench.runs.restore import RestoredRun, read_embeddings
from gbd_bench.runs.result import read_result

EXAMPLES = Path(__file__).parents[2] / "examples"
UNTRAINED_METHODS = ("known_only", "kmeans", "scout")
POINT_MARKUP = 'data-label="'


@pytest.fixture
def create_run(toy, tiny_backbone):
    def create(method="simgcd", output_directory="o", **options):
        schedule = {} if method in UNTRAINED_METHODS else {"epochs": 2, "settings": {"batch_size": 32}}
        run(toy, method, out=output_directory, **{"backbone": tiny_backbone, **schedule, **options})
        return Path(output_directory)

    return create


def render_report(directory, **options):
    return report(directory, **options).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("method", "options"),
    [(method, {}) for method in METHODS if method != "constant"]
    + [("simgcd", {"scan": True, "clusters": "auto"}), ("gcd", {"scan_variant": "released"})],
)
def test_the_restored_model_reproduces_the_saved_embeddings(create_run, toy, method, options):
    directory, split = create_run(method, save_embeddings=True, **options), load_split(toy)
    ids = split.ids[::-3]
    restored = RestoredRun(directory, read_result(directory), split, None, False)
    torch.testing.assert_close(
        restored.embed(restored.load_task(ids)), read_embeddings(directory, split, ids), atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("method", "options", "expected"),
    [
        ("kmeans", {}, "Nothing was trained"),
        ("scout", {}, "Nothing was trained"),
        ("lagcd", {}, "share of zeros"),
        ("seal", {"scan_variant": "released"}, "SCAN: knownness"),
    ],
)
def test_every_section_is_rendered_for_each_kind_of_run(create_run, toy, method, options, expected):
    html = render_report(create_run(method, **options))
    assert expected in html and "Not drawn" not in html
    assert html.count(POINT_MARKUP) == len(load_split(toy).unlabelled_ids)
    assert ("--predict-every" in html) == (method not in UNTRAINED_METHODS)


def test_the_report_of_constant_needs_no_images_and_no_torch(toy, home):
    run(toy, "constant", out="o")
    shutil.rmtree(home / "datasets")
    code = "import sys, gbd_bench; gbd_bench.report('o'); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert "Where each class went" in Path("o/report.html").read_text(encoding="utf-8")


def test_the_curves_match_the_log_and_the_score_of_each_epoch(create_run, toy):
    directory = create_run(epochs=5, predict_every=2)
    scores = score_epochs(directory, evaluate(directory), 5)
    files = {2: "o/epochs/0002.csv", 4: "o/epochs/0004.csv", 5: "o/predictions.csv"}
    assert {epoch: score.accuracies for epoch, score in scores.items()} == {
        epoch: evaluate(file, toy).accuracies for epoch, file in files.items()
    }
    entries = map(json.loads, (directory / "log.jsonl").read_text().splitlines())
    assert read_log(directory)["total"] == {entry["epoch"]: entry["total"] for entry in entries}


def test_samples_cover_every_class_and_overlays_align_with_their_patches(toy):
    run(toy, "constant", out="o")
    score = evaluate("o")
    assert np.bincount(score.truth.labels[select_map_rows(score, 8)]).tolist() == [2, 2, 2, 2]
    assert set(score.truth.labels[select_example_rows(score)]) == {0, 1, 2, 3}
    top_right = np.array([[0.0, 1, 0, 0]])
    maps = build_layer_maps(score, np.array([0]), np.zeros((1, 224, 224, 3)), top_right, np.ones((1, 4, 2)))
    image = Image.open(io.BytesIO(base64.b64decode(maps["images"][0]["surprise"].partition(",")[2])))
    assert (np.asarray(image.convert("L"))[56::112, 56::112] > 128).tolist() == [[False, True], [False, False]]


@pytest.mark.parametrize("name", ["mine.py:AttentionPool", "report_plugin:AttentionPool"])
def test_a_plugin_is_executed_only_with_trust(create_run, cli, monkeypatch, name):
    directory = create_run(scan=True)
    source = "open('executed', 'w').close()\n" + (EXAMPLES / "my_layer.py").read_text()
    for file in ("mine.py", "report_plugin.py"):
        Path(file).write_text(source)
    monkeypatch.syspath_prepend(Path.cwd())
    run_manifest = json.loads((directory / "run.json").read_text())
    run_manifest["options"] |= {"scan": False, "layer": name}
    (directory / "run.json").write_text(json.dumps(run_manifest))
    assert "add --trust" in cli("report", directory).stderr
    assert not Path("executed").exists()
    assert "cannot be rebuilt" in cli("report", directory, "--trust").stderr
    assert Path("executed").exists()


def test_a_trusted_plugin_is_loaded_from_the_copy_in_its_run(create_run):
    shutil.copy(EXAMPLES / "my_layer.py", "mine.py")
    directory = create_run(layer="mine.py:AttentionPool")
    html = render_report(directory, trust=True)
    assert POINT_MARKUP in html and "Peak attention" in html and "no `maps` method" in html
    Path("mine.py").unlink()
    assert POINT_MARKUP in render_report(directory, trust=True)
    (directory / "plugin-sources.json").unlink()
    assert "mine.py does not exist" in render_report(directory, trust=True)


def test_weights_and_checkpoints_of_other_runs_are_rejected(create_run, tiny_backbone):
    shutil.copy(tiny_backbone, "weights.safetensors")
    directory, other_directory = (
        create_run(backbone="weights.safetensors"),
        create_run(output_directory="other", seed=1),
    )
    state = load_file(tiny_backbone)
    save_file(state | {"cls_token": state["cls_token"] + 1}, "weights.safetensors", {"num_heads": "2"})
    assert "holds other weights" in render_report(directory)
    assert POINT_MARKUP in render_report(directory, backbone=tiny_backbone)
    shutil.copy(other_directory / "checkpoint.safetensors", directory)
    html = render_report(directory, backbone=tiny_backbone)
    assert "no longer holds the checkpoint" in html and POINT_MARKUP not in html


def test_a_missing_or_corrupt_file_affects_only_its_section(create_run, home, caplog):
    directory = create_run(scan=True, save_embeddings=True, predict_every=1)
    shutil.rmtree(home / "datasets")
    html = render_report(directory)
    assert POINT_MARKUP in html and "Total loss" in html and "is not prepared" in html
    assert [record.levelname for record in caplog.records if "Left out the" in record.message] == ["WARNING"]
    for name in ("log.jsonl", "embeddings.safetensors", "epochs/0001.csv"):
        (directory / name).write_text("{torn")
    (directory / "run.json").unlink()
    html = render_report(directory)
    assert html.count("Not drawn") == 4 and "Where each class went" in html


def test_an_invalid_run_directory_or_output_path_is_rejected(toy, cli):
    run(toy, "constant", out="o")
    assert "finished run" in cli("report", "nowhere", code=2).stderr
    assert ".html" in cli("report", "o", "--out", "o/result.json", code=2).stderr
    assert read_result(Path("o")).method == "constant"


@pytest.mark.browser
def test_the_page_renders_and_its_controls_work_in_a_browser(create_run, cli, page):
    directory = create_run(scan=True, predict_every=1)
    result = json.loads((directory / "result.json").read_text())
    score = evaluate(directory)
    result["backbone"] = name = "<script>throw 1</script>"
    (directory / "result.json").write_text(json.dumps(result))
    cli("report", directory, "--out", "pages/run.html")
    page.goto(Path("pages/run.html").absolute().as_uri())
    assert name in page.inner_text("#settings")
    for caption in ("Total loss", "SCAN: surprise", "SCAN: knownness", "SCAN: gate", "Accuracy (%)"):
        assert caption in page.text_content("#training")
    assert page.eval_on_selector_all("#maps img", "images => images.map(image => image.naturalWidth)") == [224] * 36

    page.get_by_role("button", name="coral").click()
    assert page.locator(".map path:not(.faded)").count() == score.truth.class_sizes[2]
    page.select_option(".map select", "errors")
    fills = page.eval_on_selector_all(".map path", "points => points.map(point => getComputedStyle(point).fill)")
    assert [fill != "rgb(185, 56, 47)" for fill in fills] == score.correct.tolist()
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
