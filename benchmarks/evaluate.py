"""Time `evaluate` as a whole process, against a process that only imports pandas and scipy.optimize.

python -m benchmarks.evaluate [--repeats 7]
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from benchmarks.processes import time_process
from gbd_bench.datasets.manifest import compute_image_id
from gbd_bench.io.tables.writer import write_table
from gbd_bench.scoring.truth import GroundTruth
from gbd_bench.splits.split import Split, SplitClass, write_split
from gbd_bench.splits.suite import load_frozen_splits

BASELINE_SCRIPT = "import pandas, scipy.optimize"


def make_synthetic_split(row_count: int) -> Split:
    """Return a split of `row_count` unlabelled images in 40 long-tailed classes, of which the largest 20 are known."""
    weights = 1 / np.arange(1, 41)
    sizes = np.random.default_rng(0).multinomial(row_count, weights / weights.sum())
    dataset = f"rows{row_count}"
    classes = [
        SplitClass(
            name=f"class{label}",
            parent=f"family{label % 5}",
            known=label < 20,
            labelled=[compute_image_id(dataset, f"{label}/l{index}") for index in range(size if label < 20 else 0)],
            unlabelled=[compute_image_id(dataset, f"{label}/u{index}") for index in range(size)],
        )
        for label, size in enumerate(sizes)
    ]
    return Split(dataset=dataset, setting="longtail", classes=classes)


def write_predictions(path: Path, split: Split, cluster_count: int) -> Path:
    """Write shuffled predictions for `split`: half are correct, and half are random clusters."""
    truth, rng = GroundTruth.from_split(split), np.random.default_rng(0)
    row_count = len(truth.ids)
    predictions = np.where(rng.random(row_count) < 0.5, truth.labels, rng.integers(cluster_count, size=row_count))
    write_table(path, pd.DataFrame({"id": truth.ids, "prediction": predictions}).sample(frac=1, random_state=0))
    return path


def write_cases(directory: Path) -> dict[str, list[object]]:
    """Write the inputs, and return the interpreter arguments of each case, with the baseline first."""
    command = ["-m", "gbd_bench", "evaluate"]
    largest = max(load_frozen_splits(), key=lambda split: len(split.unlabelled_ids))
    path = write_predictions(directory / "frozen.csv", largest, len(largest.classes))
    cases: dict[str, list[object]] = {
        BASELINE_SCRIPT: ["-c", BASELINE_SCRIPT],
        f"{len(largest.unlabelled_ids):,} rows, {largest.name} inferred from the ids": [*command, path],
    }
    for row_count, cluster_count in [(30_000, 40), (30_000, 5_000), (300_000, 40)]:
        split = make_synthetic_split(row_count)
        path = write_predictions(directory / f"{row_count}-{cluster_count}.csv", split, cluster_count)
        name = f"{row_count:,} rows, {cluster_count:,} clusters, with --split"
        cases[name] = [*command, path, "--split", write_split(split, directory)]
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeat_count = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as directory:
        cases = write_cases(Path(directory))
        # The cases are interleaved, so that a load spike slows them all equally.
        repeats = [[time_process(*arguments) for arguments in cases.values()] for _ in range(repeat_count)]
    medians = [median(times) for times in zip(*repeats, strict=True)]
    for name, seconds in zip(cases, medians, strict=True):
        print(f"{name:<56} {seconds:5.2f} s  {seconds / medians[0]:4.2f}x")


if __name__ == "__main__":
    main()
