"""SimGCD (Wen et al., 2023): contrastive learning with a self-distilled classifier."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from gbd_bench.core.settings import Published
from gbd_bench.methods.base import Batch, LossTerms, Problem
from gbd_bench.methods.distillation import DistillationSettings, SelfDistillation
from gbd_bench.methods.losses import compute_cosine_similarities, compute_info_nce_loss, compute_supcon_loss
from gbd_bench.models.heads import PrototypeHead


class SimGCDSettings(DistillationSettings):
    """The published values are those of the authors' Herbarium script."""

    entropy_weight: Annotated[float, Published(1.0)] = Field(default=2.0, ge=0)


class SimGCD(SelfDistillation):
    """One prototype per class, known or novel. An image's cluster is its nearest prototype."""

    settings: SimGCDSettings

    def __init__(self, settings: SimGCDSettings, problem: Problem) -> None:
        super().__init__(settings, problem)
        self.head = PrototypeHead(problem.width, problem.classes)

    def classify(self, features: Tensor) -> Tensor:
        return self.head.classify(features)

    def loss(self, batch: Batch) -> LossTerms:
        projections, logits = self.head(batch.features)
        return self.compute_terms(projections, logits, batch)

    def compute_terms(self, projections: Tensor, logits: Tensor, batch: Batch) -> LossTerms:
        """Return the loss and its terms for the head's `projections` [2B, M] and cosine `logits` [2B, K]."""
        similarity = compute_cosine_similarities(projections)
        terms = self.compute_classifier_terms(logits, batch.labels, batch.epoch, self.offset)
        terms |= {"nce": compute_info_nce_loss(similarity), "supcon": compute_supcon_loss(similarity, batch.labels)}
        return terms | {"total": self.combine_terms(terms, self.settings.entropy_weight)}
