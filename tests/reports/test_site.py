import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from gbd_bench.core.errors import GbdError
from gbd_bench.leaderboard.submit import submit
from gbd_bench.reports.site import build_site
from tests.leaderboard.helpers import REPOSITORY, TOY, write_run, write_seeds, write_suite
from tests.scoring.helpers import build_toy_split

HTML_NAME = '<script>alert("x")</script> & c'
ZOO = build_toy_split(["</title><img src=x>"] * 30 + ["b"] * 20, {"b"}, dataset="zoo")


@pytest.fixture
def site():
    """Build a site. Alpha has the best mean, Beta is best on zoo, `markup` has one seed and Seal has another track."""
    for name, method, accuracies, fields in [
        ("alpha", "Alpha", (1, 0.7), {}),
        ("beta", "Beta", (0.3, 0.95), {}),
        ("markup", HTML_NAME, (0.1, 0.1), {"seed_count": 1}),
        ("seal", "Seal", (1, 1), {"extra_supervision": True}),
    ]:
        for split, accuracy in zip((TOY, ZOO), accuracies, strict=True):
            write_seeds(name, split, accuracy, **{"seed_count": 2} | fields)
        submit(name, name, method=method, code='https://example.org/"onclick="x')
    write_suite("lab", TOY, ZOO, directory="leaderboard/splits")
    return build_site("site").absolute()


@pytest.mark.browser
def test_ranks_follow_the_visible_column_and_the_url_restores_the_view(page, site, width):
    def get_ranked_rows():
        return [text.split()[:2] for text in page.locator("tr.entry:visible th").all_inner_texts()]

    page.goto(site.as_uri())
    first = page.locator(".bars .interval").first
    assert first.bounding_box()["y"] < 600 and page.locator(".bars .name").first.inner_text() == "Alpha"
    low, mean, high = (float(part.split(":")[1][:-1]) for part in first.get_attribute("style").split(";")[1:4])
    assert low < mean < high
    page.click('button[value="zoo:all"]')
    page.select_option("[name=metric]", "new")
    values = page.locator("tbody:visible").first.locator("td:visible:nth-last-child(1 of .new)").all_inner_texts()
    assert page.locator("th[aria-sort]:visible").inner_text() == "New"
    assert [float(text.split()[0]) for text in values] == sorted((float(t.split()[0]) for t in values), reverse=True)
    page.select_option("[name=metric]", "")
    for select_column in (lambda: None, lambda: page.select_option("[name=column]", "zoo")):
        select_column()
        url = page.url
        page.goto("about:blank")
        page.goto(url)
        box = page.locator('button[value="zoo:all"]').bounding_box()
        assert 140 < box["x"] < width - box["width"] and page.inner_text(".chart h2") == "zoo: All (%)"
    assert page.locator(".group:visible").all_inner_texts() == ["zoo"]
    page.fill("[name=q]", "script")
    assert [row[0][0] for row in get_ranked_rows()] == ["3"]


@pytest.mark.browser
def test_sorting_filtering_and_opening_an_entry(page, site, width):
    def get_visible_names():
        return page.locator("tr.entry:visible a").all_inner_texts()

    page.goto(site.as_uri())
    assert get_visible_names() == ["Alpha", "Beta", HTML_NAME, "Seal"]
    assert page.locator(".rank:visible").all_inner_texts() == ["1", "2", "3", "1"]
    assert page.locator("tfoot .all").all_inner_texts() == ["60.0"] * 3
    page.click('button[value="zoo:all"]')
    assert get_visible_names() == ["Beta", "Alpha", HTML_NAME, "Seal"]
    page.select_option("[name=track]", "mixed")
    assert get_visible_names() == ["Seal", "Beta", "Alpha", HTML_NAME]
    page.click('button[value="zoo:all"]')
    page.select_option("[name=seeds]", "several")
    assert get_visible_names() == ["Alpha", "Beta", "Seal"]
    page.fill("[name=q]", "BET")
    assert get_visible_names() == ["Beta"]
    assert page.locator("circle:has(title):visible").count() == 3

    url = page.url
    page.goto("about:blank")
    page.goto(url)
    assert get_visible_names() == ["Beta"]
    page.fill("[name=q]", "")
    assert get_visible_names() == ["Alpha", "Beta", "Seal"]
    page.click("tr.entry >> text=Alpha")
    assert page.inner_text("h1") == "Alpha"
    assert page.locator("details[open] tr.known td").all_text_contents()[1:3] == ["60", "100.0±0.0"]


@pytest.mark.browser
def test_names_are_escaped_and_no_page_overflows_a_phone_screen(page, site):
    page.set_viewport_size({"width": 375, "height": 700})
    for name in ("index.html", "paper.html", "entries/markup.html"):
        page.goto((site.parent / name).as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.inner_text("h1") == HTML_NAME
    assert "</title><img src=x>" in page.locator("details tbody th").all_text_contents()
    assert page.locator("script, img, [onclick]").count() == 0


@pytest.mark.browser
def test_the_official_site_has_a_tab_for_each_setting(page):
    page.goto(build_site("site", REPOSITORY / "leaderboard").absolute().as_uri() + "#sort=nonsense&track=x")
    page.click('button[value="gbd-v1-taxonomy"]')
    page.select_option("[name=metric]", "all")
    floors = page.locator("tfoot td:visible").all_inner_texts()
    assert floors[1:5] == ["16.0", "10.0", "26.6", "49.5"]
    assert floors[6:] == ["47.8\n±0.0", "", "", ""]  # `known_only` has run on GastroVision alone.
    assert "proves the arithmetic, not the method" in page.inner_text("main")


def test_a_rebuild_removes_withdrawn_entries_and_preserves_other_files(site):
    Path("site/entries/mine.html").write_text("mine")
    shutil.rmtree("leaderboard/submissions/beta")
    build_site("site")
    assert {path.stem for path in Path("site/entries").iterdir()} == {"alpha", "markup", "seal", "mine"}
    assert set(pd.read_parquet("site/results.parquet")["method"]) == {"Alpha", HTML_NAME, "Seal"}


@pytest.mark.parametrize("name", ["index.html", "paper.html", "results.csv", "results.parquet", "entries/x.html"])
def test_a_users_file_in_the_site_directory_is_reported_and_preserved(name):
    write_run("run")
    submit("run", "x")
    Path("site/entries").mkdir(parents=True)
    Path("site", name).write_text("mine")
    with pytest.raises(GbdError, match=Path(name).name):
        build_site("site")
    assert [path.read_text() for path in Path("site").rglob("*.*")] == ["mine"]


def test_a_site_can_be_rebuilt_with_another_data_directory(site, monkeypatch):
    monkeypatch.setenv("GBD_HOME", "elsewhere")
    assert build_site("site").absolute() == site


def test_an_empty_board_builds(cli):
    Path("leaderboard/submissions").mkdir(parents=True)
    assert "no entries yet" in build_site("site").read_text(encoding="utf-8")
    assert "no entries yet" in cli("leaderboard", "show").stdout


@pytest.mark.reference
def test_the_reported_scores_match_the_paper(shared):
    reported = tomllib.loads((REPOSITORY / "gbd_bench/reports/reported.toml").read_text())
    actual = {
        (dataset, number, method.replace(" ", ""), *scores)
        for number, table in enumerate(reported["tables"].values(), 1)
        for method, results in table.items()
        for dataset, scores in zip(reported["datasets"], results, strict=True)
    }
    assert actual == set(pd.read_csv(shared / "data/paper_results.csv").iloc[:, :6].itertuples(index=False))


def test_a_users_csv_with_a_leading_blank_line_is_preserved(monkeypatch):
    Path("leaderboard/submissions").mkdir(parents=True)
    build_site("site")
    monkeypatch.setenv("GBD_HOME", "elsewhere")
    build_site("site")
    Path("mine").mkdir()
    Path("mine/results.csv").write_text("\nmethod,score\nmine,70\n")
    with pytest.raises(GbdError, match=r"results\.csv exists"):
        build_site("mine")


@pytest.mark.browser
def test_the_selected_tab_is_visible_on_a_phone(page):
    page.set_viewport_size({"width": 375, "height": 667})
    page.goto(build_site("site", REPOSITORY / "leaderboard").absolute().as_uri() + "#setting=gbd-v1-taxonomy")
    box = page.locator("[aria-pressed=true]").bounding_box()
    assert 0 <= box["x"] <= 375 - box["width"]
