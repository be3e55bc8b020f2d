"""Rank images by relevance feedback. The review page's `ranking.js` implements the same ranking."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gbd_bench.core.arrays import BoolArray, FloatArray, IntArray
from gbd_bench.discovery.search.index import RARITY_SCALE, SearchIndex, compute_code_norms

PAGE_SIZE = 10
_RIDGE_PENALTY = 3.0
_FULL_WEIGHT_RARITY, _MAX_RARITY = 2.0, 3.0  # In standard deviations. The cap keeps rarity from outweighing similarity.
_RARITY_WEIGHT = 0.035


class Examples(NamedTuple):
    """The codes [m, d] and rarity [m] of the images with feedback, as in `SearchIndex`."""

    codes: NDArray[np.int8]
    rarity: NDArray[np.int32]


def compute_scores(index: SearchIndex, examples: Examples, positive_count: int) -> FloatArray:
    """Score all images [n] by ridge regression on `examples`, of which the first `positive_count` are positive.

    Without a positive example, the score is the rarity minus the part that the negative examples explain. Otherwise
    it is the similarity, plus the rarity with a weight that grows with the rarity of the positive examples.
    """
    rarity, prior = examples.rarity / RARITY_SCALE, index.rarity / RARITY_SCALE
    if positive_count:
        targets = (np.arange(len(rarity)) < positive_count).astype(np.float64)
        prior = _compute_rarity_weight(rarity[:positive_count].mean()) * np.minimum(prior, _MAX_RARITY)
    else:
        targets = -np.maximum(rarity, 1)
    directions = examples.codes / compute_code_norms(examples.codes)[:, None]
    gram = directions.T @ directions + _RIDGE_PENALTY * np.eye(directions.shape[1])
    weights = np.asarray(np.linalg.solve(gram, directions.T @ targets), np.float64)
    return np.add(prior, compute_similarity(index, weights))


def compute_rarity_factors(index: SearchIndex) -> tuple[FloatArray, FloatArray]:
    """Return `a` and `b` [n] such that, with image i as the only example, image j ranks by cosine + `a[i] * b[j]`."""
    rarity = index.rarity / RARITY_SCALE
    return (1 + _RIDGE_PENALTY) * _compute_rarity_weight(rarity), np.minimum(rarity, _MAX_RARITY)


def _compute_rarity_weight(positive_rarity: ArrayLike) -> FloatArray:
    return _RARITY_WEIGHT * np.clip(np.divide(positive_rarity, _FULL_WEIGHT_RARITY), 0, 1)


def compute_similarity(index: SearchIndex, query: FloatArray) -> FloatArray:
    """Return the dot product [n] of each unit code with `query` [d]. Unlike `@`, `einsum` does not copy the codes."""
    return np.einsum("ij,j->i", index.codes, query) / index.code_norms


def rank_rows(scores: FloatArray, eligible_mask: BoolArray, excluded_rows: Sequence[int], top: int | None) -> IntArray:
    """Return the `top` rows of `eligible_mask` that are not among `excluded_rows`, by descending score."""
    rows = np.setdiff1d(np.flatnonzero(eligible_mask), excluded_rows, assume_unique=True)
    return rows[np.argsort(-scores[rows], kind="stable")[:top]]


def select_next_rows(index: SearchIndex, like: list[int], unlike: list[int], top: int | None = PAGE_SIZE) -> IntArray:
    """Return the rows to show after positive feedback on the rows `like` and negative feedback on `unlike`."""
    rows = like + unlike
    scores = compute_scores(index, Examples(index.codes[rows], index.rarity[rows]), len(like))
    return rank_rows(scores, index.unchecked_mask, rows, top)


def simulate_review(
    select_page: Callable[[list[int], list[int]], IntArray], target_mask: BoolArray, budget: int
) -> tuple[int, float]:
    """Return the rank at which a reviewer sees the first image of `target_mask`, and the recall after `budget` images.

    `select_page` maps the positive and negative rows so far to the next page. It must eventually return a target.
    """
    seen: list[int] = []
    while len(seen) < budget or not target_mask[seen].any():
        page = select_page([row for row in seen if target_mask[row]], [row for row in seen if not target_mask[row]])
        if not len(page):
            break
        seen += page.tolist()
    return int(target_mask[seen].argmax()) + 1, float(target_mask[seen[:budget]].sum() / target_mask.sum())
