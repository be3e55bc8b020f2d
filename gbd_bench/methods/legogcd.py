"""LegoGCD (Cao et al., 2024): SimGCD with two terms against forgetting the known classes."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from gbd_bench.core.settings import Published
from gbd_bench.core.task import UNLABELLED
from gbd_bench.methods.base import Batch, LossTerms, Problem
from gbd_bench.methods.simgcd import SimGCD, SimGCDSettings


class LegoGCDSettings(SimGCDSettings):
    """The published values are those of the authors' Herbarium script. The other settings are SimGCD's.

    Attributes:
        confidence: δ, the probability of a known class from which an unlabelled row enters the LER term.
        ler_weight: The weight of local entropy regularisation (LER). With few classes, many novel images exceed δ early
            in training, and at the published weight the term keeps them in the known classes.
        prior_weight: The weight of the log of the running mean prediction in that term's logits.
    """

    confidence: float = Field(default=0.7, ge=0)
    ler_weight: Annotated[float, Published(2.0)] = Field(default=0.2, ge=0)
    ler_temperature: float = Field(default=0.05, gt=0)
    prior_weight: float = Field(default=0.4, ge=0)
    prior_momentum: float = Field(default=0.999, ge=0, le=1)


class LegoGCD(SimGCD):
    """Adds a consistency term between the views, and sharpens confident predictions of known classes."""

    settings: LegoGCDSettings
    prior: Tensor

    def __init__(self, settings: LegoGCDSettings, problem: Problem) -> None:
        super().__init__(settings, problem)
        self.register_buffer("prior", torch.full((problem.classes,), 1 / problem.classes))

    def compute_terms(self, projections: Tensor, logits: Tensor, batch: Batch) -> LossTerms:
        settings = self.settings
        terms = super().compute_terms(projections, logits, batch)
        probabilities = (logits / settings.student_temperature).softmax(1)

        # The authors apply the softmax again to these probabilities, and their results depend on that.
        first, second = probabilities.log_softmax(1).chunk(2)
        view_kl = (probabilities[: len(first)] * (first - second)).sum(1).mean()

        confidence, predicted = probabilities.max(1)
        selected = (confidence >= settings.confidence) & (predicted < self.problem.known_classes)
        selected &= batch.labels == UNLABELLED
        sharpened = logits / settings.ler_temperature
        shifted = sharpened + settings.prior_weight * self.prior.log()
        ler = -((sharpened.softmax(1) * shifted.log_softmax(1)).sum(1) * selected).mean()
        self.prior.lerp_(logits.detach().softmax(1).mean(0), 1 - settings.prior_momentum)

        total = terms["total"] + (1 - settings.supervised_weight) * view_kl + settings.ler_weight * ler
        return terms | {"view_kl": view_kl, "ler": ler, "total": total}
