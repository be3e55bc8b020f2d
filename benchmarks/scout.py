"""Measure Scout's accuracy on real images: `python -m benchmarks.scout IMAGES --out DIR`.

It prints the comparison with the reference methods, the checks on other labellings, the class count estimates and the
ablation. Finished runs in DIR are reused. The references train for 200 epochs unless `--reference` names their sweep.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from statistics import mean

import numpy as np

from benchmarks.markdown import print_header, print_row
from benchmarks.real_sets import DATASETS, prepare_splits
from benchmarks.scout_trials import Trial
from gbd_bench import run
from gbd_bench.features.probes import POOLING_COUNT, PROBED_LAYER_COUNT
from gbd_bench.methods.scout import fit
from gbd_bench.runs.result import RESULT_FILE, read_result
from gbd_bench.runs.spec import SMALL_BACKBONE

METRICS = ("all", "old", "new", "balanced")
HEADINGS = ("All", "Old", "New", "Balanced")
REFERENCE_METHODS = ("simgcd", "legogcd")
SEEDS = range(3)
TAIL_SUBSAMPLES_PER_SPLIT = 3


def average_metrics(scores, metrics=METRICS):
    """Return the mean of each of `metrics` over the dictionaries `scores`, or "-" where one is undefined."""
    columns = [[score[metric] for score in scores] for metric in metrics]
    return ["-" if None in column else mean(column) for column in columns]


def select_one_per_dataset(trials):
    return list({trial.split.dataset: trial for trial in trials}.values())


def subsample_tails(trials, rng):
    return [trial.subsample_tail(rng) for trial in trials * TAIL_SUBSAMPLES_PER_SPLIT]


def read_reference_metrics(sweep_directories):
    """Return the standard runs' metrics by split fingerprint and method, and print their backbones and devices."""
    paths = [path for directory in sweep_directories for path in sorted(directory.rglob(RESULT_FILE))]
    results = [
        result
        for result in (read_result(path.parent) for path in paths)
        if (result.epochs, result.views, result.seed, result.layer, result.overrides) == (200, 4, 0, None, {})
    ]
    for conditions in sorted({f"{result.backbone}, {result.precision}, {result.device}" for result in results}):
        print(f"References: {conditions}")
    return {(result.split.fingerprint, result.method): result.metrics for result in results}


def print_comparison(splits, arguments):
    """Compare the methods through the public `run`. Scout's cells are means over `SEEDS`."""
    reference_metrics = read_reference_metrics(arguments.reference)

    def evaluate_method(split, method, seed=0):
        options = {"backbone": arguments.backbone, "precision": arguments.precision, "seed": seed}
        if method in REFERENCE_METHODS:
            if arguments.reference:
                return reference_metrics.get((split.fingerprint, method))
            options["views"] = 4
        run_directory = arguments.output_directory / split.dataset / split.setting / method / f"seed{seed}"
        return run(split, method, out=run_directory, **options).metrics

    baselines = ["kmeans", *arguments.against]
    print_header("All / New / Balanced", "constant", *baselines, "scout", "scout's range of All")
    table = []
    for split in splits:
        scout_scores = [evaluate_method(split, "scout", seed) for seed in SEEDS]
        scores = [evaluate_method(split, method) for method in baselines]
        scores.append(dict(zip(METRICS, average_metrics(scout_scores), strict=True)))
        table.append(scores)
        cells = ["{all:.1f} / {new:.1f} / {balanced:.1f}".format(**score) if score else "-" for score in scores]
        print_row(split.name, scout_scores[0]["constant"], *cells, np.ptp([score["all"] for score in scout_scores]))
    print_header("Mean", "Cells", *HEADINGS)
    for method, column in zip([*baselines, "scout"], zip(*table, strict=True), strict=True):
        if scores := [score for score in column if score]:
            print_row(method, len(scores), *average_metrics(scores))


def print_labelling_checks(trials):
    """Compare Scout with k-means or a supervised classifier on other labellings of the same images."""
    rng = np.random.default_rng(0)

    def relabel_known(get_label_count):
        return lambda trial: trial.relabel_classes(trial.known_classes, rng, get_label_count)

    transforms = {
        "Five labels a class": relabel_known(lambda _: 5),
        "5% labelled": relabel_known(lambda size: size / 20),
        "5% to 70% labelled, by class": relabel_known(lambda size: size * rng.uniform(0.05, 0.7)),
        "Random known classes": lambda trial: trial.redraw_known_classes(rng),
        "Tail thinned to 8 images": lambda trial: trial.subsample_tail(rng),
        "No labels": lambda trial: replace(trial, labelled_mask=np.zeros_like(trial.labelled_mask)),
    }
    print_header("Check", *(f"scout {heading}" for heading in HEADINGS), "kmeans All", "kmeans Balanced")
    dataset_trials = select_one_per_dataset(trials)
    for name, transform in transforms.items():
        scout_scores, kmeans_scores = [], []
        for trial in map(transform, dataset_trials if name == "No labels" else trials):
            scout_scores.append(trial.evaluate_scout().accuracies)
            kmeans_scores.append(trial.evaluate_kmeans().accuracies)
        print_row(name, *average_metrics(scout_scores), *average_metrics(kmeans_scores, ("all", "balanced")))

    print_header("No novel class", "scout All", "logistic regression All")
    for trial in dataset_trials:
        closed_set = trial.relabel_classes(range(trial.class_count), rng)
        print_row(trial.split.dataset, closed_set.evaluate_scout().all, closed_set.evaluate_logistic_regression().all)


def evaluate_count_estimate(trial):
    """Return, in percent: the count's error, whether its range holds the truth, and All with either count."""
    result = fit(trial.features, trial.labels)
    estimated_count = int(result.clusters.max()) + 1
    min_novel_count, max_novel_count = result.novel_range
    is_in_range = min_novel_count <= trial.class_count - len(trial.known_classes) <= max_novel_count
    accuracy = trial.score_clusters(result.clusters).all
    true_count_accuracy = accuracy if estimated_count == trial.class_count else trial.evaluate_scout().all
    return 100 * abs(estimated_count / trial.class_count - 1), 100 * is_in_range, accuracy, true_count_accuracy


def print_count_estimates(trials):
    """Evaluate the estimated class count on the splits, with subsampled tails, and with at most one novel class."""
    rng = np.random.default_rng(2)
    samples = [trial.sample_rows(800, rng) for trial in select_one_per_dataset(trials)]
    groups = {
        "The splits": trials,
        "Tail thinned to 8 images": subsample_tails(trials, rng),
        "One novel class": [
            trial.relabel_classes(np.delete(range(trial.class_count), novel_class), rng)
            for trial in samples
            for novel_class in range(trial.class_count)
        ],
        "No novel class": [trial.relabel_classes(range(trial.class_count), rng) for trial in samples],
    }
    print_header("Estimated count", "Draws", "Error, %", "In the range, %", "All", "All with the count given")
    for name, group in groups.items():
        print_row(name, len(group), *np.mean([evaluate_count_estimate(trial) for trial in group], axis=0))


def print_ablation(trials, arguments):
    """Evaluate Scout with one component removed or added, on the splits and with subsampled tails."""

    def evaluate_class_tokens(trial, layers):
        features = trial.features.unflatten(1, (PROBED_LAYER_COUNT, POOLING_COUNT, -1))[:, layers, 0].flatten(1)
        return replace(trial, features=features).evaluate_scout()

    def print_variant(name, evaluate, trials):
        subsamples = subsample_tails(trials, np.random.default_rng(1))
        split_means = average_metrics([evaluate(trial).accuracies for trial in trials])
        subsample_scores = [evaluate(trial).accuracies for trial in subsamples]
        print_row(name, *split_means, *average_metrics(subsample_scores, ("all", "new", "balanced")))

    variants = {
        "Scout": Trial.evaluate_scout,
        "Last class token only": lambda trial: evaluate_class_tokens(trial, -1),
        "Class tokens only": lambda trial: evaluate_class_tokens(trial, slice(None)),
        "No class prior estimation": lambda trial: trial.evaluate_scout(census=False),
        "No leave-one-out": lambda trial: trial.evaluate_scout(leave_out=False),
        "No smoothing before seeding": lambda trial: trial.evaluate_scout(neighbours=1),
        "One start": lambda trial: trial.evaluate_scout(restarts=1),
        "Started from the hidden classes": Trial.evaluate_oracle,
    }
    print_header("Variant", *HEADINGS, "Thinned All", "Thinned New", "Thinned Balanced")
    for name, evaluate in variants.items():
        print_variant(name, evaluate, trials)
    rotated_trials = [trial.average_rotations(arguments.backbone, arguments.precision) for trial in trials]
    print_variant("`turns=4`", Trial.evaluate_scout, rotated_trials)


def main():
    parts = ["comparison", "checks", "count", "ablation"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--out", dest="output_directory", type=Path, required=True)
    parser.add_argument("--reference", type=Path, nargs="*", default=[], help="Sweeps of the reference methods")
    parser.add_argument("--against", nargs="*", choices=REFERENCE_METHODS, default=REFERENCE_METHODS)
    parser.add_argument("--sets", nargs="+", default=DATASETS)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--backbone", default=SMALL_BACKBONE)
    parser.add_argument("--precision")
    arguments = parser.parse_args()
    splits = [split for dataset in arguments.sets for split in prepare_splits(arguments.images, dataset).values()]
    trials = [Trial.from_split(split, arguments.backbone, arguments.precision) for split in splits]
    if "comparison" in arguments.parts:
        print_comparison(splits, arguments)
    if "checks" in arguments.parts:
        print_labelling_checks(trials)
    if "count" in arguments.parts:
        print_count_estimates(trials)
    if "ablation" in arguments.parts:
        print_ablation(trials, arguments)


if __name__ == "__main__":
    main()
