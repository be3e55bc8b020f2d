"""SelEx (Rastegar et al., 2024): contrastive learning against a hierarchy of pseudo-labels."""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from gbd_bench.clustering.kmeans import KMeansResult, fit_kmeans
from gbd_bench.core.settings import Published
from gbd_bench.core.task import UNLABELLED
from gbd_bench.methods.base import Batch, Context, LossTerms, Method, Problem, TrainingSettings
from gbd_bench.methods.losses import compute_distances, compute_info_nce_loss, compute_soft_target, compute_supcon_loss
from gbd_bench.models.heads import WideHead


class SelExSettings(TrainingSettings):
    """The published values are those of the GBD scripts. `train_wide_layer` is explained in `WideHead`.

    Attributes:
        smoothing: α, the weight of the soft target in the unsupervised term.
        balanced, iterations: See `fit_kmeans`.
        restarts: The k-means restarts of the final clustering. The clusterings between epochs use one.
    """

    blocks: Annotated[int, Published(2)] = Field(default=1, ge=0)
    train_wide_layer: Annotated[bool, Published(True)] = False
    nesterov: bool = True
    decay_all: bool = True
    sampler: Literal["half", "selex"] = "selex"
    smoothing: Annotated[float, Published(1.0)] = Field(default=0.5, ge=0, le=1)
    balanced: bool = False
    restarts: int = Field(default=10, ge=1)
    iterations: int = Field(default=10, ge=1)


class SelEx(Method):
    """Before each epoch, clusters all images at L levels, each with half the clusters of the previous one."""

    settings: SelExSettings
    pseudo_labels: Tensor  # [L, n]
    radii: Tensor  # [L, n], from the centre of an image's cluster to the nearest other centre

    def __init__(self, settings: SelExSettings, problem: Problem) -> None:
        super().__init__(settings, problem)
        self.head = WideHead(problem.width, trainable=settings.train_wide_layer)

    def before_epoch(self, ctx: Context) -> None:
        points = F.normalize(ctx.embed("train"), dim=1)
        self.set_pseudo_labels(self.build_hierarchy(points, ctx.labels, ctx.generator("hierarchy")))

    def build_hierarchy(self, points: Tensor, labels: Tensor, generator: torch.Generator) -> list[KMeansResult]:
        """Return clusterings of `points` [n, D], finest first. Each is in the order of `points`."""
        known_count, novel_count = self.problem.known_classes, self.problem.classes - self.problem.known_classes
        finest = self._run_kmeans(points, labels, self.problem.classes, generator)
        known_centres, no_labels = finest.centres[:known_count], finest.clusters.new_full((known_count,), UNLABELLED)
        levels = [finest]
        for level in range(1, known_count.bit_length()):
            groups = fit_kmeans(known_centres, no_labels, known_count >> level, generator, iterations=300).clusters
            # An image in a known class's cluster counts as labelled with that class's group.
            coarse_labels = F.pad(groups, (0, novel_count), value=UNLABELLED)[finest.clusters]
            count = (known_count >> level) + (max(novel_count >> level, 1) if novel_count else 0)
            levels.append(self._run_kmeans(points, coarse_labels, count, generator))
        return levels

    def set_pseudo_labels(self, levels: list[KMeansResult]) -> None:
        """Store the pseudo-labels and cluster radii of `levels` as this epoch's targets."""
        self.pseudo_labels = torch.stack([level.clusters for level in levels])
        distances = [compute_distances(level.centres @ level.centres.T).fill_diagonal_(math.inf) for level in levels]
        self.radii = torch.stack([table.amin(1)[ids] for table, ids in zip(distances, self.pseudo_labels, strict=True)])

    def loss(self, batch: Batch) -> LossTerms:
        width = len(self.head.directions)
        prefixes = [width >> (level + 1) for level in range(len(self.pseudo_labels))]
        return self.compute_terms(self.head(batch.features, prefixes), batch)

    def compute_terms(self, products: Tensor, batch: Batch) -> LossTerms:
        """Return the loss and its terms for inner `products` [1 + L, 2B, 2B]: full width, then each level's prefix."""
        similarity = -compute_distances(products)
        unsupervised = compute_info_nce_loss(similarity[0], self.compute_target(batch), self.settings.smoothing)
        labels = torch.cat([batch.labels[None], self.pseudo_labels[:, batch.rows]])
        supervised = _sum_with_halving_weights(compute_supcon_loss(similarity, labels))
        total = unsupervised.lerp(supervised / 2, self.settings.supervised_weight)
        return {"nce": unsupervised, "supcon": supervised, "total": total}

    def compute_target(self, batch: Batch) -> Tensor:
        """Return the soft target [2B, 2B], from the levels at which row i lies beyond the radius of column j.

        As in the authors' code, distances are between raw features and radii between normalised ones.
        """
        features = batch.features.detach()
        exceeds_radius = compute_distances(features @ features.T) > self.radii[:, None, batch.rows]
        return compute_soft_target(_sum_with_halving_weights(exceeds_radius.to(features.dtype)), eps=1e-7)

    def predict(self, ctx: Context) -> Tensor:
        points, generator = F.normalize(ctx.embed(), dim=1), ctx.generator("k-means")
        return self._run_kmeans(points, ctx.labels, self.problem.classes, generator, self.settings.restarts).clusters

    def _run_kmeans(
        self, points: Tensor, labels: Tensor, count: int, generator: torch.Generator, restarts: int = 1
    ) -> KMeansResult:
        options = self.settings.model_dump(include={"iterations", "balanced"})
        return fit_kmeans(points, labels, count, generator, restarts=restarts, two_phase=True, **options)


def _sum_with_halving_weights(values: Tensor) -> Tensor:
    """Return values[0] + values[1] / 2 + values[2] / 4 + ..."""
    weights = torch.arange(len(values), dtype=values.dtype, device=values.device).neg().exp2()
    return (values.movedim(0, -1) * weights).sum(-1)
