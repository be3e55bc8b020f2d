"""Reproduce the selection of the default recipes: `python -m benchmarks.recipes TABLE IMAGES --out DIR`.

`causes` ablates SimGCD between the published and the default recipe, and `search` evaluates three candidates for each
method. Both use validation tasks only. `check` then runs the defaults on the long-tail splits themselves, and `scan`
reports SCAN's paired differences on them. Finished runs in DIR are reused.
"""

import argparse
from itertools import product
from pathlib import Path
from statistics import mean

from benchmarks.markdown import print_header, print_row
from benchmarks.real_sets import DATASETS, prepare_splits
from gbd_bench import compare, make_split, sweep, validation_split
from gbd_bench.runs.spec import SMALL_BACKBONE, digest_json

PUBLISHED_SETTINGS = {"backbone_share": 1, "clip": 0, "batch_size": 128}
ABLATION_SETTINGS = [
    PUBLISHED_SETTINGS,
    PUBLISHED_SETTINGS | {"lr": 0.01},
    PUBLISHED_SETTINGS | {"backbone_share": 0.1},
    PUBLISHED_SETTINGS | {"clip": 1},
    PUBLISHED_SETTINGS | {"batch_size": 32},
    {"backbone_share": 1},
    {"clip": 0},
    {"batch_size": 128},
    {},
]
# The first candidate keeps the authors' values, except those that `causes` selected for all methods and those that
# SimGCD's search selected for the methods that extend it.
CANDIDATES = {
    "simgcd": [{"entropy_weight": weight} for weight in (1, 2, 0.5)],
    "legogcd": [{"ler_weight": weight} for weight in (2, 0.5, 0.2)],
    "selex": [{"smoothing": smoothing} for smoothing in (1, 0.5, 0.1)],
    "seal": [
        {"entropy_weight": 2, "coarse_entropy_weight": 0.5, "smoothing": 0.5},
        {"entropy_weight": 1, "coarse_entropy_weight": 0, "smoothing": 0.5},
        {"entropy_weight": 1, "coarse_entropy_weight": 0, "smoothing": 0.1},
    ],
    "gcd": [{"backbone_share": share} for share in (0.1, 0.3, 0.03)],
    "cms": [{"lr": rate} for rate in (0.05, 0.1, 0.2)],
    "simgcd+scan": [
        {"scan.initial_gain": gain, "scan.warm_start": warm} for gain, warm in [(1, False), (1, True), (0.1, True)]
    ],
    "lagcd": [{"backbone_share": share} for share in (0.1, 0.3, 1)],
}
CHECKED_METHODS = ["kmeans", "simgcd", "legogcd", "selex", "seal", "gcd", "cms", "lagcd", "simgcd+scan"]
SCAN_HOSTS = ["simgcd", "legogcd", "selex"]
TABLES = {
    "causes": [("simgcd", {"entropy_weight": 1} | settings) for settings in ABLATION_SETTINGS],
    "search": [("kmeans", {}), *((method, settings) for method in CANDIDATES for settings in CANDIDATES[method])],
    "check": [(method, {}) for method in CHECKED_METHODS],
}


def make_subsampled_split(image_root, dataset, image_count, is_validation):
    """Return the long-tail split of `dataset` or its validation task, with approximately `image_count` images."""
    full_split = prepare_splits(image_root, dataset)["longtail"]
    fraction = image_count / len(full_split.labelled_ids if is_validation else full_split.ids)
    split = make_split(dataset, "longtail", subsample=min(1.0, round(fraction, 2)))
    return validation_split(split) if is_validation else split


def run_seeds(split, method, settings, arguments, **extra_options):
    """Run every seed, and return the results by run directory."""
    options = {"backbone": SMALL_BACKBONE, "image_size": 112, "precision": arguments.precision, **extra_options}
    if method != "kmeans":
        options |= {"epochs": arguments.epochs, "views": None if method == "lagcd" else 4, "settings": settings}
    sweep_directory = arguments.output_directory / digest_json(options)[:8]
    outcome = sweep([split], methods=method, seeds=range(arguments.seeds), out=sweep_directory, **options)
    if outcome.failures:
        raise SystemExit(str(outcome.failures))
    return outcome.results


def compute_mean_accuracy(results):
    return mean(result.metrics["all"] for result in results.values())


def format_accuracy(results):
    collapse_marker = " †" if any(result.collapse for result in results.values()) else ""
    return f"{compute_mean_accuracy(results):.1f}{collapse_marker}"


def print_accuracy_table(splits, arguments):
    print_header("Method", "Settings", *arguments.sets, "Mean", text_column_count=2)
    for method, settings in TABLES[arguments.table]:
        if method in (arguments.methods or CHECKED_METHODS):
            results = [run_seeds(split, method, settings, arguments) for split in splits]
            assignments = ", ".join(f"{name}={value}" for name, value in settings.items())
            mean_accuracy = mean(map(compute_mean_accuracy, results))
            print_row(f"`{method}`", assignments, *map(format_accuracy, results), mean_accuracy)


def print_scan_table(splits, arguments):
    print_header("Set", "Host", "Alone", "With the paper's layer", "With the released one", text_column_count=2)
    for split, host in product(splits, arguments.methods or SCAN_HOSTS):
        host_results = run_seeds(split, host, {}, arguments)
        cells = [split.dataset, f"`{host}`", format_accuracy(host_results)]
        for variant in ("paper", "released"):
            scan_results = run_seeds(split, host, {}, arguments, scan_variant=variant)
            directories = [next(iter(results)).parent for results in (host_results, scan_results)]
            (comparison,) = compare(*directories).splits
            gain, (low, high) = comparison["all"]["difference"], comparison["all"]["interval"]
            cells.append(f"{format_accuracy(scan_results)}: {gain:+.1f} ({low:+.1f} to {high:+.1f})")
        print_row(*cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=[*TABLES, "scan"])
    parser.add_argument("images", type=Path)
    parser.add_argument("--out", dest="output_directory", type=Path, required=True)
    parser.add_argument("--sets", nargs="+", default=DATASETS)
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--size", type=int, default=400, help="The approximate number of images per task")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--precision", default="bf16")
    arguments = parser.parse_args()
    is_validation = arguments.table in ("causes", "search")
    splits = [make_subsampled_split(arguments.images, name, arguments.size, is_validation) for name in arguments.sets]
    if arguments.table == "scan":
        print_scan_table(splits, arguments)
    else:
        print_accuracy_table(splits, arguments)
    print("† collapsed")


if __name__ == "__main__":
    main()
