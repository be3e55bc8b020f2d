"""Measure how soon a search retrieves a rare class: `python -m benchmarks.search IMAGES`, or `--scale` for times.

IMAGES holds a directory of class directories for each dataset. An archive is up to 1,000 images of the larger half of
a dataset's classes, a fifth of them labelled, plus 1% of one other class. A simulated reviewer answers pages of ten.
"""

import argparse
import json
import subprocess
import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from gbd_bench import reports, search
from gbd_bench.clustering.outliers import OutlierDetector, compute_inlier_probability
from gbd_bench.discovery.collection import read_collection
from gbd_bench.discovery.extractor_adapter import ExtractorAdapter
from gbd_bench.discovery.review.geometry import NEIGHBOUR_COUNT, find_nearest_neighbours
from gbd_bench.discovery.search.build import build_index
from gbd_bench.discovery.search.index import StoredIndex
from gbd_bench.discovery.search.ranking import PAGE_SIZE, rank_rows, select_next_rows, simulate_review
from gbd_bench.methods.scout import fit
from gbd_bench.methods.scout.model import compute_centre_distances
from gbd_bench.models.loading.loader import load_backbone
from gbd_bench.models.runtime.device import choose_hardware
from gbd_bench.runs.options import parse_run_options
from gbd_bench.runs.spec import SMALL_BACKBONE

DATASETS = ("blood_pbc", "dermoscopy_ham10000", "endoscopy_gastrovision", "histology_ebhi")
MAX_COMMON_IMAGES = 1000
MAX_HELD_OUT_IMAGES = 200
REVIEW_BUDGET_IMAGES = 100
NODE_TIMING_SCRIPT = """
import { readFileSync } from "node:fs";
const { Ranking } = await import(process.argv[1]);
const ranking = new Ranking(JSON.parse(readFileSync(0)));
const start = performance.now();
ranking.rank({ like: [0, 1, 2, 3, 4], unlike: Array.from({ length: 95 }, (_, index) => 5 + index), top: 10 });
console.log((performance.now() - start) / 1000);
"""


def load_dataset(directory, precision=None):
    """Return `discover`'s features [n, F] of `directory`, and the classes [n], numbered by decreasing size."""
    options = parse_run_options(method="scout", backbone=SMALL_BACKBONE, precision=precision)
    hardware = choose_hardware("auto", precision)
    adapter = ExtractorAdapter.from_options(options, load_backbone(SMALL_BACKBONE, hardware.device), hardware)
    collection = read_collection(directory, read_metadata=adapter.check_images)
    names = collection.images["path"].str.split("/").str[0]
    return adapter.extract_features(collection.create_reader()), names.value_counts().index.get_indexer(names)


def draw_archive(classes, rare_class, rng):
    """Return an archive's rows and their labels."""
    common_rows = rng.permutation(np.flatnonzero(classes <= classes.max() // 2))[:MAX_COMMON_IMAGES]
    rare_rows = rng.permutation(np.flatnonzero(classes == rare_class))[: round(len(common_rows) / 100)]
    rows = np.concatenate([common_rows, rare_rows])
    return rows, np.where(np.arange(len(rows)) < len(common_rows) // 5, classes[rows], -1)


def create_neighbour_selector(distances, labels):
    """Return a baseline page selector for `distances` [n, n].

    It ranks by decreasing distance to the nearest labelled image, or to the nearest image if none is labelled. After
    positive feedback, it ranks by increasing distance to the nearest positive image.
    """
    outlier_scores = (distances[:, labels >= 0] if labels.max() >= 0 else distances).min(1)

    def select_page(like, unlike):
        return rank_rows(-distances[like].min(0) if like else outlier_scores, labels < 0, like + unlike, PAGE_SIZE)

    return select_page


def evaluate_archive(features, classes, rare_class, rng):
    """Draw an archive. Return a record for each ranking, and for each statistic of the mixture alone and `discover`."""
    rows, labels = draw_archive(classes, rare_class, rng)
    archive_features, rare_mask = features[rows], classes[rows] == rare_class
    full_mask, no_labels = np.ones(len(rows), bool), np.full(len(rows), -1)
    result = fit(archive_features, torch.from_numpy(labels), int(labels.max()) + 1)
    model = result.model
    points, standardised = model.projection(archive_features), model.projection.standardise(archive_features)
    distances = torch.cdist(standardised, standardised).fill_diagonal_(torch.inf).numpy()
    centre_distances = compute_centre_distances(archive_features, model.projection, model.centres)
    cohort_distances = (centre_distances / model.cluster_radii).amin(1).numpy()
    index = build_index(points, labels, labels < 0, full_mask)
    selectors = {
        "Far from every cohort": lambda like, unlike: rank_rows(cohort_distances, labels < 0, like + unlike, PAGE_SIZE),
        "Nearest neighbours": create_neighbour_selector(distances, labels),
        "search": partial(select_next_rows, index),
        "Nearest neighbours, no labels": create_neighbour_selector(distances, no_labels),
        "search, no labels": partial(select_next_rows, build_index(points, no_labels, full_mask, full_mask)),
    }
    rankings = [(name, *simulate_review(select, rare_mask, REVIEW_BUDGET_IMAGES)) for name, select in selectors.items()]

    detector, outlier_scores = OutlierDetector.cross_fit(points, result.clusters, torch.tensor(labels >= 0))
    confidence = result.confidence * compute_inlier_probability(outlier_scores)
    neighbours = torch.cdist(result.embedding[rare_mask], result.embedding).argsort(1)[:, 1 : NEIGHBOUR_COUNT + 1]
    statistics = {
        "Similar cases of a rare image that are of its class": (
            rare_mask[neighbours],
            rare_mask[find_nearest_neighbours(index, NEIGHBOUR_COUNT)][rare_mask],
        ),
        "Confidence in a rare image's wrong cohort": (result.confidence[rare_mask], confidence[rare_mask]),
        "Confidence in the other images' cohorts": (result.confidence[~rare_mask], confidence[~rare_mask]),
    }
    models = (model, replace(model, outlier_detector=detector))
    for name, mask in [("the rare class", classes == rare_class), ("the common classes", classes <= labels.max())]:
        held_out_rows = np.setdiff1d(np.flatnonzero(mask), rows)[:MAX_HELD_OUT_IMAGES]
        if len(held_out_rows):
            outliers = [variant.assign(features[held_out_rows]).outlier for variant in models]
            statistics[f"New images of {name} that fit none"] = outliers
    means = [(name, *(100 * np.asarray(values).mean() for values in pair)) for name, pair in statistics.items()]
    return rankings, means


def print_accuracy(datasets, draw_count):
    """Evaluate `draw_count` archives for each rare class. `datasets` maps names to features and classes."""
    ranking_records, statistic_records = [], []
    for name, (features, classes) in datasets.items():
        modality = name.split("_")[0]
        for rare_class, draw in product(range(classes.max() // 2 + 1, classes.max() + 1), range(draw_count)):
            rng = np.random.default_rng([rare_class, draw])
            rankings, statistics = evaluate_archive(features, classes, rare_class, rng)
            ranking_records += [(modality, *record) for record in rankings]
            statistic_records += [(modality, *record) for record in statistics]
    table = pd.DataFrame(ranking_records, columns=["set", "ranking", "first_rank", "recall"])
    pivot = partial(table.pivot_table, index="ranking", columns="set", margins=True, sort=False)
    print("Rank of the first rare image (geometric mean)")
    print(pivot("first_rank", aggfunc=lambda ranks: np.exp(np.log(ranks).mean()))[:-1].round(1))
    print(f"\nRecall after {REVIEW_BUDGET_IMAGES} images (%)")
    print((100 * pivot("recall")[:-1]).round(1), end="\n\n")
    table = pd.DataFrame(statistic_records, columns=["set", "%", "mixture alone", "discover"])
    print(table.groupby("%", sort=False).mean(numeric_only=True).round(1).to_string())
    print(table.pivot_table("discover", "%", "set", sort=False).round(1).to_string())


def time_search(image_count):
    """Return the seconds to index synthetic components, and to rank after 100 answers in Python and in Node.js."""
    classes = np.arange(image_count) % 10
    points = torch.randn(image_count, 384) + torch.randn(10, 384)[classes] / 2
    labels = np.where(np.arange(image_count) < image_count // 5, classes, -1)
    start_time = time.perf_counter()
    index = build_index(points, labels, labels < 0, np.ones(image_count, bool))
    seconds = {"index": time.perf_counter() - start_time}
    paths = [f"{row}.png" for row in range(image_count)]
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "search.safetensors").write_bytes(StoredIndex(index, paths, paths).to_bytes())
        for name in ("first search", "search"):
            start_time = time.perf_counter()
            search(directory, like=paths[:5], unlike=paths[5:100], top=PAGE_SIZE)
            seconds[name] = time.perf_counter() - start_time
    module_uri = (Path(reports.__file__).parent / "templates/review/ranking.js").as_uri()
    command = ["node", "--input-type=module", "-e", NODE_TIMING_SCRIPT, module_uri]
    return seconds | {"page": float(subprocess.check_output(command, input=json.dumps(index.to_page_data()).encode()))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, nargs="?")
    parser.add_argument("--sets", nargs="+", default=DATASETS)
    parser.add_argument("--draws", type=int, default=10, help="Archives per rare class")
    parser.add_argument("--precision", help="fp32 runs the whole network")
    parser.add_argument("--scale", action="store_true")
    arguments = parser.parse_args()
    if arguments.images:
        datasets = {name: load_dataset(arguments.images / name, arguments.precision) for name in arguments.sets}
        print_accuracy(datasets, arguments.draws)
    if arguments.scale:
        print(pd.DataFrame({size: time_search(size) for size in (12_500, 50_000, 200_000)}).round(3))


if __name__ == "__main__":
    main()
