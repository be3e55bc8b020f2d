"""GCD (Vaze et al., 2022): contrastive fine-tuning, then semi-supervised k-means."""

from typing import Annotated

from torch import Tensor

from gbd_bench.core.settings import Published
from gbd_bench.methods.base import Batch, LossTerms, Problem, TrainingSettings
from gbd_bench.methods.kmeans import KMeans, KMeansSettings
from gbd_bench.methods.losses import compute_info_nce_loss, compute_supcon_loss
from gbd_bench.models.heads import WideHead


class GCDSettings(KMeansSettings, TrainingSettings):
    """The published values are the authors' for all datasets. `train_wide_layer` is explained in `WideHead`."""

    decay_all: bool = True
    train_wide_layer: Annotated[bool, Published(True)] = False


class GCD(KMeans):
    """Only the loss uses the head. Prediction clusters the backbone's features."""

    settings: GCDSettings

    def __init__(self, settings: GCDSettings, problem: Problem) -> None:
        super().__init__(settings, problem)
        self.head = WideHead(problem.width, trainable=settings.train_wide_layer)

    def loss(self, batch: Batch) -> LossTerms:
        return self.compute_terms(self.head(batch.features)[0], batch)

    def compute_terms(self, similarity: Tensor, batch: Batch) -> LossTerms:
        """Return the loss and its terms for the cosine `similarity` [2B, 2B] of the head's outputs."""
        nce, supervised = compute_info_nce_loss(similarity), compute_supcon_loss(similarity, batch.labels)
        return {"nce": nce, "supcon": supervised, "total": nce.lerp(supervised, self.settings.supervised_weight)}
