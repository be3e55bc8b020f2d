"""Measure the accuracy gained from a review, and the cost of a large discovery run.

    python -m benchmarks.review reviewer DIRECTORY [--known 6] [--draws 5]
    python -m benchmarks.review scale [--images 50000] [--source DIRECTORY] [--keep DIRECTORY]

`reviewer` reads class directories, labels half of the images of the largest classes, runs `discover`, labels each
cohort's suggested images with their true class, and runs it again. Scores cover the images that neither run had a label
for.

`scale` times `discover` on many distinct files, and then its page. Random features in long-tailed classes replace the
backbone, whose time is linear in the image count.
"""

import argparse
import json
import os
import re
import resource
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from scipy.optimize import linear_sum_assignment

from benchmarks.page import time_page
from gbd_bench.datasets.synthetic import generate_dataset
from gbd_bench.discovery.discover import Discovery, discover
from gbd_bench.discovery.extractor_adapter import ExtractorAdapter
from gbd_bench.features.extractor import FeatureExtractor
from gbd_bench.images.image_set import ImageSet
from gbd_bench.io.tables.writer import write_table

FEATURE_COUNT = 4608  # The width of Scout's features from the small backbone.


def read_suggested_paths(discovery: Discovery) -> list[str]:
    """Return the paths that the review page suggests for labelling."""
    data = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', discovery.report.read_text("utf-8"))[1])
    return [data["images"]["path"][row] for row in data["suggested"]]


def compute_accuracies(discovery: Discovery, classes: pd.Series) -> tuple[float, float]:
    """Return the accuracy and the balanced accuracy under the optimal matching of cohorts to `classes`."""
    contingency = pd.crosstab(classes, discovery.cohorts.set_index("path")["cohort"][classes.index]).to_numpy()
    rows, columns = linear_sum_assignment(contingency, maximize=True)
    correct_counts = contingency[rows, columns]
    recalls = correct_counts / contingency.sum(1)[rows]
    return 100 * correct_counts.sum() / contingency.sum(), 100 * recalls.sum() / len(contingency)


def simulate_reviewer(image_directory: Path, known_class_count: int, draw_count: int, run_directory: Path) -> None:
    classes = pd.Series({path: path.partition("/")[0] for path in ImageSet.scan(image_directory).files})
    known = classes[classes.isin(classes.value_counts().index[:known_class_count])]

    def run_discovery(labelled_paths: list[str]) -> Discovery:
        labels_path = run_directory / "labels.csv"
        write_table(labels_path, classes[labelled_paths].rename("label").rename_axis("path").reset_index())
        return discover(image_directory, labels_path, out=run_directory, validate=False)

    records = []
    for draw in range(draw_count):
        labelled_paths = list(known.groupby(known).sample(frac=0.5, random_state=draw).index)
        first = run_discovery(labelled_paths)
        reviewed_paths = read_suggested_paths(first)
        second = run_discovery(labelled_paths + reviewed_paths)
        scored_classes = classes.drop(labelled_paths + reviewed_paths)
        for name, discovery, new_label_count in [("first", first, 0), ("second", second, len(reviewed_paths))]:
            cohort_count = discovery.cohorts["cohort"].nunique()
            records.append((name, draw, new_label_count, cohort_count, *compute_accuracies(discovery, scored_classes)))
    table = pd.DataFrame(records, columns=["run", "draw", "new labels", "cohorts", "accuracy", "balanced"])
    print(table.round(1).to_string(index=False))
    print(table.drop(columns="draw").groupby("run").mean().round(1).to_string())


def write_distinct_copies(source_directory: Path, output_directory: Path, image_count: int) -> list[str]:
    """Repeat the source images with unique trailing bytes, and return the names of the `image_count` copies."""
    sources = list(map(Path, ImageSet.scan(source_directory).files.values()))
    output_directory.mkdir(parents=True)
    names = []
    for index in range(image_count):
        source = sources[index % len(sources)]
        names.append(f"{index:06d}{source.suffix}")
        (output_directory / names[-1]).write_bytes(source.read_bytes() + index.to_bytes(4))
    return names


def time_large_run(image_count: int, source_directory: Path | None, directory: Path) -> None:
    os.environ["GBD_HOME"] = str(directory / "home")
    source_directory = source_directory or generate_dataset(directory / "cells")[0]
    names = write_distinct_copies(source_directory, directory / "images", image_count)
    rng = np.random.default_rng(0)
    weights = 0.85 ** np.arange(20)
    classes = pd.Series(rng.choice(len(weights), image_count, p=weights / weights.sum()), names)
    labels = pd.DataFrame({"path": names, "patient": rng.integers(image_count // 20, size=image_count)})
    labels["label"] = labels["path"].map(classes[classes < 8].sample(frac=0.2, random_state=0)).astype("Int64")
    labels["site"] = labels["patient"] % 4

    def generate_features(adapter, reader) -> torch.Tensor:
        adapter.thumbnails.flush()
        torch.manual_seed(0)
        row_classes = classes[[Path(file).name for file in reader.files]].to_numpy(copy=True)
        factors = 0.8 * torch.randn(len(weights), 128)[row_classes] + torch.randn(image_count, 128)
        return factors @ torch.randn(128, FEATURE_COUNT)

    def encode_as_zeros(_extractor, images, _network):
        return np.zeros((len(images), 1, 1), np.float32)

    with (
        patch.object(ExtractorAdapter, "extract_features", generate_features),
        patch.object(FeatureExtractor, "_encode_images", encode_as_zeros),
    ):
        for name in ("first run, without the backbone", "second run"):
            wall_start, cpu_start = time.perf_counter(), time.process_time()
            discover(directory / "images", labels, out=directory / "out")
            wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
            print(f"{name:<34}{wall_seconds:8.2f} s   (this process: {cpu_seconds:.1f} CPU s)")
    report = directory / "out" / "report.html"
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    thumbnail_size = re.search(r"At most (\d+) pixels", report.read_text("utf-8"))[1]
    print(f"{image_count:,} images: peak {peak_gigabytes:.1f} GB")
    print(f"Page: {report.stat().st_size / 1e6:.0f} MB, with thumbnails of {thumbnail_size} px")
    time_page(report)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    reviewer = commands.add_parser("reviewer")
    reviewer.add_argument("directory", type=Path)
    reviewer.add_argument("--known", type=int, default=6)
    reviewer.add_argument("--draws", type=int, default=5)
    scale = commands.add_parser("scale")
    scale.add_argument("--images", type=int, default=50_000)
    scale.add_argument("--source", type=Path, help="Images to repeat. Default: synthetic cells")
    scale.add_argument("--keep", type=Path, help="A new directory in which to keep the images and the discovery run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        if arguments.command == "reviewer":
            simulate_reviewer(arguments.directory, arguments.known, arguments.draws, Path(temporary_directory))
        else:
            time_large_run(arguments.images, arguments.source, arguments.keep or Path(temporary_directory))


if __name__ == "__main__":
    main()
