"""Score the novelty of images, and assign new images to a run's clusters, each independently of the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from gbd_bench.clustering.assignment import find_known_clusters
from gbd_bench.core.task import UNLABELLED
from gbd_bench.methods.base import Context, Method, Prediction
from gbd_bench.training.checks import validate_prediction

NOVELTY_COLUMN = "novelty"


@dataclass(frozen=True)
class Centres:
    """A run's mean embeddings: `cluster_means` [K, D] of `clusters` [K], and `class_means` of the labelled images.

    With `is_angular`, embeddings are normalised before they are averaged or compared.
    """

    clusters: Tensor
    cluster_means: Tensor
    class_means: Tensor
    is_angular: bool

    @classmethod
    def fit(
        cls, embedding: Tensor, labels: Tensor, clusters: Tensor, known_clusters: Sequence[int | None], is_angular: bool
    ) -> Centres:
        """Average `embedding` [n, D]. An image belongs to its label's entry in `known_clusters`, or to `clusters`."""
        points, labels, clusters = _prepare_points(embedding, is_angular), labels.cpu(), clusters.long().clone()
        member_mask = labels == UNLABELLED
        for label, cluster in enumerate(known_clusters):
            if cluster is not None:
                clusters[labels == label] = cluster
                member_mask |= labels == label
        cluster_ids, labelled_ids = clusters[member_mask].unique(), labels[labels != UNLABELLED].unique()
        cluster_means = _average_points(points, [member_mask & (clusters == cluster) for cluster in cluster_ids])
        class_means = _average_points(points, [labels == label for label in labelled_ids])
        return cls(cluster_ids, cluster_means, class_means, is_angular)

    def find_nearest_clusters(self, embedding: Tensor) -> Tensor:
        return self.clusters[self._compute_distances(embedding, self.cluster_means).argmin(1)]

    def compute_novelty(self, embedding: Tensor) -> Tensor:
        """Return the distance [n] to the nearest known class's mean, or ones if there is no known class."""
        if not len(self.class_means):
            return torch.ones(len(embedding))
        return self._compute_distances(embedding, self.class_means).amin(1)

    def _compute_distances(self, embedding: Tensor, means: Tensor) -> Tensor:
        # A matrix product's rounding would depend on the other rows.
        return torch.cdist(_prepare_points(embedding, self.is_angular), means, 2, "donot_use_mm_for_euclid_dist")


@torch.no_grad()
def add_novelty(
    prediction: Prediction, method: Method, ctx: Context, get_centres: Callable[[], Centres] | None
) -> Prediction:
    """Give `prediction` a novelty column unless it has one: from `score_novelty`, or else from `get_centres`."""
    if NOVELTY_COLUMN in prediction.columns:
        return prediction
    novelty = method.score_novelty(ctx)
    if novelty is None:
        if get_centres is None:
            return prediction
        novelty = get_centres().compute_novelty(method.embed(ctx))
    prediction = replace(prediction, columns=prediction.columns | {NOVELTY_COLUMN: novelty})
    return validate_prediction(prediction, len(ctx.labels), "score_novelty")


@torch.no_grad()
def assign_images(method: Method, ctx: Context, get_centres: Callable[[], Centres]) -> Prediction:
    """Assign the images of `ctx` with the method's `assign` hook, or else to the nearest of `get_centres()`.

    With the hook, `get_centres` is not called, so the run's own images need not be available.
    """
    if (output := method.assign(ctx)) is not None:
        return add_novelty(validate_prediction(output, len(ctx.labels), "assign"), method, ctx, None)
    return add_novelty(Prediction(get_centres().find_nearest_clusters(method.embed(ctx))), method, ctx, get_centres)


def fit_centres(method: Method, ctx: Context, clusters: Tensor) -> Centres:
    """Return the centres of the training images of `ctx`, for which the method predicted `clusters` [n]."""
    known_clusters = find_known_clusters(clusters.numpy(), ctx.labels.cpu().numpy())
    return Centres.fit(method.embed(ctx), ctx.labels, clusters, known_clusters, method.angular)


def round_column(name: str, values: Tensor) -> NDArray[np.float64]:
    """Round a column for a file. Novelty keeps float32 precision, since fixed decimals would tie its small values."""
    if name == NOVELTY_COLUMN:
        return values.float().numpy().astype(str).astype(np.float64)  # The shortest decimals of the float32 values.
    return values.double().numpy().round(4)


def _prepare_points(embedding: Tensor, is_angular: bool) -> Tensor:
    points = embedding.float().cpu()
    return F.normalize(points, dim=1) if is_angular else points


def _average_points(points: Tensor, masks: list[Tensor]) -> Tensor:
    return torch.stack([points[mask].mean(0) for mask in masks]) if masks else points[:0]
