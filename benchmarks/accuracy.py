"""Measure accuracy on real images: `python -m benchmarks.accuracy methods|views IMAGES --out DIR`.

`methods` runs every reference method, and `views` measures the accuracy cost of a view bank. Finished runs in DIR are
reused.
"""

import argparse
from pathlib import Path
from statistics import mean, stdev

from benchmarks.markdown import print_header, print_row
from benchmarks.real_sets import prepare_splits
from gbd_bench import make_split, sweep
from gbd_bench.cli.config import parse_assignments
from gbd_bench.runs.spec import SMALL_BACKBONE

METHODS = ["kmeans", "gcd", "simgcd", "simgcd+scan", "legogcd", "selex", "selex+scan", "seal", "lagcd", "cms"]
METRICS = ("all", "old", "new", "balanced")
# Each row of a table maps to its method and its number of cached views, or None for fresh views.
TABLES = {
    "methods": {method: (method, None if method in ("kmeans", "lagcd") else 4) for method in METHODS},
    "views": {str(view_count or "fresh"): ("simgcd", view_count) for view_count in (2, 4, 8, None)},
}


def format_mean(values):
    return f"{mean(values):.1f} ± {stdev(values):.1f}" if len(values) > 1 else f"{values[0]:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("images", type=Path)
    parser.add_argument("--out", dest="output_directory", type=Path, required=True)
    parser.add_argument("--dataset", default="histology_ebhi")
    parser.add_argument("--subsample", type=float)
    parser.add_argument("--rows", nargs="*", help="Run only these rows of the table")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--backbone", default=SMALL_BACKBONE)
    parser.add_argument("--precision")
    parser.add_argument("--recipe", default="default")
    arguments = parser.parse_args()
    split = prepare_splits(arguments.images, arguments.dataset)["longtail"]
    if arguments.subsample:
        split = make_split(arguments.dataset, "longtail", subsample=arguments.subsample)
    settings = parse_assignments(arguments.set, "--set")
    print_header(arguments.table, *map(str.capitalize, METRICS), "Seconds")
    for row_name in arguments.rows or TABLES[arguments.table]:
        method, view_count = TABLES[arguments.table][row_name]
        options = {"backbone": arguments.backbone, "precision": arguments.precision, "recipe": arguments.recipe}
        if method != "kmeans":
            options |= {"views": view_count, "epochs": arguments.epochs, "settings": settings}
        sweep_directory = arguments.output_directory / f"views-{view_count}"
        outcome = sweep([split], methods=method, seeds=range(arguments.seeds), out=sweep_directory, **options)
        if outcome.failures:
            raise SystemExit(str(outcome.failures))
        results = outcome.results.values()
        cells = [format_mean([result.metrics[metric] for result in results]) for metric in METRICS]
        print_row(row_name, *cells, f"{mean(result.seconds for result in results):.0f}")


if __name__ == "__main__":
    main()
