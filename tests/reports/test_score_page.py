from itertools import pairwise
from pathlib import Path

import pytest

from gbd_bench import evaluate, load_split
from gbd_bench.reports.score_page import plot_recall
from tests.leaderboard.helpers import write_run
from tests.scoring.helpers import make_noisy_predictions, write_predictions


@pytest.mark.browser
@pytest.mark.parametrize("width", [1280, 375])
def test_forty_classes_are_readable(page, cli, width):
    write_predictions(Path("p.csv"), make_noisy_predictions(load_split("derm12345/longtail"), 0.6, 0))
    assert "transductive" in cli("evaluate", "p.csv", "--report", "p.html").stdout
    page.set_viewport_size({"width": width, "height": 700})
    page.goto(Path("p.html").absolute().as_uri())
    assert page.locator(".confusion .diagonal").count() == 40
    assert (
        page.locator(".confusion .diagonal")
        .first.get_attribute("title")
        .startswith("Junctional dysplastic (jd) → Junctional dysplastic (jd): ")
    )
    assert "Confused with" in page.inner_text(".classes") and "over patients" in page.inner_text("main")
    for selector in (".classes .bar", ".plot"):
        box = page.locator(selector).first.bounding_box()
        assert box["x"] + box["width"] <= width
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_report_never_replaces_a_users_file(cli):
    predictions = make_noisy_predictions(load_split("gastrovision/longtail"), 0.6, 0)
    first, second = (write_predictions(Path(name), predictions) for name in ("s0.csv", "s1.csv"))
    assert "cannot write s0.csv" in cli("evaluate", "--report", first, second, code=2).stderr
    assert first.read_bytes() == second.read_bytes()
    for _ in range(2):
        cli("evaluate", first, "--report", "page.html")
    Path("page.html").write_text(Path("page.html").read_text() + "<p>My notes</p>")
    assert "page.html exists" in cli("evaluate", first, "--report", "page.html", code=2).stderr


def test_results_on_mismatched_data_are_marked_as_not_frozen(cli):
    frozen = load_split("chula_rbc/longtail")
    for name, split in {"frozen": frozen, "other": frozen.model_copy(update={"departures": ["Cut."]})}.items():
        write_run(f"{name}/run", split)
        cli("evaluate", f"{name}/run", "--report", f"{name}.html")
        cli("report", name)
        texts = [Path(page).read_text("utf-8") for page in (f"{name}.html", f"{name}/report.html")]
        texts += [
            cli("leaderboard", "show", name, "--format", output_format).stdout
            for output_format in ("terminal", "latex")
        ]
        assert ["not frozen" in text for text in texts] == [name == "other"] * 4


def test_the_tick_labels_of_the_recall_figure_do_not_overlap():
    split = load_split("derm12345/longtail")
    figure = plot_recall(evaluate(make_noisy_predictions(split, 0.6, 0), split))
    figure.draw_without_rendering()
    boxes = [label.get_window_extent().padded(3) for label in figure.axes[0].get_xticklabels()]
    assert len(boxes) > 2 and not any(a.overlaps(b) for a, b in pairwise(boxes))
