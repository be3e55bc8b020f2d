"""Test the site's metrics, marks and figures in a browser."""

from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest

from gbd_bench.leaderboard.submit import submit
from gbd_bench.reports.site import build_site
from gbd_bench.runs.evaluate import evaluate
from gbd_bench.runs.result import COST
from gbd_bench.scoring.metrics import METRICS
from tests.leaderboard.helpers import TOY, edit_json, write_run, write_seeds, write_suite
from tests.scoring.helpers import build_toy_split

pytestmark = pytest.mark.browser

ZOO = build_toy_split("a" * 30 + "b" * 20, {"b"}, dataset="zoo")
MARKUP_NAME = "Gamma <b>&amp;"
COLLAPSE_REASON = "One cluster holds <b>most</b> images."
HEADLINE_TITLES = ["All", "Old", "New", "Balanced", "H-mean"]


def write_novelty_scores(directory, split, sign):
    """Add a `novelty` column to each run, which separates the novel images perfectly if `sign` is 1."""
    novel_ids = {image for split_class in split.classes if not split_class.known for image in split_class.unlabelled}
    for path in Path(directory, split.name).glob("*/predictions.csv"):
        frame = pd.read_csv(path)
        frame.assign(novelty=sign * frame["id"].isin(novel_ids).astype(float)).to_csv(path, index=False)
        with edit_json(path.with_name("result.json")) as result:
            result["metrics"] = evaluate(path, split).metrics


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Build a site. Alpha is best on toy but has one seed on zoo, and one of Delta's runs on toy collapsed."""
    directory = tmp_path_factory.mktemp("board")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        monkeypatch.setenv("GBD_HOME", str(directory / "home"))
        cost = {"parameters": 1_234_567, "inference_seconds": 2.0, "peak_memory_bytes": 3 * 2**30}
        write_seeds("alpha", TOY, 0.9, training_seconds=900.0, **cost)
        write_seeds("alpha", ZOO, 0.9, seed_count=1, training_seconds=900.0, **cost)
        write_seeds("gamma", TOY, 0.2)
        for split in (TOY, ZOO):
            write_seeds("beta", split, 0.6, training_seconds=30.0)
            write_seeds("delta", split, 1)
            write_novelty_scores("alpha", split, -1)
            write_novelty_scores("beta", split, 1)
        write_run(f"delta/{TOY.name}/1", TOY, 1, seed=1, collapse=[COLLAPSE_REASON])
        write_seeds("known", TOY, 0.95, method="known_only")
        for name, method in {"alpha": "Alpha", "beta": "Beta", "gamma": MARKUP_NAME, "delta": "Delta"}.items():
            submit(name, name, method=method)
        submit("known", "known")
        write_suite("lab", TOY, ZOO, directory="leaderboard/splits")
        return build_site("site").absolute()


def get_ranks(page):
    """Return the (name, rank) of each visible row."""
    rows = page.locator("tr.entry:visible").all()
    return [(row.locator("a").inner_text(), row.locator(".rank").inner_text()) for row in rows]


def locate_point(page, name):
    return page.locator(".bars .point", has_text=name)


def download_svg(page, selector):
    """Click `selector`, and return the downloaded file's root element and the texts of its legend."""
    with page.expect_download() as download:
        page.click(selector)
    assert download.value.suggested_filename.endswith(".svg")
    root = ElementTree.parse(download.value.path()).getroot()
    return root, list(root.find(".//*[@id='legend']").itertext())


def test_the_visible_columns_determine_the_seed_filter_and_the_badge(page, site):
    page.goto(f"{site.as_uri()}#seeds=several&column=toy")
    alpha = page.locator("tr[data-name=alpha]")
    assert get_ranks(page)[0] == ("Alpha", "1") and "1 seed" not in alpha.inner_text()
    page.select_option("[name=column]", "zoo")
    assert alpha.is_hidden() and locate_point(page, "Alpha").count() == 0
    page.select_option("[name=column]", "")
    assert alpha.is_visible() and "1 seed" in alpha.inner_text()
    assert page.locator(".panels figure:has(a[href*=alpha]:visible)").get_attribute("data-column") == "toy"
    for column, point_count in (("toy", 1), ("zoo", 0)):
        page.click(f'button[value="{column}:all"]')
        assert locate_point(page, "Alpha").count() == point_count


def test_one_seed_is_marked_and_has_no_interval_beside_three_seeds(page, site):
    page.goto(f"{site.as_uri()}#column=zoo")
    alpha, beta = locate_point(page, "Alpha"), locate_point(page, "Beta")
    assert "1 seed" in alpha.inner_text() and "1 seed" not in beta.inner_text()
    assert alpha.locator(".interval").get_attribute("title") == "No interval"
    assert " to " in beta.locator(".interval").get_attribute("title")
    assert "One seed: its variation is unknown" in page.inner_text(".chart figcaption")
    page.fill("[name=q]", "alpha")
    assert " to " in alpha.locator(".interval").get_attribute("title")
    assert "over seeds" not in page.inner_text(".chart figcaption")


def test_the_controls_do_not_move_when_the_chart_changes_height(page, site, width):
    def measure_controls():
        return [control.bounding_box() for control in page.locator(".controls :is(select, input)").all()]

    page.goto(site.as_uri())
    expected, chart_heights = measure_controls(), set()
    for name, value in (("column", "toy"), ("metric", "auroc"), ("column", "zoo"), ("seeds", "several")):
        page.select_option(f"[name={name}]", value)
        chart_heights.add(page.locator(".chart").bounding_box()["height"])
        assert measure_controls() == expected
    assert len(chart_heights) > 1

    page.goto(f"{site.as_uri()}#metric=all")
    for column in ("toy", "zoo"):
        button = page.locator(f'button[value="{column}:all"]')
        button.scroll_into_view_if_needed()
        expected_y = button.bounding_box()["y"]
        button.click()
        assert page.inner_text(".chart h2").startswith(column)
        assert button.bounding_box()["y"] == pytest.approx(expected_y, abs=1)


def test_the_headline_metrics_are_visible_without_a_click(page, site, width):
    page.goto(site.as_uri())
    assert page.locator(".bars .titles .num:visible").all_inner_texts() == HEADLINE_TITLES
    for path, selector in (("index.html", "th[data-column=mean][data-metric]"), ("entries/beta.html", "th.num")):
        page.goto((site.parent / path).as_uri())
        scroller = page.locator(".scroll").first
        headers = scroller.locator(f"{selector}:visible").all()[:5]
        assert [header.inner_text() for header in headers] == HEADLINE_TITLES
        last, bounds = headers[-1].bounding_box(), scroller.bounding_box()
        assert last["x"] + last["width"] <= bounds["x"] + bounds["width"] <= width


@pytest.mark.parametrize(
    ("metric", "expected"),
    [("auroc", ["100.0", "0.0"]), ("fpr95", ["0.0", "100.0"]), ("training_seconds", ["30.0", "900.0"])],
)
def test_ranks_follow_the_direction_of_a_metric_and_absent_values_are_blank(page, site, metric, expected):
    page.goto(f"{site.as_uri()}#column=toy")
    page.select_option("[name=metric]", metric)
    ranks = get_ranks(page)
    assert ranks[:2] == [("Beta", "1"), ("Alpha", "2")] and [rank for _, rank in ranks[2:]] == ["", ""]
    assert page.locator("tr[data-name=gamma] td:visible").all_inner_texts() == [""]
    assert page.locator("tr.entry:has(.best:visible) a").all_inner_texts() == ["Beta"]
    assert page.locator(".bars .name").all_inner_texts() == ["Beta", "Alpha"]
    assert page.locator(".bars .point .plotted").all_inner_texts() == expected
    assert ("%" in page.inner_text(".chart h2")) == (metric in METRICS)
    page.click(f'button[value="toy:{metric}"]')
    assert get_ranks(page)[:2] == [("Alpha", "2"), ("Beta", "1")]


def test_every_metric_that_an_entry_has_is_selectable_and_on_its_page(page, site):
    expected = [key for key in METRICS | COST if not key.startswith("test_")]
    page.goto(f"{site.as_uri()}#column=toy")
    assert page.eval_on_selector("[name=metric]", "select => [...select.options].map(o => o.value)") == ["", *expected]
    for metric in expected:
        page.select_option("[name=metric]", metric)
        position = locate_point(page, "Alpha").locator(".interval").evaluate("e => e.style.getPropertyValue('--at')")
        assert 0 <= float(position.removesuffix("%")) <= 100
    page.select_option("[name=metric]", "class_count")
    assert {rank for _, rank in get_ranks(page)} == {""}

    page.click("tr.entry >> text=Alpha")
    cell_counts = {metric: page.locator(f"td.{metric}[data-value]:visible").count() for metric in expected}
    # One cell per split. All also has known_only's on toy, and zoo's two classes leave no tail.
    assert cell_counts == dict.fromkeys(expected, 2) | {"all": 3, "tail": 1}
    assert page.locator("td.parameters").first.inner_text().startswith("1.2 M")
    page.goto((site.parent / "entries/gamma.html").as_uri())
    assert "AUROC" not in page.inner_text("main")


def test_known_only_is_beside_the_constant_predictor_where_it_has_run(page, site):
    page.goto(f"{site.as_uri()}#column=toy&q=beta")
    results = pd.read_csv(site.with_name("results.csv")).set_index("entry")
    expected = ["60.0", f"{results.loc['known', 'all']:.1f}"]
    assert [text.split()[0] for text in page.locator("tfoot .all:visible").all_inner_texts()] == expected
    assert page.locator(".bars .point .plotted").all_inner_texts()[-2:] == expected
    assert page.locator(".bars .name").last.inner_text().startswith("Known only")
    assert page.locator(".panels a[href*=known]:visible").count() == 1
    page.select_option("[name=column]", "zoo")
    assert locate_point(page, "Floor").count() == 1 and locate_point(page, "Known only").count() == 0
    assert page.locator("tfoot tr:visible").count() == 1

    page.click("tr.entry >> text=Beta")
    summary = page.locator("table").first
    assert summary.locator("thead th").nth(7).inner_text().startswith("Known only")
    assert [text[:4] for text in summary.locator("td:nth-child(8)").all_inner_texts()] == [expected[1], ""]


def test_a_collapsed_run_is_marked_everywhere_and_has_no_rank(page, site):
    page.goto(site.as_uri())
    delta = page.locator("tr[data-name=delta]")
    for column in ("mean", "toy"):
        page.select_option("[name=column]", column)
        assert get_ranks(page)[0] == ("Alpha", "1") and ("Delta", "") in get_ranks(page)
        assert "collapsed" in delta.inner_text() and delta.locator(".best:visible").count() == 0
        assert all("‡" in text for text in delta.locator("td:visible").all_inner_texts())
        assert "collapsed" in locate_point(page, "Delta").inner_text()
        assert "Delta (collapsed)" in page.locator(".panels [data-marker=collapsed]:visible").text_content()
    page.select_option("[name=column]", "zoo")
    assert get_ranks(page)[0] == ("Delta", "1") and "collapsed" not in delta.inner_text()

    page.click("tr.entry >> text=Delta")
    assert "Collapsed runs: 1 of 6" in page.inner_text(".note")
    for table in page.locator("main > .scroll").all():
        assert table.locator("tr:has(.collapsed) th").all_inner_texts() == [f"{TOY.name} collapsed"]
    run = page.locator("details tr:has(.collapsed)")
    assert run.locator("th").inner_text() == "1 collapsed" and COLLAPSE_REASON in run.inner_text()


def test_the_figures_export_as_svg_with_their_legends(page, site):
    page.goto(f"{site.as_uri()}#sort=toy:all")
    root, legend = download_svg(page, ".chart button")
    assert root.tag == "{http://www.w3.org/2000/svg}svg"
    assert legend == page.locator(".chart figcaption span").all_inner_texts() and len(legend) == 3
    values = page.locator(".bars .num").all_text_contents()
    assert {MARKUP_NAME, "Delta (collapsed)", *filter(None, values)} <= set(root.itertext())
    assert len(root.findall(".//{*}line")) == page.locator('.interval[title*=" to "]').count() > 0
    assert not any(token in ElementTree.tostring(root, "unicode") for token in ("NaN", "oklch", "var(", "undefined"))

    page.fill("[name=q]", "ta")
    root, legend = download_svg(page, "figure[data-column=toy] button")
    assert legend[:2] == ["Beta", "Delta (collapsed)"] and legend[2].startswith("Known only") and len(legend) == 3
    assert {"Old", "New"} <= set(root.itertext())


def test_an_interval_that_extends_to_minus_0_04_ends_at_an_unsigned_zero(page, site):
    page.goto(f"{site.as_uri()}#column=toy")
    cell = page.locator("tr[data-name=beta] td.all:visible")
    cell.evaluate("cell => Object.assign(cell.dataset, { value: 1, margin: 1.04 })")
    page.fill("[name=q]", "beta")
    assert locate_point(page, "Beta").locator(".interval").get_attribute("title") == "0.0 to 2.0"
