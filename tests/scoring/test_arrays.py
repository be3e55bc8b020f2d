import numpy as np
import pandas as pd
import pytest

from gbd_bench.core.errors import GbdError
from gbd_bench.runs.evaluate import evaluate
from tests.scoring.helpers import build_toy_split

SPLIT = build_toy_split("aaabbc", {"a"}, unscored=["toy-"], test_labels="abc")  # The unscored id sorts first.
CLUSTERS, NOVELTY, TEST_CLUSTERS = [0, 0, 1, 1, 1, 2], [0.0, 0.25, 0.75, 0.5, 1.0, 2.0], [0, 1, 1]


def create_tensor(values):
    import torch

    return torch.tensor(values, dtype=torch.float32, requires_grad=True)


def create_scalar_tensors(values):
    return list(create_tensor(values))


@pytest.mark.parametrize("convert", [list, tuple, np.array, pd.Series, create_tensor, create_scalar_tensors])
def test_arrays_in_either_order_score_as_the_table(convert):
    ids = SPLIT.unlabelled_ids + SPLIT.test_ids
    table = pd.DataFrame({"id": ids, "prediction": CLUSTERS + TEST_CLUSTERS, "novelty": NOVELTY + [None] * 3})
    expected = evaluate(table, SPLIT).metrics
    assert [expected[key] for key in ("all", "auroc", "test_all")] == pytest.approx([500 / 6, 800 / 9, 200 / 3])
    for clusters, novelty in [(CLUSTERS, NOVELTY), ([7, *CLUSTERS, 8], [9, *NOVELTY, 9])]:
        score = evaluate(convert(clusters), SPLIT, novelty=convert(novelty), test_predictions=convert(TEST_CLUSTERS))
        assert score.metrics == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"predictions": [0] * 7}, r"7 values.*needs 8 .*or 6 .*`test_predictions`"),
        ({"predictions": np.zeros((6, 3))}, "one-dimensional"),
        ({"predictions": [*CLUSTERS[:5], np.nan]}, "empty prediction.*row 6"),
        ({"novelty": [0.5]}, "`novelty` has 1 values"),
        ({"test_predictions": [0]}, "has 3 test images"),
        ({"split": None}, "Pass `split`"),
        ({"predictions": {"toy-0": 0}, "novelty": NOVELTY}, "need an array"),
    ],
)
def test_invalid_arrays_are_rejected(arguments, message):
    with pytest.raises(GbdError, match=message):
        evaluate(**{"predictions": CLUSTERS, "split": SPLIT} | arguments)
