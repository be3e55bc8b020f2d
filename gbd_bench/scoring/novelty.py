"""Parse novelty scores, and compute how well they separate novel images from known ones."""

import math
import re
from collections.abc import Sequence

import numpy as np

_TARGET_RECALL_PERCENT = 95
_THOUSANDS_SEPARATED_INTEGER = re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+")


def parse_novelty(cells: Sequence[str]) -> np.ndarray:
    """Return the numbers [n] in `cells`, with NaN for a cell that is not a number.

    Commas are decimal separators if no cell has a point, and some cell's comma cannot be a thousands separator.
    """
    has_decimal_comma = any("," in cell and not _THOUSANDS_SEPARATED_INTEGER.fullmatch(cell) for cell in cells)
    if has_decimal_comma and not any("." in cell for cell in cells):
        cells = [cell.replace(",", ".") for cell in cells]
    return np.array([_parse_number(cell) for cell in cells])


def _parse_number(cell: str) -> float:
    try:
        return float(cell.replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return math.nan


def compute_novelty_metrics(novelty: np.ndarray | None, is_novel: np.ndarray) -> dict[str, float | None]:
    """Return `auroc`, `aupr` and `fpr95` in percent, with the images of `is_novel` [n] as positives.

    Equal values of `novelty` [n] share one threshold, so the row order has no effect. `aupr` is the average precision.
    `fpr95` is the false positive rate at the highest threshold whose true positive rate is at least 95%. All are None
    without `novelty`, and unless there are both known and novel images.
    """
    if novelty is None or is_novel.all() or not is_novel.any():
        return dict.fromkeys(("auroc", "aupr", "fpr95"))
    thresholds, threshold_indices = np.unique(novelty, return_inverse=True)
    positives, negatives = (  # The image counts at each threshold, in descending order of threshold.
        np.bincount(threshold_indices[mask], minlength=len(thresholds))[::-1] for mask in (is_novel, ~is_novel)
    )
    true_positives, false_positives = positives.cumsum(), negatives.cumsum()
    positive_count, negative_count = true_positives[-1], false_positives[-1]
    target_index = np.argmax(100 * true_positives >= _TARGET_RECALL_PERCENT * positive_count)
    return {
        "auroc": float(100 * (negatives * (true_positives - positives / 2)).sum() / positive_count / negative_count),
        "aupr": float(100 * (positives * true_positives / (true_positives + false_positives)).sum() / positive_count),
        "fpr95": float(100 * false_positives[target_index] / negative_count),
    }
