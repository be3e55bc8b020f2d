from itertools import product
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest
from scipy import stats

from gbd_bench import report
from gbd_bench.reports.sweep_page import SweepReport
from tests.leaderboard.helpers import write_run, write_seeds
from tests.scoring.helpers import build_toy_split


def test_a_sweep_is_rendered_as_a_page_or_a_figure(cli):
    write_seeds("runs/a", accuracy=0.5)
    write_seeds("runs/b", accuracy=0.9, layer="scan")
    cli("report", "runs")
    page = Path("runs/report.html").read_text()
    assert "SimGCD + SCAN" in page and "Δ" in page
    for name in ("figure.pdf", "figure.svg"):
        cli("report", "runs", "--out", name)
    assert Path("figure.pdf").read_bytes().startswith(b"%PDF")
    assert "SimGCD + SCAN" in Path("figure.svg").read_text()


def write_grid(**fields):
    for weight, has_prior in product([0.0, 2.0], [False, True]):
        overrides = {"entropy_weight": weight, "estimate_prior_from_unlabelled_images": has_prior}
        plugin = {"method": "mine.py:PriorOT", "display_names": {"method": "Prior-OT"}, "overrides": overrides}
        collapse = [] if weight or has_prior else ["The clusters collapsed."]
        accuracy = 0.4 + weight / 10 + has_prior / 10
        write_seeds(f"runs/{weight}-{has_prior}", accuracy=accuracy, collapse=collapse, **plugin | fields)


def write_rho_study(seed_counts=(2, 2)):
    """Return the mean All of SimGCD by rho."""
    means = {}
    for rho, known_classes in {0.25: "a", 0.5: "ab", 0.75: "abc"}.items():
        split = build_toy_split("a" * 60 + "b" * 30 + "c" * 20 + "d" * 10, set(known_classes))
        split = split.model_copy(update={"setting": "taxonomy", "parameters": {"rho": rho, "seed": 0}})
        # A setting that was tuned for each split is no axis.
        scores = write_seeds("runs/a", split, rho, seed_counts[0], overrides={"lr": rho}, selection="validation")
        write_seeds("runs/b", split, 0.5, seed_counts[1], method="known_only")
        means[rho] = fmean(score["all"] for score in scores)
    return means


def build_figure(name, metrics=("all",)):
    return SweepReport(Path("runs"), metrics).list_figures()[name]()


def get_legend(figure):
    return [text.get_text() for text in figure.legends[0].get_texts()]


def list_intervals(axes, is_horizontal=False):
    """Return (position, low, high) of each interval in `axes`."""
    segments = [line.get_xydata()[:, ::-1] if is_horizontal else line.get_xydata() for line in axes.lines]
    return [(xy[0, 0], *xy[:, 1]) for xy in segments if len(xy) == 2 and xy[0, 0] == xy[1, 0]]


def test_a_curve_has_a_line_per_method_with_its_means_and_intervals(cli):
    means = write_rho_study()
    assert list(SweepReport(Path("runs"), None).list_figures()) == ["methods", "rho"]
    figure = build_figure("rho")
    (axes,) = figure.axes
    assert get_legend(figure)[:3] == ["SimGCD", "Known only", "Constant predictor"] and axes.get_xlabel() == "rho"
    curves = [line.get_xydata() for line in axes.lines if len(line.get_xdata()) == 3]
    assert len(curves) == 3 and any(np.allclose(curve, list(means.items())) for curve in curves)
    for rho, mean in means.items():
        assert any(x == rho and low < mean == pytest.approx((low + high) / 2) for x, low, high in list_intervals(axes))
    bottom, top = axes.get_ylim()
    assert all(bottom < low < high < top for _, low, high in list_intervals(axes))
    cli("report", "runs", "--out", "default.svg")
    text = Path("default.svg").read_text()
    assert all(word in text for word in ("rho", "0.75", "Known only", "Balanced", "H-mean", "95% interval"))


def test_a_categorical_axis_has_a_tick_per_value_and_a_level_line_for_other_methods():
    for views in (None, 16, 4):
        write_seeds(f"runs/{views}", epochs=2, views=views, seed_count=2)
    write_seeds("runs/kmeans", method="kmeans", seed_count=2)
    (axes,) = build_figure("views").axes
    assert [label.get_text() for label in axes.get_xticklabels()] == ["4", "16", "no bank"]
    (level_line,) = (line for line in axes.lines if line.get_linestyle() == "--")
    assert len(level_line.get_xdata()) == 3 and len(set(level_line.get_ydata())) == 1


def test_one_seed_beside_several_is_marked_and_has_no_interval():
    write_rho_study(seed_counts=(3, 1))
    curve, methods = build_figure("rho"), build_figure("methods")
    assert len(list_intervals(curve.axes[0])) == 3
    assert [position for position, *_ in list_intervals(methods.axes[0], is_horizontal=True)] == [0]
    labels = [label.get_text() for label in methods.axes[0].get_yticklabels()]
    assert labels == ["SimGCD", "Known only †", "Constant predictor"]
    for figure, expected_count in (curve, 3), (methods, 1):
        assert sum(line.get_markerfacecolor() == "none" for line in figure.axes[0].lines) == expected_count
        assert "One seed (†): no interval, as its variance is unknown" in get_legend(figure)


def test_a_sweep_of_one_seed_claims_no_interval_over_seeds():
    write_seeds("runs", seed_count=1)
    figure = build_figure("methods")
    assert len(list_intervals(figure.axes[0], is_horizontal=True)) == 1
    assert get_legend(figure) == ["One seed (†): 95% interval over images only"]
    assert "over seeds and" not in report("runs").read_text()


def test_a_cost_has_students_interval_over_seeds():
    seconds = [10.0, 11.0, 13.0]
    for seed, value in enumerate(seconds):
        write_run(f"runs/{seed}", seed=seed, training_seconds=value)
    ((_, *interval),) = list_intervals(build_figure("methods", ["training_seconds"]).axes[0], is_horizontal=True)
    assert interval == pytest.approx(stats.ttest_1samp(seconds, 0).confidence_interval())


def test_metrics_and_figures_are_chosen_by_name(cli):
    write_grid()
    cli("report", "runs", "--metric=tail", "--metric=parameters", "--figure=entropy_weight", "--out=figure.svg")
    svg = Path("figure.svg").read_text()
    assert "Tail (%)" in svg and "Trained parameters" in svg and "All (%)" not in svg
    assert "Prior-OT (estimate_prior_from_unlabelled_images=true)" in svg and "Collapsed" in svg
    for arguments, expected in {
        "--figure=rho --out=x.pdf": "entropy_weight, estimate_prior_from_unlabelled_images, methods",
        "--figure=methods": "ends in .pdf or .svg",
        "--out=x.png": ".html, .htm, .pdf or .svg",
        "--metric=tial": "Did you mean 'tail'",
        "--metric=test_all": "has the metric test_all",
    }.items():
        assert expected in " ".join(cli("report", "runs", *arguments.split(), code=2).stderr.split())
    assert not list(Path().glob("x.*")) and not Path("runs/report.html").exists()


@pytest.mark.browser
def test_a_grid_keeps_its_panels_wide_and_marks_its_collapsed_row(page):
    write_grid(display_names={"method": "<b>Prior</b> $OT$"})
    write_seeds("runs/known", method="known_only")
    page.goto(report("runs").absolute().as_uri())
    assert page.locator(".curve").count() == 2
    panels = page.locator(".split svg g[id^=axes] > g[id^=patch]:first-child")
    widths = panels.evaluate_all("panels => panels.map(panel => panel.getBoundingClientRect().width)")
    assert len(widths) == 5 and min(widths) > 140
    chart = " ".join(page.text_content(".split svg").split())
    assert chart.count("<b>Prior</b> $OT$") == 4 and chart.count("(collapsed)") == 1 and "H-mean" in chart
    rows = page.locator(".split tbody tr:has(th)").all_inner_texts()
    assert ["‡" in row for row in rows] == [False] * 3 + [True] + [False] * 2 and "entropy_weight=0.0" in rows[3]
    assert "Constant predictor" in rows[4] and "Known only" in rows[5]
    page.set_viewport_size({"width": 380, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
