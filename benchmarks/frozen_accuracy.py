"""Measure the accuracy cost of the truncated backbone: `python -m benchmarks.frozen_accuracy IMAGES`.

Each cell is the mean All of a dataset's three splits, with the benchmark's exact features and then with the default
features of `discover`, `assign` and `embed`. Features are cached in the current data directory.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import mean

from benchmarks.markdown import print_header, print_row
from benchmarks.real_sets import prepare_splits
from benchmarks.scout_trials import Trial
from gbd_bench.discovery.extractor_adapter import ExtractorAdapter
from gbd_bench.models.loading.loader import load_backbone
from gbd_bench.models.runtime.device import choose_hardware
from gbd_bench.runs.options import parse_run_options
from gbd_bench.runs.spec import SMALL_BACKBONE
from gbd_bench.splits.masking import load_verified_manifest

DATASETS = ("blood_pbc", "histology_ebhi", "endoscopy_gastrovision", "dermoscopy_ham10000")
METHODS = {"Scout": Trial.evaluate_scout, "kmeans": Trial.evaluate_kmeans}
FEATURE_KINDS = ("fp32", "default")


def build_trials(split, backbone, adapter):
    """Return a trial of `split` for each of `FEATURE_KINDS`."""
    exact = Trial.from_split(split, backbone, "fp32")
    reader = load_verified_manifest(split).create_reader(split.ids)
    features, pooled_features = adapter.extract_features(reader), adapter.extract_features(reader, pooled=True)
    return {"fp32": exact, "default": replace(exact, features=features, pooled_features=pooled_features)}


def format_scores(scores):
    return f"{mean(scores):.1f} ({', '.join(f'{score:.1f}' for score in scores)})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--sets", nargs="+", default=DATASETS)
    parser.add_argument("--backbone", default=SMALL_BACKBONE)
    arguments = parser.parse_args()
    options = parse_run_options(backbone=arguments.backbone)
    adapter = ExtractorAdapter.from_options(options, load_backbone(options.backbone), choose_hardware("cpu"))

    columns = [(method, kind) for method in METHODS for kind in FEATURE_KINDS]
    print_header("Set", *map(", ".join, columns))
    dataset_means = []
    for dataset in arguments.sets:
        splits = prepare_splits(arguments.images, dataset).values()
        split_trials = [build_trials(split, options.backbone, adapter) for split in splits]
        scores = [[METHODS[method](trials[kind]).all for trials in split_trials] for method, kind in columns]
        dataset_means.append(list(map(mean, scores)))
        print_row(dataset, *map(format_scores, scores))
    print_row("Mean", *map(mean, zip(*dataset_means, strict=True)))


if __name__ == "__main__":
    main()
