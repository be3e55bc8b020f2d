"""CMS (Choi, Kang and Cho, 2024): contrastive learning on mean-shifted embeddings."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from gbd_bench.clustering.assignment import count_matched_labels
from gbd_bench.clustering.ward import fit_ward
from gbd_bench.core.settings import Published
from gbd_bench.methods.base import Batch, Context, LossTerms, Method, Problem, TrainingSettings
from gbd_bench.methods.losses import compute_supcon_loss, swap_views
from gbd_bench.models.heads import EmbeddingHead
from gbd_bench.models.runtime.linear import linear

_MAX_CHUNK_SIMILARITIES = 2**24
_EARLY_STOPPING_ITERATIONS = 2


class CMSSettings(TrainingSettings):
    """The published values are those of the authors' Herbarium script.

    Attributes:
        neighbours, shift: k and α. A mean shift step moves an embedding by α towards the mean of its k neighbours.
        temperature: The temperature of the unsupervised term.
        iterations: The maximum number of clusterings in `predict`, with a mean shift step after each.
    """

    lr: Annotated[float, Published(0.05)] = Field(default=0.2, gt=0)
    min_lr: float = Field(default=2.5e-4, ge=0)
    decay_all: bool = True
    neighbours: int = Field(default=8, ge=1)
    shift: float = Field(default=0.5, ge=0, le=1)
    temperature: float = Field(default=0.25, gt=0)
    iterations: int = Field(default=20, ge=1)


class CMS(Method):
    """Unlike GCD, clusters the head's output, and does not constrain labelled images to their classes."""

    settings: CMSSettings
    memory: Tensor  # [2n, D], two views of every image from the start of the epoch

    def __init__(self, settings: CMSSettings, problem: Problem) -> None:
        super().__init__(settings, problem)
        self.head = EmbeddingHead(problem.width)

    def before_epoch(self, ctx: Context) -> None:
        self.memory = torch.cat([self.head(ctx.embed("train", draw)) for draw in range(2)])

    def loss(self, batch: Batch) -> LossTerms:
        return self.compute_terms(self.head(batch.features), batch)

    def compute_terms(self, embeddings: Tensor, batch: Batch) -> LossTerms:
        """Return the loss and its terms for unit-norm `embeddings` [2B, D]."""
        shifted = self.apply_mean_shift(embeddings, self.memory)
        logits = shifted @ shifted.T / self.settings.temperature
        diagonal = torch.eye(len(logits), dtype=torch.bool, device=logits.device)
        # Unlike InfoNCE's, the denominator excludes the other view.
        negatives = logits.masked_fill(diagonal | swap_views(diagonal), -math.inf).logsumexp(1)
        unsupervised = (negatives - swap_views(logits).diagonal()).mean()
        supervised = compute_supcon_loss(embeddings @ embeddings.T, batch.labels)
        total = unsupervised.lerp(supervised, self.settings.supervised_weight)
        return {"mean_shift": unsupervised, "supcon": supervised, "total": total}

    def apply_mean_shift(self, points: Tensor, memory: Tensor) -> Tensor:
        """Move `points` [R, D] towards their neighbours in `memory` [M, D], and renormalise them.

        The nearest is assumed to be the point itself. As in the authors' code, no gradient flows through the norm.
        """
        k = min(self.settings.neighbours + 1, len(memory))
        chunks = points.detach().split(max(1, _MAX_CHUNK_SIMILARITIES // len(memory)))
        means = [memory[linear(chunk, memory).topk(k).indices[:, 1:]].mean(1) for chunk in chunks]
        shifted = points.lerp(torch.cat(means), self.settings.shift)
        return shifted / shifted.detach().norm(dim=1, keepdim=True).clamp_min(1e-12)

    def embed(self, ctx: Context) -> Tensor:
        return self.head(ctx.embed())

    def predict(self, ctx: Context) -> Tensor:
        """Alternate Ward clustering and mean shift, and return the clusters that best match the labelled images."""
        points = self.embed(ctx)
        best_correct_count, stalled_iterations = -1, 0
        for _ in range(self.settings.iterations):
            clusters = fit_ward(points, self.problem.classes)
            correct_count = count_matched_labels(clusters.cpu().numpy(), ctx.labels.cpu().numpy())
            stalled_iterations = 0 if correct_count > best_correct_count else stalled_iterations + 1
            if correct_count >= best_correct_count:
                best_clusters, best_correct_count = clusters, correct_count
            if stalled_iterations == _EARLY_STOPPING_ITERATIONS:
                break
            points = self.apply_mean_shift(points, points)
        return best_clusters
