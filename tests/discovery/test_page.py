"""The content of the review page, in a real browser."""

import base64
import csv
import io
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from gbd_bench.datasets.custom import prepare_custom_dataset
from gbd_bench.io.tables.reader import read_table
from tests.discovery.helpers import (
    Reviewer,
    get_cohort_by_path,
    get_novel_names,
    get_paths_by_cohort,
    make_label_rows,
    read_page_data,
    write_rows,
)

pytestmark = pytest.mark.browser


def get_mean_colour(image_element):
    """Return the mean colour of the image in an <img> element."""
    expect(image_element).to_have_js_property("naturalWidth", 32)
    encoded = image_element.get_attribute("src").partition(",")[2]
    return np.mean(Image.open(io.BytesIO(base64.b64decode(encoded))), axis=(0, 1))


def test_a_copied_report_shows_each_image_with_its_neighbours(page, first_run, image_directory, tmp_path):
    reviewer = Reviewer(page, shutil.copy(first_run.report, tmp_path / "elsewhere.html"))
    blue = get_novel_names(first_run)[0]
    reviewer.get_card(blue).locator(".thumbnail").first.click()
    original = Image.open(image_directory / reviewer.dialog.locator("h2").text_content())
    displayed = get_mean_colour(reviewer.dialog.locator(".large img"))
    assert displayed == pytest.approx(np.mean(original, axis=(0, 1)), abs=2)
    assert reviewer.dialog.locator("figcaption").all_text_contents() == [f"{blue}?"] * 8
    page.keyboard.press("ArrowRight")
    expect(reviewer.dialog.locator(".pager")).to_contain_text("2 of 12")


def test_the_map_is_linked_to_the_cards_and_the_images(page, first_run):
    reviewer = Reviewer(page, first_run.report)
    data = read_page_data(first_run)
    row, map_size = data["images"]["path"].index("red/red 9.png"), page.locator("#map").bounding_box()["width"]
    position = {axis: map_size * (0.05 + 0.9 * data["images"][axis][row] / data["mapSide"]) for axis in "xy"}
    page.add_style_tag(content="#map-labels, .zoom { display: none }")
    page.locator("#map").hover(position=position)
    expect(page.locator(".cohort.linked h3")).to_have_text("red")
    page.locator("#map").click(position=position)
    expect(reviewer.dialog.locator("h2")).to_contain_text("red/")


def test_special_characters_in_names_are_escaped_and_survive_export_and_import(
    page, run_discovery, image_directory, tmp_path
):
    script = "<img src=x onerror=window.hacked=1>"
    files = [f"{script}.png", "=1+1.png", "细胞 é \"q\", 'r';.png", "-2.png"]
    for number, name in enumerate(files):
        (image_directory / "red" / f"red {number}.png").rename(image_directory / name)
    (image_directory / "blue" / "blue 1.png").rename(image_directory / " padded.png")
    classes = {"red": f"</script><!--{script}{{{{ 7 }}}}", "green": "=SUM(A1)"}
    rows = [{"path": name, "label": classes["red"], script: script} for name in files]
    rows += [{"path": f"green/green {n}.png", "label": classes["green"], script: "@x"} for n in range(6)]
    result = run_discovery(write_rows(tmp_path / "awkward.csv", rows), validate=True, show_columns=[script])

    reviewer = Reviewer(page, result.report)
    new_names = dict(zip(get_novel_names(result), [script, '+"早幼粒", é', "'=NA"], strict=True))
    for cohort, name in new_names.items():
        reviewer.name_cohort(cohort, name)
    reviewer.open_view("Images")
    assert set(reviewer.get_cohort_names()) == {*new_names.values(), *classes.values()}
    assert page.evaluate("[window.hacked, document.querySelectorAll('[onerror]').length]") == [None, 0]
    reviewer.export_labels(tmp_path / "export.csv")
    second = run_discovery(tmp_path / "export.csv")
    assert get_cohort_by_path(second) == {
        path: new_names.get(name, name) for path, name in get_cohort_by_path(result).items()
    }
    for table in (tmp_path / "export.csv", second.report.with_name("cohorts.csv")):
        cells = [cell for row in csv.reader(table.read_text("utf-8-sig").splitlines()) for cell in row]
        assert not [cell for cell in cells if cell.startswith(("=", "+", "-", "@"))]
    prepared = prepare_custom_dataset("reviewed", image_directory, labels=tmp_path / "export.csv")
    assert {entry.name for entry in prepared.classes} == set(classes.values())


def test_a_cohort_of_mostly_one_patient_gets_a_warning(page, first_run):
    blue, yellow, _ = get_novel_names(first_run)
    pseudonyms = read_table(first_run.report.with_name("stand-ins.csv"), ["stand_in", "value"])
    pseudonym = pseudonyms.set_index("value")["stand_in"]["Zzyzx"]
    reviewer = Reviewer(page, first_run.report)
    expect(page.locator(".cohort .warn")).to_have_count(1)
    expect(reviewer.get_card(blue)).to_contain_text(f"Mostly one patient ({pseudonym}): 75%, against 0% elsewhere.")
    reviewer.merge_cohort(blue, yellow)
    expect(page.locator(".cohort .warn")).to_have_count(0)


def test_cohorts_without_source_values_are_reported_as_unchecked(page, run_discovery, tmp_path):
    rows = [{"path": f"red/red {n}.png", "label": "red", "patient": "P1"} for n in range(4)]
    reviewer = Reviewer(page, run_discovery(write_rows(tmp_path / "few.csv", rows), show_columns=["patient"]).report)
    expect(reviewer.get_card("red")).to_contain_text("Mostly one patient (P1): 100% of the 4 images")
    expect(page.locator("#warned")).to_have_text("1 of 1")
    expect(page.locator("#unstated")).to_contain_text("In 4 cohorts")


def test_cards_show_thumbnails_before_the_sheets_are_loaded(
    page, run_discovery, image_directory, tmp_path, monkeypatch
):
    monkeypatch.setattr("gbd_bench.reports.review_page._MAX_FEATURED_IMAGES", 45)
    report = run_discovery().report
    (tmp_path / "start.html").write_text(report.read_text().partition('<script id="search-index"')[0])
    partial_page = page.context.new_page()
    partial_page.add_init_script("""
        Object.defineProperty(document, "readyState", { value: "loading" });
        addEventListener("DOMContentLoaded", (event) => event.stopImmediatePropagation());
    """)
    Reviewer(partial_page, tmp_path / "start.html")
    expect(partial_page.locator(".cohort img").first).to_have_js_property("naturalWidth", 32)

    page.set_viewport_size({"width": 1440, "height": 2000})
    Reviewer(page, report).open_view("Images")
    thumbnails = page.locator("#images-view .thumbnail").all()
    assert len(thumbnails) == 60
    for thumbnail in thumbnails[::4]:
        original = np.mean(Image.open(image_directory / thumbnail.get_attribute("title")), axis=(0, 1))
        assert get_mean_colour(thumbnail.locator("img")) == pytest.approx(original, abs=2)


def test_a_page_with_hidden_names_has_no_identifiers_or_saved_decisions(page, run_discovery, image_directory, tmp_path):
    shutil.copy(image_directory / "violet/violet 0.png", image_directory / "violet/violet copy.png")
    (image_directory / "Zzyzx.jpg").write_text("unreadable")
    table_path = write_rows(tmp_path / "lab.csv", [*make_label_rows(), {"path": "Zzyzx.jpg", "label": "red"}])
    named_run = run_discovery(table_path)
    Reviewer(page, named_run.report).name_cohort(get_novel_names(named_run)[0], "my guess")

    result = run_discovery(table_path, hide_names=True)
    secrets = [".png", ".jpg", "violet", "Zzyzx", "Qwyx", "Xanadu", str(tmp_path), "“archive"]
    assert not [secret for secret in secrets if secret in result.report.read_text()]
    reviewer = Reviewer(page, result.report)
    assert set(reviewer.get_cohort_names()) == set(get_paths_by_cohort(result))
    expect(page.locator("#undo")).to_be_disabled()

    violet = get_novel_names(result)[2]
    reviewer.name_cohort(violet, "purple")
    reviewer.review_image("Image 61", "Move to…", to="red")
    pseudonyms = read_table(result.report.with_name("stand-ins.csv"), ["stand_in", "value"])
    moved = pseudonyms.set_index("stand_in")["value"]["Image 61"]
    reviewer.export_labels(tmp_path / "export.csv")
    second = run_discovery(tmp_path / "export.csv", out="second", hide_names=True)
    rows = second.cohorts.set_index("path")
    assert rows.loc[moved, ["cohort", "status"]].tolist() == ["red", "labelled"]
    assert get_paths_by_cohort(second)["purple"] == get_paths_by_cohort(result)[violet] - {moved}
    assert rows["patient"].equals(result.cohorts.set_index("path")["patient"])
    assert rows["patient"]["red/red 9.png"] == "Qwyx 9"
    prepared = prepare_custom_dataset(
        "reviewed", image_directory, labels=tmp_path / "export.csv", skip_unreadable=True
    ).images
    assert prepared.set_index("key")["class"][moved] == "red"


def test_images_are_filtered_by_name_cohort_patient_and_site(page, first_run):
    reviewer = Reviewer(page, first_run.report)
    view = page.locator("#images-view")

    def get_titles():
        return view.locator(".thumbnail").evaluate_all("(nodes) => nodes.map((node) => node.title)")

    reviewer.open_view("Images")
    view.get_by_label("File name").fill("GREEN 1")
    assert get_titles() == [f"green/green {n}.png" for n in (1, 10, 11)]
    view.get_by_label("File name").fill("")
    site = view.get_by_label("Site", exact=True)
    site.select_option(label=site.get_by_text("(5)").text_content())
    assert get_titles() == [f"{name}/{name} 0.png" for name in ("blue", "green", "red", "violet", "yellow")]
    view.get_by_label("Cohort", exact=True).select_option(label="red (12)")
    assert get_titles() == ["red/red 0.png"]

    view.locator(".thumbnail").click()
    reviewer.dialog.get_by_title("Show all images of this patient").click()
    assert len(get_titles()) == 5 and all(name.endswith(" 0.png") for name in get_titles())


def test_rejecting_an_image_preserves_the_scroll_position_and_the_selection(page, first_run):
    page.set_viewport_size({"width": 1000, "height": 420})
    reviewer = Reviewer(page, first_run.report)
    reviewer.merge_cohort(*get_novel_names(first_run)[:2])
    reviewer.click_button("Review images", reviewer.get_card(get_novel_names(first_run)[1]))
    reviewer.click_button("All")
    gallery = page.locator("dialog.browser .gallery")
    boxes = gallery.get_by_role("checkbox")
    for number in (8, 9):
        boxes.nth(number).check()
    checked_labels = [boxes.nth(number).get_attribute("aria-label") for number in (8, 9)]
    gallery.evaluate("(node) => node.scrollTo(0, 190)")

    gallery.locator(".thumbnail").nth(6).dispatch_event("click")
    reviewer.click_button("Reject", reviewer.dialog)
    reviewer.click_button("Close", reviewer.dialog)
    expect(boxes).to_have_count(23)
    assert [box.get_attribute("aria-label") for box in gallery.locator(":checked").all()] == checked_labels
    reviewer.click_button("Reject", reviewer.dialog)
    expect(boxes).to_have_count(21)
    assert gallery.evaluate("(node) => node.scrollTop") == 190


def test_a_phone_viewport_shows_every_button_and_names_on_one_line(page, first_run):
    page.set_viewport_size({"width": 360, "height": 560})
    reviewer = Reviewer(page, first_run.report)

    def assert_in_viewport(buttons):
        assert buttons.count() and page.evaluate("document.documentElement.scrollWidth") <= 360
        for button in buttons.all():
            expect(button).to_be_in_viewport(ratio=1)

    reviewer.click_button("Review images", reviewer.get_card("red"))
    reviewer.click_button("All")
    reviewer.click_button("Select these")
    assert_in_viewport(reviewer.dialog.locator("header button, footer button"))
    reviewer.click_button("Move to…")
    assert_in_viewport(reviewer.dialog.locator("header button, footer button"))
    assert all(name.bounding_box()["height"] < 25 for name in reviewer.dialog.locator(".choice b").all())
    reviewer.click_button("Close", reviewer.dialog)
    reviewer.dialog.locator(".thumbnail").first.click()
    assert_in_viewport(reviewer.dialog.locator(".actions button"))
    page.keyboard.press("Escape")
    reviewer.click_button("Close", page.locator("dialog.browser"))
    for view in ("Find", "Images"):
        reviewer.open_view(view)
        assert_in_viewport(page.locator("nav button:visible, main .tools button:visible"))
