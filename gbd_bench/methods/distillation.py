"""Self-distillation of a cosine classifier, shared by SimGCD (Wen et al., 2023) and the methods based on it."""

import math

import torch
from pydantic import Field
from torch import Tensor

from gbd_bench.methods.base import Context, LossTerms, Method, Problem, TrainingSettings
from gbd_bench.methods.losses import compute_me_max_loss, cross_entropy, distillation


class DistillationSettings(TrainingSettings):
    """Epoch numbers refer to the 200-epoch schedule, and scale with the run's length.

    Attributes:
        entropy_weight: ε, the weight of ME-MAX, which favours equal cluster sizes. Tune it first on long-tailed data.
        warmup_epochs: The duration of the linear schedule from `warmup_temperature` to `teacher_temperature`.
        alignment: LAGCD's distribution alignment. After `alignment_epoch` epochs the student's logits get a fixed
            offset of `alignment_strength` x log(K x each cluster's mean probability).
    """

    entropy_weight: float = Field(default=1.0, ge=0)
    student_temperature: float = Field(default=0.1, gt=0)
    teacher_temperature: float = Field(default=0.04, gt=0)
    warmup_temperature: float = Field(default=0.07, gt=0)
    warmup_epochs: int = Field(default=30, ge=0)
    alignment: bool = False
    alignment_epoch: int = Field(default=30, ge=1)
    alignment_strength: float = Field(default=0.2, ge=0)


class SelfDistillation(Method):
    """A classifier whose sharpened prediction for one view is the other's target. Subclasses add the head."""

    settings: DistillationSettings
    offset: Tensor

    def __init__(self, settings: DistillationSettings, problem: Problem) -> None:
        super().__init__(settings, problem)
        self.register_buffer("offset", torch.zeros(problem.classes))

    def classify(self, features: Tensor) -> Tensor:
        """Return cosine logits [n, K] for `features` [n, D]."""
        raise NotImplementedError

    def compute_teacher_temperature(self, epoch: int) -> float:
        last_epoch = self.problem.milestone(self.settings.warmup_epochs - 1)
        remaining = 1 - epoch / last_epoch if epoch < last_epoch else 0.0
        return remaining * self.settings.warmup_temperature + (1 - remaining) * self.settings.teacher_temperature

    def compute_classifier_terms(self, logits: Tensor, labels: Tensor, epoch: int, offset: Tensor | float) -> LossTerms:
        """Return the unweighted terms for cosine `logits` [2B, K]. `offset` [K] applies only to distillation."""
        student = logits / self.settings.student_temperature
        return {
            "ce": cross_entropy(student, labels),
            "distill": distillation(student + offset, logits / self.compute_teacher_temperature(epoch)),
            "me_max": compute_me_max_loss(student),
        }

    def combine_terms(self, terms: LossTerms, entropy_weight: float) -> Tensor:
        """Return SimGCD's weighted sum of the classifier's terms and the contrastive terms `nce` and `supcon`."""
        unsupervised = terms["distill"] + entropy_weight * terms["me_max"] + terms["nce"]
        return unsupervised.lerp(terms["ce"] + terms["supcon"], self.settings.supervised_weight)

    def after_epoch(self, ctx: Context) -> None:
        settings = self.settings
        if settings.alignment and ctx.epoch + 1 == math.ceil(self.problem.milestone(settings.alignment_epoch)):
            marginal = (self.classify(ctx.embed()) / settings.student_temperature).softmax(1).mean(0)
            self.offset.copy_(settings.alignment_strength * (len(marginal) * marginal).clamp_min(1e-30).log())

    def predict(self, ctx: Context) -> Tensor:
        return self.classify(ctx.embed()).argmax(1)

    def assign(self, ctx: Context) -> Tensor | None:
        return self.predict(ctx) if self._predicts_with_classifier else None

    def score_novelty(self, ctx: Context) -> Tensor | None:
        """Return the classifier's probability mass outside the known classes."""
        if not self._predicts_with_classifier:
            return None
        logits = self.classify(ctx.embed()).double() / self.settings.student_temperature
        return logits.softmax(1)[:, self.problem.known_classes :].sum(1)

    @property
    def _predicts_with_classifier(self) -> bool:
        """False in a subclass that overrides `predict`, whose clusters may be unrelated to the classifier's."""
        return type(self).predict is SelfDistillation.predict
