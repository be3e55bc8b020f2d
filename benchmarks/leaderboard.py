"""Time `leaderboard verify` and `build` on a board of full entries: twelve splits, three seeds each.

    python -m benchmarks.leaderboard [--entries 100] [--keep DIRECTORY]

The entries are synthetic, range from random to 90% correct, and have distinct predictions.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.processes import time_process
from gbd_bench.core.atomic import write_file
from gbd_bench.leaderboard.submission import SUBMISSION_FILE, Run, Submission, pack_codes
from gbd_bench.scoring.score import Score
from gbd_bench.scoring.truth import GroundTruth
from gbd_bench.splits.suite import load_frozen_splits


def write_entry(directory: Path, truths: list[GroundTruth], accuracy: float, rng: np.random.Generator) -> int:
    """Write one entry and return its size in bytes."""
    runs = []
    for truth in truths:
        split = truth.split
        for seed in range(3):
            random_clusters = rng.integers(len(truth.class_names), size=len(truth.ids))
            score = Score(truth, np.where(rng.random(len(truth.ids)) < accuracy, truth.labels, random_clusters))
            run = Run(split=split.name, fingerprint=split.fingerprint, frozen=True, seed=seed, scores=score.headline)
            write_file(directory / run.file, pack_codes(split.fingerprint, score.clusters))
            runs.append(run)
    write_file(directory / SUBMISSION_FILE, Submission(method=directory.name, runs=runs).model_dump_json(indent=1))
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=100)
    parser.add_argument("--keep", type=Path, help="Write the board and its site to this directory, and keep them")
    arguments = parser.parse_args()
    truths = [GroundTruth.from_split(split) for split in load_frozen_splits()]
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = arguments.keep or Path(temporary_directory)
        sizes = [
            write_entry(directory / "submissions" / f"synthetic-{index}", truths, accuracy, rng)
            for index, accuracy in enumerate(np.linspace(0, 0.9, arguments.entries))
        ]
        command = ["-m", "gbd_bench", "leaderboard"]
        verify_seconds = time_process(*command, "verify", "--dir", directory)
        build_seconds = time_process(*command, "build", "--dir", directory, "--out", directory / "site")
    total_seconds = verify_seconds + build_seconds
    print(f"{arguments.entries} entries, the largest {max(sizes) / 1e6:.2f} MB")
    print(f"verify {verify_seconds:.1f} s, build (verifies again) {build_seconds:.1f} s, total {total_seconds:.1f} s")


if __name__ == "__main__":
    main()
