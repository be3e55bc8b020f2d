"""Write run directories in the format of `gbd-bench run`, with synthetic predictions."""

import json
import random
from contextlib import contextmanager
from pathlib import Path

from gbd_bench.runs.evaluate import evaluate
from gbd_bench.runs.result import Result
from gbd_bench.runs.spec import BENCHMARK_BACKBONE, SplitRecord
from gbd_bench.splits.suite import is_frozen
from tests.scoring.helpers import build_toy_split, make_noisy_predictions, write_predictions

TOY = build_toy_split("a" * 60 + "b" * 30 + "c" * 10, {"a"})
REPOSITORY = Path(__file__).resolve().parents[2]


def write_run(directory, split=TOY, accuracy=0.7, seed=0, **fields):
    directory = Path(directory)
    predictions = make_noisy_predictions(split, accuracy, seed)
    write_predictions(directory / "predictions.csv", predictions)
    record = split.model_dump(include={"dataset", "setting", "parameters", "fingerprint", "content"})
    result = Result(
        split=SplitRecord(**record, frozen=is_frozen(split), identity=split.identity),
        seed=seed,
        clusters=len(split.classes),
        identity="",
        seconds=random.random(),
        metrics=evaluate(predictions, split).metrics,
        **{"method": "simgcd", "backbone": BENCHMARK_BACKBONE} | fields,
    )
    (directory / "result.json").write_text(result.model_dump_json())
    if not result.split.frozen:
        (directory / "split.json").write_bytes(split.to_bytes())
    return result.metrics


def write_seeds(directory, split=TOY, accuracy=0.7, seed_count=3, **fields):
    return [
        write_run(f"{directory}/{split.name}/{seed}", split, accuracy, seed, **fields) for seed in range(seed_count)
    ]


def write_suite(name, *splits, directory="splits"):
    Path(directory).mkdir(parents=True, exist_ok=True)
    lines = "".join(f'"{split.name}" = "{split.fingerprint}"\n' for split in splits)
    Path(directory, f"{name}.toml").write_text(f"[splits]\n{lines}")


@contextmanager
def edit_json(path):
    """Yield the parsed JSON of `path`, and write it back after the block."""
    document = json.loads(Path(path).read_text())
    yield document
    Path(path).write_text(json.dumps(document))
