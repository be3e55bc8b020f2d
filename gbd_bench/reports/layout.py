"""Project an embedding to two dimensions for display."""

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.manifold import TSNE
from torch import Tensor

from gbd_bench.core.errors import GbdError

_LANDMARK_COUNT = 700


def compute_layout(points: Tensor, cohorts: NDArray[np.int64]) -> NDArray[np.float64]:
    """Project `points` [N, D] to coordinates [N, 2] in [0, 1], by t-SNE (van der Maaten and Hinton, 2008) of landmarks.

    The landmarks are the first rows of each of `cohorts` [N]. Other rows lie near their cohort's nearest landmarks.
    """
    cohort_rows = group_rows(cohorts)
    cohort_landmarks = [rows[: max(5, round(_LANDMARK_COUNT * len(rows) / len(points)))] for rows in cohort_rows]
    landmark_rows = np.concatenate(cohort_landmarks)
    rng = np.random.default_rng(0)
    coordinates = np.zeros((len(points), 2))
    if len(landmark_rows) > 4:
        # The initialisation of t-SNE needs at least two dimensions and points that do not all coincide.
        sample = np.pad(points[landmark_rows].numpy(), [(0, 0), (0, 1)])
        tsne = TSNE(perplexity=max(3, min(25, len(landmark_rows) / 25)), max_iter=400, random_state=0)
        coordinates[landmark_rows] = tsne.fit_transform(sample + rng.normal(0, 1e-5, sample.shape))
    else:
        coordinates[landmark_rows] = rng.random((len(landmark_rows), 2))

    for rows, landmarks in zip(cohort_rows, cohort_landmarks, strict=True):
        other_rows = rows[len(landmarks) :]
        nearest = torch.cdist(points[other_rows], points[landmarks]).topk(min(4, len(landmarks)), largest=False).indices
        neighbours = coordinates[landmarks[nearest.numpy()]]
        medians = np.median(neighbours, axis=1)  # A mean could fall in the gap between two clusters.
        deviations = np.median(np.abs(neighbours - medians[:, None]), axis=1)
        coordinates[other_rows] = medians + rng.normal(size=deviations.shape) * deviations / 2
    low, high = coordinates.min(0), coordinates.max(0)
    return (coordinates - (low + high) / 2) / (high - low).max() + 0.5


def compute_unsupervised_layout(points: Tensor, angular: bool) -> NDArray[np.float64]:
    """Project a run's embedding [N, D] without labels, which would exaggerate the separation of its classes."""
    if not points.isfinite().all():
        raise GbdError("The run's embedding contains values that are not finite.")
    points = torch.nn.functional.normalize(points.float(), dim=1) if angular else points.float()
    return compute_layout(points, np.zeros(len(points), dtype=np.int64))


def group_rows(groups: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """Return the row indices of each distinct value of `groups` [N], in ascending order of value."""
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
