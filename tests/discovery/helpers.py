"""Synthetic image collections, and a page object for the review page."""

import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
from PIL import Image

from gbd_bench.io.tables.reader import read_table
from tests.conftest import skip_unavailable

COLOURS = {
    "red": (200, 40, 40),
    "green": (40, 200, 40),
    "blue": (40, 40, 200),
    "yellow": (210, 210, 40),
    "violet": (170, 40, 210),
}


def make_colour_pixels(name, rng):
    return (COLOURS[name] + rng.normal(0, 5, 3) + rng.normal(0, 8, (32, 32, 3))).clip(0, 255).astype(np.uint8)


def write_colour_images(directory):
    """Write twelve images in each of five colours, named like `red/red 3.png`. Any backbone separates them."""
    rng = np.random.default_rng(0)
    for name in COLOURS:
        (directory / name).mkdir(parents=True)
        for number in range(12):
            Image.fromarray(make_colour_pixels(name, rng)).save(directory / name / f"{name} {number}.png")
    return directory


def make_label_rows():
    """Label half of red and green. Most blue images are from patient Zzyzx, and nearly all images from one site."""
    return [
        {
            "path": f"{name}/{name} {n}.png",
            "label": name if name in ("red", "green") and n < 6 else "",
            "patient": "Zzyzx" if name == "blue" and n > 2 else f"Qwyx {n}",
            "site": "Xanadu" if n else "Ys",
            "serology": "Seropositive" if n % 4 else "",
            "note": f"Confidential {name} {n}",
        }
        for name in COLOURS
        for n in range(12)
    ]


def write_rows(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def get_cohort_by_path(result):
    return dict(zip(result.cohorts["path"], result.cohorts["cohort"], strict=True))


def get_paths_by_cohort(result):
    return {name: set(rows["path"]) for name, rows in result.cohorts.groupby("cohort")}


def get_novel_names(result):
    """Return the names of the blue, the yellow and the violet cohort."""
    return [get_cohort_by_path(result)[f"{name}/{name} 0.png"] for name in ("blue", "yellow", "violet")]


def read_page_data(result):
    return json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', result.report.read_text("utf-8"))[1])


def export_without_browser(result, path, *steps, names=()):
    """Apply `steps` with js/export-review.js, writing to `path`. Return each row's label, status and former label."""
    if not shutil.which("node"):
        skip_unavailable("Node.js")
    request = json.dumps({"data": read_page_data(result), "steps": steps, "names": names})
    command = ["node", Path(__file__).with_name("js") / "export-review.js"]
    response = json.loads(subprocess.check_output(command, input=request.encode()))
    path.write_text(response["table"], "utf-8")
    return response["rows"]


class Reviewer:
    """A page object that locates elements by their visible headings and button labels."""

    def __init__(self, page, report):
        self.page = page
        page.goto(Path(report).as_uri())
        page.locator(".cohort").first.wait_for()

    def reload(self):
        self.page.reload()
        self.page.locator(".cohort").first.wait_for()

    def open_view(self, view):
        self.page.get_by_role("navigation").get_by_role("link", name=view).click()
        self.page.locator(f"#{view.lower()}-view").wait_for()

    @property
    def dialog(self):
        return self.page.locator("dialog[open]").last

    def get_cohort_names(self):
        return self.page.locator(".cohort h3").all_text_contents()

    def get_cohort_sizes(self):
        sizes = self.page.locator(".cohort dl > div:first-child dd").all_text_contents()
        return {name: int(size.replace(",", "")) for name, size in zip(self.get_cohort_names(), sizes, strict=True)}

    def get_card(self, name):
        return self.page.locator(".cohort").nth(self.get_cohort_names().index(name))

    def click_button(self, button_label, within=None):
        (within or self.page).get_by_role("button", name=button_label, exact=True).click()

    def choose_option(self, name):
        options = self.dialog.locator(".choice b")
        options.nth(options.all_text_contents().index(name)).click()

    def submit_dialog(self):
        """Submit the open dialog, and return its description of the effect on the labels."""
        effect = self.dialog.locator(".effect").text_content()
        self.dialog.locator("footer button").click()
        return effect

    def name_cohort(self, cohort, name):
        self.click_button("Name", self.get_card(cohort))
        self.dialog.get_by_role("textbox").fill(name)
        return self.submit_dialog()

    def merge_cohort(self, cohort, into):
        self.click_button("Merge", self.get_card(cohort))
        self.choose_option(into)
        return self.submit_dialog()

    def split_cohort(self, cohort, first_name, other_name):
        self.click_button("Split", self.get_card(cohort))
        for number, field in enumerate(self.dialog.get_by_role("textbox").all()):
            field.fill(other_name if number else first_name)
        return self.submit_dialog()

    def review_image(self, image, action, to=None):
        """Open `image` by its file name, and click the button `action`."""
        self.open_view("Images")
        self.page.locator("#image-filters input").fill(image)
        self.page.locator("#images-view").get_by_title(image, exact=True).click()
        self.click_button(action, self.dialog)
        if to:
            self.choose_option(to)
            self.submit_dialog()
        self.click_button("Close", self.dialog)
        self.open_view("Cohorts")

    def get_search_results(self):
        """Return the paths of the images in the Find view."""
        self.page.locator(".candidate").first.wait_for()
        return self.page.locator(".candidate").evaluate_all("(nodes) => nodes.map((node) => node.ariaLabel)")

    def export_labels(self, path):
        """Download the export to `path`, and return it as parsed by `read_table`, indexed by path."""
        with self.page.expect_download() as download:
            self.click_button("Export labels")
        download.value.save_as(path)
        return read_table(path, ["path", "label", "status"], all_columns=True, verbatim=True).set_index("path")
