"""Exporting a run's figures, and sharing its page."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from gbd_bench import GbdError, evaluate, report, run
from gbd_bench.reports.redaction import redact_message, redact_value
from gbd_bench.reports.run_figures import plot_confusion
from tests.leaderboard.helpers import write_run

LEGEND_TEXTS = {
    "recall": ["Known", "Novel"],
    "confusion": ["amber", "Other clusters", "Images of the true class (%)"],
    "curves": ["Total loss", "SCAN: gate", "Epoch"],
    "scores": ["All", "Old", "New"],
    "embedding": ["True class", "amber", "dusk", "Image of a novel class"],
    "embedding-matched": ["amber", "No class"],
    "embedding-errors": ["Correct", "Wrong"],
    "maps": ["Lowest", "Highest", "one colour for each slot"],
}
PLUGIN = """
from pathlib import Path
from gbd_bench import Method, Settings

class Files(Settings):
    prior: Path = Path(__file__).with_name("prior.csv")
    tables: list[str] = []

class Mine(Method):
    display_name = "My method"
    settings: Files
    def predict(self, ctx): return ctx.embed().argmax(1)
"""


def test_every_figure_of_a_run_is_exported_with_its_legend(toy, tiny_backbone, cli):
    options = {"epochs": 2, "scan": True, "predict_every": 1, "settings": {"batch_size": 32}}
    run(toy, "simgcd", out="o", backbone=tiny_backbone, **options)
    assert ", ".join(LEGEND_TEXTS) in " ".join(cli("report", "o", "--out=x.pdf", code=2).stderr.split())
    for name, texts in LEGEND_TEXTS.items():
        svg = report("o", f"{name}.svg", figure=name).read_text()
        assert [text for text in texts if text not in svg] == []
    cli("report", "o", "--figure=confusion", "--out=x.pdf")
    assert Path("x.pdf").read_bytes().startswith(b"%PDF")


def test_the_confusion_figure_matches_scikit_learn():
    write_run("o")
    score = evaluate("o")
    expected = 100 * confusion_matrix(score.truth.labels, score.predicted, labels=[0, 1, 2, -1], normalize="true")[:3]
    np.testing.assert_allclose(plot_confusion(score).axes[0].collections[0].get_array(), expected)


def test_an_invalid_export_writes_nothing():
    write_run("o")
    Path("mine.pdf").write_text("A user's file.")
    for options, expected in [
        ({"out": "x.pdf", "figure": "curves"}, "Unknown figure 'curves'. Choose from: confusion, embedding"),
        ({"out": "x.png", "figure": "recall"}, ".pdf or .svg"),
        ({"out": "x.html", "figure": "recall"}, "--figure needs"),
        ({"out": "x.html", "metrics": ["tail"]}, "is one run"),
        ({"out": "mine.pdf", "figure": "recall"}, "left alone"),
    ]:
        with pytest.raises(GbdError, match=expected):
            report("o", **options)
    assert not list(Path().glob("x.*"))


@pytest.mark.browser
def test_a_plugins_page_shows_its_cost_and_no_absolute_path(toy, tiny_backbone, home, page):
    directory = Path("private notes").absolute()
    directory.mkdir()
    (directory / "mine.py").write_text(PLUGIN)
    backbone, settings = shutil.copy(tiny_backbone, directory), {"tables": [str(directory / "a.csv")]}
    run(toy, f"{directory}/mine.py:Mine", out="o", backbone=backbone, settings=settings)
    pages = [report("o", "untrusted.html")]
    shutil.rmtree(directory)
    pages.append(report("o", "moved.html", trust=True))
    for path in pages:
        html = path.read_text()
        assert "Not drawn" in html and "private" not in html and "notes" not in html and str(home.parent) not in html
    page.goto(pages[0].absolute().as_uri())
    assert page.inner_text("h1") == "My method on toy/longtail" and "'mine.py:Mine'" in page.inner_text("#embedding")
    for text in ("Parameters", "Training time", "Inference time", "Peak memory", "prior.csv", "a.csv"):
        assert text in page.inner_text("#settings")


def test_only_absolute_paths_are_shortened():
    kept = ["mll23/longtail", "https://example.org/a/b", "hf-hub:owner/name", "a / b", "/", 3]
    assert redact_value(kept) == kept
    assert redact_value({"a": [r"C:\Users\A B\w.pt", "uni:/home/a b/w.bin"]}) == {"a": ["w.pt", "uni:w.bin"]}
    message = r"See https://example.org/a/b for mll23/longtail: '/home/a/x.py:X' and C:\Users\a\w.pt."
    assert redact_message(message, []) == "See https://example.org/a/b for mll23/longtail: 'x.py:X' and w.pt."
