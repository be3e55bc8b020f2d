"""Decisions made in a real browser reach the export and the next discovery run."""

import csv
import re

import pytest
from playwright.sync_api import expect

from tests.discovery.helpers import Reviewer, get_cohort_by_path, get_novel_names, get_paths_by_cohort

pytestmark = pytest.mark.browser


@pytest.fixture
def reviewer(page, first_run):
    return Reviewer(page, first_run.report)


def get_changed_labels(export):
    """Return the label and status of the rows of `export` that differ from `make_label_rows`."""
    rows = {path: f"{label} {status}".strip() for path, label, status in export[["label", "status"]].itertuples()}
    initial = {f"{name}/{name} {n}.png": f"{name} labelled" for name in ("red", "green") for n in range(6)}
    return {path: text for path, text in rows.items() if text != initial.get(path, "unreviewed")}


def test_a_move_into_an_unnamed_cohort_labels_one_image_and_the_cohort_stays_novel(page, run_discovery, tmp_path):
    first = run_discovery()
    reviewer = Reviewer(page, first.report)
    yellow = get_novel_names(first)[1]
    reviewer.review_image("red/red 9.png", "Move to…", to=yellow)
    assert get_changed_labels(reviewer.export_labels(tmp_path / "export.csv")) == {
        "red/red 9.png": f"{yellow} labelled"
    }
    assert f"\nred/red 9.png,{yellow},labelled," in (tmp_path / "export.csv").read_text()

    second = run_discovery(tmp_path / "export.csv")
    assert get_paths_by_cohort(second)[yellow] >= get_paths_by_cohort(first)[yellow] | {"red/red 9.png"}
    assert set(second.cohorts["cohort"][second.cohorts["known"]]) == {"red", "green"}
    reviewer = Reviewer(page, second.report)
    assert get_changed_labels(reviewer.export_labels(tmp_path / "again.csv")) == {"red/red 9.png": f"{yellow} labelled"}
    expect(reviewer.get_card(yellow).locator(".badge")).to_have_text("novel")
    cohort_paths = get_paths_by_cohort(second)[yellow]
    effect = reviewer.name_cohort(yellow, "sand")
    assert effect == f"This labels {len(cohort_paths) - 1} images and changes the label of 1 image."
    assert set(reviewer.export_labels(tmp_path / "named.csv").query("label == 'sand'").index) == cohort_paths


def test_an_open_image_stays_open_when_its_cohort_is_merged(reviewer, first_run, tmp_path):
    reviewer.review_image("blue/blue 4.png", "Leave open")
    assert reviewer.merge_cohort(get_novel_names(first_run)[0], "green") == "This labels 11 images."
    expected = {f"blue/blue {n}.png": "green grouped" for n in range(12) if n != 4}
    assert get_changed_labels(reviewer.export_labels(tmp_path / "export.csv")) == expected


def test_checked_labels_survive_a_rejection_and_a_split(reviewer, run_discovery, tmp_path):
    for image, action in [("red/red 0.png", "Reject"), ("red/red 1.png", "Reject"), ("red/red 0.png", "Bring back")]:
        reviewer.review_image(image, action)
    assert reviewer.split_cohort("green", "lime", "lime") == "This labels 6 images."
    lime = {f"green/green {n}.png": "lime grouped" for n in range(6, 12)}
    assert get_changed_labels(reviewer.export_labels(tmp_path / "export.csv")) == lime | {"red/red 1.png": "rejected"}

    second = run_discovery(tmp_path / "export.csv", clusters=6)
    assert second.rejected == ["red/red 1.png"] and "red/red 1.png" not in get_cohort_by_path(second)
    reviewer = Reviewer(reviewer.page, second.report)
    for label in ("Review rejected", "Select these", "Bring back", "Close"):
        reviewer.click_button(label)
    assert get_changed_labels(reviewer.export_labels(tmp_path / "again.csv")) == lime


def test_a_restored_image_of_a_split_cohort_can_be_named(reviewer, first_run, tmp_path):
    blue = get_novel_names(first_run)[0]
    reviewer.review_image("blue/blue 4.png", "Reject")
    reviewer.split_cohort(blue, "day", "night")
    reviewer.review_image("blue/blue 4.png", "Bring back")
    assert reviewer.name_cohort(blue, "dusk") == "This labels 1 image."
    assert get_changed_labels(reviewer.export_labels(tmp_path / "export.csv"))["blue/blue 4.png"] == "dusk grouped"


def test_suggested_images_are_labelled_together(reviewer, first_run, run_discovery, tmp_path):
    blue = get_novel_names(first_run)[0]
    reviewer.click_button("Review images", reviewer.get_card(blue))
    reviewer.click_button("Select these")
    reviewer.dialog.get_by_role("checkbox").first.uncheck()
    reviewer.click_button("Move to…")
    reviewer.dialog.get_by_role("textbox").fill("sky")
    assert reviewer.submit_dialog() == "This labels 9 images."
    reviewer.click_button("Close", reviewer.page.locator("dialog.browser"))
    assert list(get_changed_labels(reviewer.export_labels(tmp_path / "export.csv")).values()) == ["sky labelled"] * 9
    assert get_paths_by_cohort(run_discovery(tmp_path / "export.csv"))["sky"] == get_paths_by_cohort(first_run)[blue]


def convert_like_excel(cell):
    """Return the value that Excel saves for `cell` after opening a CSV file."""
    if date := re.fullmatch(r"1-(\d)", cell):
        return f"{date[1]}-Jan"
    return f"{float(cell):g}" if re.fullmatch(r"[\d.]+", cell) else cell


def test_numeric_names_stay_distinct_after_a_spreadsheet_saves_the_export(reviewer, first_run, run_discovery, tmp_path):
    new_names = dict(zip([*get_novel_names(first_run), "red", "green"], ["1.0", "1", "1-2", "007", "7"], strict=True))
    reviewer.click_button("Name", reviewer.get_card("red"))
    reviewer.dialog.get_by_role("textbox").fill("[1]")
    expect(reviewer.dialog.locator("footer button")).to_be_disabled()
    reviewer.click_button("Close")
    for cohort, name in new_names.items():
        reviewer.name_cohort(cohort, name)
    reviewer.export_labels(tmp_path / "export.csv")
    with (tmp_path / "saved.csv").open("w", newline="") as saved:
        rows = csv.reader((tmp_path / "export.csv").read_text().splitlines())
        csv.writer(saved).writerows(map(convert_like_excel, row) for row in rows)

    expected = {path: new_names[cohort] for path, cohort in get_cohort_by_path(first_run).items()}
    assert get_cohort_by_path(run_discovery(tmp_path / "export.csv")) == expected
    assert get_cohort_by_path(run_discovery(tmp_path / "saved.csv")) == expected


def test_every_decision_can_be_undone_even_after_a_reload(reviewer, first_run, tmp_path):
    blue, yellow, violet = get_novel_names(first_run)
    steps = [
        lambda: reviewer.name_cohort(blue, "sky"),
        lambda: reviewer.name_cohort(yellow, "sky"),
        lambda: reviewer.split_cohort("sky", "day", "night"),
        lambda: reviewer.review_image("violet/violet 0.png", "Move to…", to="red"),
    ]
    states = [reviewer.get_cohort_sizes()]
    for step in steps:
        step()
        states.append(reviewer.get_cohort_sizes())
    assert states[2]["sky"] == states[3]["day"] + states[3]["night"] == 24
    assert (states[4]["red"], states[4][violet]) == (13, 11)

    reviewer.reload()
    for state in reversed(states[1:]):
        assert reviewer.get_cohort_sizes() == state
        reviewer.click_button("Undo")
    assert get_changed_labels(reviewer.export_labels(tmp_path / "export.csv")) == {}
    reviewer.click_button("Redo")
    assert reviewer.get_cohort_sizes() == states[1]


def test_closing_the_page_prompts_until_the_download_is_confirmed(browser, first_run):
    with browser.new_context(accept_downloads=False) as context:
        page, prompts = context.new_page(), []
        page.on("dialog", lambda prompt: (prompts.append(prompt.type), prompt.accept()))
        reviewer = Reviewer(page, first_run.report)
        reviewer.name_cohort(get_novel_names(first_run)[0], "sky")
        with page.expect_download() as download:
            reviewer.click_button("Export labels")
        assert download.value.failure()
        assert "saved" not in page.locator("body").inner_text().lower()
        expect(page.locator("#progress")).to_have_text("Not yet exported")
        reviewer.click_button("No file came")
        assert reviewer.dialog.get_by_role("textbox").input_value().count(",sky,grouped,") == 12
        reviewer.reload()
        assert prompts == ["beforeunload"]

        reviewer.click_button("Export labels")
        reviewer.click_button("I have the file")
        reviewer.reload()
        assert prompts == ["beforeunload"]
