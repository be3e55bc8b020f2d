"""Write runs that have novelty scores and test predictions."""

from pathlib import Path

import numpy as np
import pandas as pd

from gbd_bench.runs.evaluate import evaluate
from gbd_bench.splits.split import Split
from tests.leaderboard.helpers import TOY, edit_json, write_run

INDUCTIVE_SPLIT = Split(
    dataset="toy",
    setting="longtail",
    classes=[
        info.model_copy(update={"test": [f"toy-e{label}{row:014x}" for row in range(100)]})
        for label, info in enumerate(TOY.classes)
    ],
)


def write_open_set_run(directory, accuracy=0.7, separation=1.0, seed=0, **fields):
    """Write a run on `INDUCTIVE_SPLIT`, and return its predictions with the columns `label` and `is_test`.

    The novelty is normal, with the mean `separation` for novel images. Rounding gives it ties.
    """
    write_run(directory, INDUCTIVE_SPLIT, accuracy, seed, **fields)
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {"id": image_id, "label": label, "is_test": image_id in info.test}
        for label, info in enumerate(INDUCTIVE_SPLIT.classes)
        for image_id in info.unlabelled + info.test
    )
    guesses = rng.integers(3 + table["is_test"])  # Cluster 3 has only test images.
    table["prediction"] = np.where(rng.random(len(table)) < accuracy, table["label"], guesses)
    table["novelty"] = 1 + 1e-9 * rng.normal(separation * (table["label"] > 0)).round(1)
    path = Path(directory, "predictions.csv")
    table[["id", "prediction", "novelty"]].to_csv(path, index=False)
    with edit_json(Path(directory, "result.json")) as result:
        result["metrics"] = evaluate(path, INDUCTIVE_SPLIT).metrics
    return table
