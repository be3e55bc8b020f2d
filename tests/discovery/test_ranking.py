import json
import shutil
import subprocess
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from gbd_bench import reports
from gbd_bench.discovery.search.build import build_index
from gbd_bench.discovery.search.ranking import Examples, compute_scores, select_next_rows, simulate_review
from tests.conftest import skip_unavailable
from tests.discovery.indexes import build_feature_index, build_unlabelled_index, label_every_fifth, make_features

RANK_IN_NODE = """
import { readFileSync } from "node:fs";
const { Ranking } = await import(process.argv[1]);
const { payload, unchecked, answers } = JSON.parse(readFileSync(0));
const ranking = new Ranking(payload);
const eligible = (row) => unchecked[row];
const orders = answers.map(([like, unlike, top]) => ranking.rank({ like, unlike, top, eligible }));
console.log(JSON.stringify(orders));
"""


@pytest.fixture(scope="module")
def index_with_classes():
    features, classes = make_features([300, 250, 200, 8])
    return build_feature_index(features, label_every_fifth(classes, 3)), classes


@pytest.mark.parametrize("known_class_count", [3, 2, 0], ids=["labelled", "a large class without labels", "no labels"])
def test_a_rare_class_ranks_before_the_common_classes(known_class_count):
    for seed in range(3):
        features, classes = make_features([300, 250, 200, 8], seed)
        index = build_feature_index(features, label_every_fifth(classes, known_class_count))
        assert (classes[select_next_rows(index, [], [], 20)] == 3).sum() >= 4
        assert simulate_review(partial(select_next_rows, index), classes == 3, 40)[1] == 1


def test_an_example_of_a_common_class_retrieves_that_class(index_with_classes):
    index, classes = index_with_classes
    for row in (1, 301, 551):
        assert (classes[select_next_rows(index, [row], [], 30)] == classes[row]).mean() >= 0.9


def test_negative_examples_lower_the_rank_of_their_class():
    features, classes = make_features([300, 250, 8, 8])
    index = build_feature_index(features, label_every_fifth(classes, 2))
    for negative_class, other in [(2, 3), (3, 2)]:
        order = classes[select_next_rows(index, [], np.flatnonzero(classes == negative_class)[:4].tolist(), None)]
        assert np.median(np.flatnonzero(order == other)) < 6 < np.median(np.flatnonzero(order == negative_class))


def test_scores_equal_ridge_regression_on_the_unit_codes(index_with_classes):
    index = replace(index_with_classes[0], rarity=0 * index_with_classes[0].rarity)
    directions = index.codes / np.linalg.norm(index.codes.astype(float), axis=1, keepdims=True)
    rows = [755, 756, 3, 4, 400, 600]
    expected = Ridge(3, fit_intercept=False).fit(directions[rows], [1, 1, 0, 0, 0, 0]).predict(directions)
    assert compute_scores(index, Examples(index.codes[rows], index.rarity[rows]), 2) == pytest.approx(expected)


def test_rejected_images_do_not_affect_the_ranking():
    points, classes = make_features([100, 80, 30])
    labels, fit_mask = label_every_fifth(classes, 2), classes < 2
    subset_index = build_index(points[fit_mask], labels[fit_mask], labels[fit_mask] < 0, fit_mask[fit_mask])
    full_index = build_index(points, labels, fit_mask & (labels < 0), fit_mask)
    assert select_next_rows(full_index, [], [], None).tolist() == select_next_rows(subset_index, [], [], None).tolist()


@pytest.mark.parametrize("features", [torch.eye(2), torch.ones(40, 5), torch.arange(3.0)[:, None]])
def test_tiny_and_constant_collections_are_indexed(features):
    for labels in ([-1], [0, -1], [0], [0, 1]):
        index = build_feature_index(features, np.resize(labels, len(features)))
        assert np.abs(index.rarity).max() < 20_000
        assert len(select_next_rows(index, [0], [], None)) == index.unchecked_mask[1:].sum()


def test_the_simulated_review_continues_until_the_first_target():
    def select_in_order(like, unlike):
        return np.arange(100)[len(like) + len(unlike) :][:10]

    assert simulate_review(select_in_order, np.isin(np.arange(100), [3, 24, 25, 90]), 25) == (4, 0.5)
    assert simulate_review(select_in_order, np.arange(100) == 71, 25) == (72, 0)
    assert simulate_review(select_in_order, np.arange(100) == 99, 500) == (100, 1)


def test_the_page_ranks_as_python_does(index_with_classes):
    if not shutil.which("node"):
        skip_unavailable("Node.js")
    features, _ = make_features([150, 150, 5], width=400)
    script = (Path(reports.__file__).parent / "templates/review/ranking.js").as_uri()
    rng = np.random.default_rng(0)
    for index in (index_with_classes[0], build_unlabelled_index(torch.cat([features, features[:20]]))):  # Copies tie.
        row_count = len(index.codes)
        answers = [(index.rarity.argsort()[-2:].tolist(), [7], 10)]
        for like_count, unlike_count in [(0, 0), (0, 1), (0, 40), (1, 0), (3, 30), (20, 250)]:
            rows = rng.permutation(row_count).tolist()
            answers.append((rows[:like_count], rows[like_count : like_count + unlike_count], row_count))
        request = {"payload": index.to_page_data(), "unchecked": index.unchecked_mask.tolist(), "answers": answers}
        command = ["node", "--input-type=module", "-e", RANK_IN_NODE, script]
        output = subprocess.check_output(command, input=json.dumps(request), text=True)
        assert json.loads(output) == [select_next_rows(index, *answer).tolist() for answer in answers]
