"""Write the two entries that need no images: `python leaderboard/baselines.py [BOARD_DIRECTORY]`."""

import random
import sys
import tempfile
from pathlib import Path

import pandas as pd

from gbd_bench.io.tables.writer import write_table
from gbd_bench.leaderboard.submit import submit
from gbd_bench.splits.split import Split
from gbd_bench.splits.suite import load_frozen_splits

NOTES = {  # Stored in the submissions.
    "constant": "Every image in one cluster.",
    "random": "Each image in one of as many clusters as there are classes, drawn uniformly.",
}


def predict_constant(split: Split, seed: int) -> list[int]:
    return [0] * len(split.unlabelled_ids)


def predict_uniform(split: Split, seed: int) -> list[int]:
    rng = random.Random(f"{split.fingerprint}:{seed}")  # The stream of `random()` is stable across Python versions.
    return [int(rng.random() * len(split.classes)) for _ in split.unlabelled_ids]


def main(board_directory: Path) -> None:
    for name, predict, seeds in [("constant", predict_constant, [0]), ("random", predict_uniform, [0, 1, 2])]:
        with tempfile.TemporaryDirectory() as temporary_directory:
            paths = []
            for split in load_frozen_splits():
                for seed in seeds:
                    path = Path(temporary_directory, f"{split.name}-{seed}.csv")
                    write_table(path, pd.DataFrame({"id": split.unlabelled_ids, "prediction": predict(split, seed)}))
                    paths.append(path)
            description = {"method": name.title(), "backbone": "none", "selection": "none", "notes": NOTES[name]}
            submit(paths, name, board_directory, seeds=seeds, replace=True, **description)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
