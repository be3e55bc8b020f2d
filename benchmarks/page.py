"""Measure the latency of a review page in Chromium.

    python -m benchmarks.page REPORT.html

A latency runs from the click until the browser has rendered the result. In Find, that includes the thumbnails.
`python -m benchmarks.review scale --keep DIRECTORY` generates a page of 50,000 images.
"""

import argparse
import shutil
import statistics
import time
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

SCREEN_COUNT = 20

# The timer runs in the page, which excludes the round trip to the browser.
TIMED_ACTION_SCRIPT = """async (node, text) => {
    const waitForFrame = () => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve)));
    const isLoading = (image) => image.checkVisibility() && !image.naturalWidth;
    const start = performance.now();
    if (text === null) node.click();
    else Object.assign(node, { value: text }).dispatchEvent(new Event("input", { bubbles: true }));
    do await waitForFrame();
    while ([...document.querySelectorAll("#screen img")].some(isLoading));
    return (performance.now() - start) / 1000;
}"""


def time_action(page: Page, selector: str, text: str | None = None) -> float:
    """Click the first visible match of `selector`, or enter `text` into it, and return the latency in seconds."""
    return page.locator(f"{selector} >> visible=true").first.evaluate(TIMED_ACTION_SCRIPT, text)


def time_page(report: Path) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        page.set_default_timeout(300_000)
        start_time = time.perf_counter()
        page.goto(report.resolve().as_uri(), wait_until="commit")
        page.wait_for_function("() => document.querySelector('.cohort img')?.naturalWidth > 0")
        times = {"open, with the cards' thumbnails": time.perf_counter() - start_time}
        page.wait_for_load_state()
        times["open, fully loaded"] = time.perf_counter() - start_time

        click_sequences = {
            "zoom the map": ["#zoom-in"],
            "open an image": [".thumbnail", ".close"],
            "browse a cohort": ["button:text-is('Review images')", ".close"],
            "merge": ["button:text-is('Merge')", ".choice", "dialog .primary"],
            "split": ["button:text-is('Split')", "dialog .primary"],
            "undo": ["#undo"],
            "export": ["#export"],
            "open Images": ["nav a[href='#images']"],
        }
        times |= {
            name: max(time_action(page, selector) for selector in selectors)
            for name, selectors in click_sequences.items()
        }
        times["search by file name"] = time_action(page, "#image-filters input", "12")
        times["open Find"] = time_action(page, "nav a[href='#find']")
        answer_times, screen_times = [], []
        for _ in range(SCREEN_COUNT):
            answer_times.append(time_action(page, ".yes"))
            screen_times.append(time_action(page, "#next-screen"))
        times["a positive answer, maximum"] = max(answer_times)
        times[f"the next screen, median of {SCREEN_COUNT}"] = statistics.median(screen_times)
        times["the next screen, maximum"] = max(screen_times)
    for name, seconds in times.items():
        print(f"{name:<34}{seconds:8.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("report", type=Path)
    time_page(parser.parse_args().report)
