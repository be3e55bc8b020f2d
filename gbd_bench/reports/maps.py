"""Build the run page's embedding map and SCAN's per-image maps. `rows` are indices into `score.truth.ids`."""

import math
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex
from numpy.typing import NDArray
from PIL import Image
from scipy.stats import rankdata

from gbd_bench.reports.html import encode_thumbnail
from gbd_bench.scoring.matching import UNMATCHED
from gbd_bench.scoring.score import Score

_MAX_EXAMPLE_COUNT = 12
_THUMBNAIL_PIXELS = 224
HEAT_COLOURMAP = colormaps["inferno"]
# The saturated colours come first. Grey (index 14) is reserved for "no class".
_PALETTE = colormaps["tab20"]([index + offset for offset in (0, 1) for index in range(0, 20, 2) if index != 14])


def select_map_rows(score: Score, max_count: int) -> NDArray[np.intp]:
    """Select rows round-robin over the classes, so that rare classes appear. Ids are hashes, so the order is random."""
    return np.sort(_interleave_groups(score.truth.labels)[:max_count])


def select_example_rows(score: Score) -> NDArray[np.intp]:
    """Select a few rows that cover as many classes as possible, half of them known if there are enough."""
    labels = score.truth.labels
    known_mask = score.truth.known_mask[labels]
    order = _interleave_groups(labels)
    rows = order[_interleave_groups(known_mask[order])[:_MAX_EXAMPLE_COUNT]]
    return rows[np.lexsort((labels[rows], ~known_mask[rows]))]


def build_embedding_map(score: Score, rows: NDArray[np.intp], coordinates: NDArray) -> dict[str, Any]:
    """Return the map's points and legend, from `coordinates` [len(rows), 2] in [0, 1]."""
    truth, names = score.truth, list(score.truth.titles.values())
    order = [
        label for label in np.lexsort((-truth.class_sizes, ~truth.known_mask)).tolist() if truth.class_sizes[label]
    ]
    colours = {label: to_hex(_PALETTE[index % len(_PALETTE)]) for index, label in enumerate(order)}
    svg_coordinates = (1000 * coordinates).round().astype(int).tolist()
    labels, predictions = truth.labels[rows].tolist(), score.predicted[rows].tolist()
    points = [
        {
            "x": x,
            "y": y,
            "id": truth.ids[row],
            "label": label,
            "name": names[label],
            "known": truth.known_mask[label],
            "correct": score.correct[row],
            "colour": colours[label],
            "matched": "no class" if prediction == UNMATCHED else names[prediction],
            "matched_colour": colours.get(prediction, "grey"),
        }
        for (x, y), row, label, prediction in zip(svg_coordinates, rows, labels, predictions, strict=True)
    ]
    legend = [(label, names[label], truth.known_mask[label], colours[label]) for label in order]
    return {"points": points, "legend": legend}


def compute_overlays(pixels: NDArray, surprise: NDArray, slots: NDArray) -> list[dict[str, NDArray]]:
    """Return each image and its two overlays, from `pixels` [B, H, W, 3], `surprise` [B, N] and `slots` [B, N, E]."""
    low, high = surprise.min(1, keepdims=True), surprise.max(1, keepdims=True)
    heat_maps = HEAT_COLOURMAP((surprise - low) / np.maximum(high - low, 1e-12))
    # Normalise each slot's weights over the patches, or the largest slot would be the argmax everywhere.
    slot_indices = (slots / np.maximum(slots.sum(1, keepdims=True), 1e-12)).argmax(2)
    return [
        {
            "image": image,
            "surprise": _blend_overlay(image, heat_map, 0.75),
            "slots": _blend_overlay(image, _PALETTE[indices % len(_PALETTE)], 0.6),
        }
        for image, heat_map, indices in zip(pixels, heat_maps, slot_indices, strict=True)
    ]


def build_layer_maps(score: Score, rows: NDArray, pixels: NDArray, surprise: NDArray, slots: NDArray) -> dict[str, Any]:
    """Return the page's captions, and the data URLs of `compute_overlays`."""
    truth, names = score.truth, list(score.truth.titles.values())
    images = [
        {
            "name": names[truth.labels[row]],
            "known": truth.known_mask[truth.labels[row]],
            "correct": score.correct[row],
            "range": (values.min(), values.max()),
        }
        | {view: _encode_pixels(image) for view, image in overlays.items()}
        for row, values, overlays in zip(rows, surprise, compute_overlays(pixels, surprise, slots), strict=True)
    ]
    return {"images": images, "heat": [to_hex(colour) for colour in HEAT_COLOURMAP(np.linspace(0, 1, 9))]}


def _interleave_groups(groups: NDArray) -> NDArray[np.intp]:
    """Return the indices of `groups` [N] in round-robin order: each group's first row, then each group's second."""
    return np.argsort(rankdata(groups, "ordinal") - rankdata(groups, "min"), kind="stable")


def _blend_overlay(pixels: NDArray, colours: NDArray, opacity: float) -> NDArray:
    """Blend the greyscale of `pixels` [H, W, 3] with one of `colours` [N, 4] per patch."""
    grid_size = math.isqrt(len(colours))
    patch_indices = np.arange(len(pixels)) * grid_size // len(pixels)
    overlay = colours[:, :3].reshape(grid_size, grid_size, 3)[np.ix_(patch_indices, patch_indices)]
    return opacity * overlay + (1 - opacity) * pixels.mean(2, keepdims=True)


def _encode_pixels(pixels: NDArray) -> str:
    return encode_thumbnail(Image.fromarray((255 * pixels).round().astype(np.uint8)), _THUMBNAIL_PIXELS)
