"""The page's Find view, in a real browser."""

import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect

import gbd_bench
from tests.discovery.helpers import Reviewer, get_cohort_by_path, get_paths_by_cohort

pytestmark = pytest.mark.browser


def search_paths(result, like=(), unlike=()):
    return gbd_bench.search(result.report.parent, like=like, unlike=unlike, top=10)["path"].tolist()


def test_each_result_page_equals_search_with_the_same_feedback(page, first_run):
    reviewer = Reviewer(page, first_run.report)
    reviewer.open_view("Find")
    first = reviewer.get_search_results()
    assert first == search_paths(first_run)

    page.keyboard.press("Enter")
    second = reviewer.get_search_results()
    assert second == search_paths(first_run, unlike=first)

    for key in "nyy2":  # No to the first, yes to the next two, then undo the yes to the second.
        page.keyboard.press(key)
    reviewer.click_button("Yes", page.locator(".candidate").last)
    like = [second[2], second[9]]
    page.reload()
    assert reviewer.get_search_results() == second
    expect(page.locator("#found-title")).to_have_text("Found: 2 images")
    page.locator("#next-screen").click()
    assert reviewer.get_search_results() == search_paths(
        first_run, like, [path for path in first + second if path not in like]
    )
    reviewer.click_button("Undo")
    assert reviewer.get_search_results() == second


def test_images_found_by_similarity_are_labelled_only_when_named(page, first_run, tmp_path):
    reviewer = Reviewer(page, first_run.report)
    reviewer.get_card("red").get_by_role("button", name="Review images").click()
    reviewer.dialog.locator(".thumbnail").first.click()
    example = reviewer.dialog.locator("h2").text_content()
    reviewer.click_button("Find more like this")
    results = reviewer.get_search_results()
    assert results == search_paths(first_run, [example])

    page.keyboard.press("1")
    assert (reviewer.export_labels(tmp_path / "before.csv")["label"] != "").sum() == 12
    expect(page.locator("#download")).to_contain_text("have not named (2 images)")
    reviewer.click_button("Name as a cohort")
    reviewer.dialog.get_by_role("textbox").fill("rust")
    assert reviewer.submit_dialog() == "This labels 2 images."
    labels = reviewer.export_labels(tmp_path / "after.csv")["label"]
    assert set(labels.index[labels == "rust"]) == {example, results[0]} and (labels != "").sum() == 14

    page.locator("#find-view summary").click()
    page.locator("#find-view").get_by_label("Cohort", exact=True).select_option(label="green (12)")
    assert set(reviewer.get_search_results()) == {results[0], *(f"green/green {n}.png" for n in range(6, 12))}
    page.locator("#find-view").get_by_label("Patient", exact=True).select_option(index=1)
    assert len(reviewer.get_search_results()) <= 2


@pytest.mark.reference
def test_one_percent_of_basophils_is_reached_and_labelled_through_the_page(page, shared, tmp_path):
    sizes = {"eosinophil": 75, "platelet": 74, "neutrophil_segmented": 74, "erythroblast": 74, "basophil": 3}
    directory, rows = tmp_path / "cells", []
    directory.mkdir()
    for name, size in sizes.items():
        for number, file in enumerate(sorted((shared / "data/images/blood_pbc" / name).iterdir())[:size]):
            shutil.copy(file, directory)
            rows.append((file.name, name, name if name != "basophil" and number % 5 == 0 else ""))
    table = pd.DataFrame(rows, columns=["path", "truth", "label"])
    rare_paths = set(table["path"][table["truth"] == "basophil"])
    first = gbd_bench.discover(directory, table[["path", "label"]], out=tmp_path / "out", validate=False)

    reviewer = Reviewer(page, first.report)
    reviewer.open_view("Find")
    for _ in range(6):  # Sixty of the 240 unlabelled images at random would include all three once in 66 times.
        for name in reviewer.get_search_results():
            page.keyboard.press("y" if name in rare_paths else "n")
        page.keyboard.press("Enter")
    reviewer.click_button("Name as a cohort")
    reviewer.dialog.get_by_role("textbox").fill("basophil")
    assert reviewer.submit_dialog() == "This labels 3 images."
    export = reviewer.export_labels(tmp_path / "out" / "labels.csv")
    initial_labels = dict(table[["path", "label"]][table["label"] != ""].to_numpy())
    assert export["label"][export["label"] != ""].to_dict() == initial_labels | dict.fromkeys(rare_paths, "basophil")

    second = gbd_bench.discover(directory, tmp_path / "out" / "labels.csv", out=tmp_path / "out", validate=False)
    assert get_paths_by_cohort(second)["basophil"] >= rare_paths
    assert all(get_cohort_by_path(second)[path] == label for path, label in initial_labels.items())
