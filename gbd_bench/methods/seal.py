"""SEAL (He et al., 2025): SimGCD at every level of a taxonomy, with a consistency term between levels."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Annotated, cast

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.nn import functional as F

from gbd_bench.core.errors import GbdError
from gbd_bench.core.settings import Published
from gbd_bench.core.task import UNLABELLED
from gbd_bench.methods import losses
from gbd_bench.methods.base import Batch, Context, LossTerms, Problem
from gbd_bench.methods.distillation import DistillationSettings, SelfDistillation
from gbd_bench.models.heads import PrototypeHead
from gbd_bench.models.runtime.linear import Linear


class SEALSettings(DistillationSettings):
    """The published values are the defaults of the authors' code. They released no long-tail setting.

    Attributes:
        coarse_entropy_weight: ε above the class level: one value for all levels, or one per level, coarsest first.
        smoothing: α, the weight of the soft target in the contrastive terms.
        level_weights: ω, each level's weight in the soft targets: one value for all levels, or one per level.
        kl_temperature: The temperature of the predictions in the consistency term between adjacent levels.
        transition_momentum: The EMA momentum of a novel node's parent distribution. It is 0 during `warmup_epochs`.
    """

    blocks: Annotated[int, Published(2)] = Field(default=1, ge=0)
    entropy_weight: Annotated[float, Published(2.0)] = Field(default=1.0, ge=0)
    coarse_entropy_weight: Annotated[NonNegativeFloat | tuple[NonNegativeFloat, ...], Published(0.5)] = 0.0
    smoothing: float = Field(default=0.5, ge=0, le=1)
    level_weights: PositiveFloat | tuple[PositiveFloat, ...] = 1.0
    kl_temperature: float = Field(default=1.0, gt=0)
    transition_momentum: float = Field(default=0.9, ge=0, le=1)


def _get_level_values(settings: SEALSettings, name: str, count: int) -> tuple[float, ...]:
    value = getattr(settings, name)
    values = value if isinstance(value, tuple) else (value,) * count
    if len(values) != count:
        raise GbdError(f"On this taxonomy {name} takes one number or a list of {count}, not {len(values)}.")
    return values


class Neck(nn.Module):
    """Splits a feature into one slice per level. A level also reads the finer slices, with gradients stopped."""

    def __init__(self, width: int, levels: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.BatchNorm1d(width), Linear(width, width), nn.BatchNorm1d(width), nn.ELU())
        self.slices = list(pairwise([*(level * (width // levels) for level in range(levels)), width]))

    def forward(self, features: Tensor) -> list[Tensor]:
        """Return each level's input [R, D - its start], coarsest first, for `features` [R, D]."""
        mixed = self.layers(features)
        return [torch.cat([mixed[:, start:end], mixed[:, end:].detach()], dim=1) for start, end in self.slices]


class Transition(nn.Module):
    """The distribution over parents of each node of a level: one-hot for known nodes, estimated for novel ones."""

    matrix: Tensor  # [nodes, parents]
    known: Tensor  # [nodes]

    def __init__(self, nodes: Tensor, parents: Tensor, shape: tuple[int, int]) -> None:
        """Initialise from each known class's node in `nodes`, and that node's parent in `parents`."""
        super().__init__()
        self.register_buffer("matrix", torch.full(shape, 1 / shape[1]))
        self.register_buffer("known", torch.isin(torch.arange(shape[0]), nodes), persistent=False)
        self.matrix[nodes] = torch.eye(shape[1])[parents]

    def update(self, fine: Tensor, coarse: Tensor, momentum: float) -> None:
        """Move each novel node towards the mean coarse prediction of its images, from logits [U, ...]."""
        one_hot = F.one_hot(fine.argmax(1), len(self.matrix)).T.to(coarse.dtype)
        rows = F.normalize(one_hot @ coarse.softmax(1), p=1, dim=1).lerp(self.matrix, momentum)
        updated = one_hot.any(1) & ~self.known
        self.matrix.copy_(rows.where(updated[:, None], self.matrix))

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        """Return KL(parent distribution implied by the logits `fine` || prediction of the logits `coarse`)."""
        implied = fine.softmax(1) @ self.matrix
        return (implied * (implied.clamp_min(1e-30).log() - coarse.log_softmax(1))).sum(1).mean()


class SEAL(SelfDistillation):
    """Uses the known classes' ancestors and each level's size, which no other method receives."""

    settings: SEALSettings
    extra_supervision = True
    ancestors: Tensor  # [H, K_l + 1]. The label -1 indexes the last column, which is -1.

    def __init__(self, settings: SEALSettings, problem: Problem) -> None:
        super().__init__(settings, problem)
        if problem.hierarchy is None:
            raise GbdError(
                "SEAL needs a taxonomy, and this dataset has none. Prepare it with --classes and a `parent` "
                "column, then split it again, or choose another method."
            )
        coarse_levels = zip(problem.hierarchy.ancestors, problem.hierarchy.sizes, strict=True)
        levels = [(nodes, size) for nodes, size in coarse_levels if size > 1]
        levels.append((tuple(range(problem.known_classes)), problem.classes))
        sizes = [size for _, size in levels]
        self.level_weights = _get_level_values(settings, "level_weights", len(levels))
        coarse = _get_level_values(settings, "coarse_entropy_weight", len(levels) - 1)
        self.entropy_weights = (*coarse, settings.entropy_weight)
        ancestors = torch.tensor([[*nodes, UNLABELLED] for nodes, _ in levels])
        self.register_buffer("ancestors", ancestors, persistent=False)
        self.neck = Neck(problem.width, len(levels))
        self.heads = nn.ModuleList(
            PrototypeHead(problem.width - start, size) for (start, _), size in zip(self.neck.slices, sizes, strict=True)
        )
        self.transitions = nn.ModuleList(
            Transition(ancestors[v, :-1], ancestors[v - 1, :-1], (sizes[v], sizes[v - 1]))
            for v in range(1, len(levels))
        )

    def compute_level_logits(self, features: Tensor) -> list[Tensor]:
        """Return each level's cosine logits [n, K_v], coarsest first."""
        heads = cast(Sequence[PrototypeHead], self.heads)
        return [head.classify(inputs) for head, inputs in zip(heads, self.neck(features), strict=True)]

    def classify(self, features: Tensor) -> Tensor:
        return self.compute_level_logits(features)[-1]

    def loss(self, batch: Batch) -> LossTerms:
        outputs = [head(inputs) for head, inputs in zip(self.heads, self.neck(batch.features), strict=True)]
        projections, logits = zip(*outputs, strict=True)
        return self.compute_terms(projections, logits, batch)

    def compute_terms(self, projections: Sequence[Tensor], logits: Sequence[Tensor], batch: Batch) -> LossTerms:
        """Return the loss and its terms, summed over the levels, for the heads' outputs, coarsest first."""
        cosine = torch.stack([losses.compute_cosine_similarities(projection) for projection in projections])
        euclidean_weight = min((batch.epoch + 1) / self.problem.epochs, 1.0)
        cosine_nce = self._compute_soft_nce(cosine)
        nce = cosine_nce.lerp(self._compute_soft_nce(-losses.compute_distances(cosine)), euclidean_weight)
        labels = self.ancestors[:, batch.labels]
        supervised = losses.compute_supcon_loss(cosine, labels)

        levels = []
        for v, level_logits in enumerate(logits):
            offset = self.offset if v == len(logits) - 1 else 0.0
            terms = self.compute_classifier_terms(level_logits, labels[v], batch.epoch, offset)
            terms |= {"nce": nce[v], "supcon": supervised[v]}
            total = self.combine_terms(terms, self.entropy_weights[v])
            kl = torch.zeros_like(total)
            if v > 0:
                temperature = self.settings.kl_temperature
                kl = self.transitions[v - 1](level_logits / temperature, logits[v - 1] / temperature)
            levels.append(terms | {"kl": kl, "total": total + kl})
        return {name: torch.stack([terms[name] for terms in levels]).sum() for name in levels[0]}

    def _compute_soft_nce(self, similarities: Tensor) -> Tensor:
        """Return losses [H] for `similarities` [H, 2B, 2B]. A level's soft target includes the coarser levels."""
        weighted = (weight * level for weight, level in zip(self.level_weights, similarities.detach(), strict=True))
        targets = (losses.compute_soft_target(affinity, eps=1e-10) for affinity in accumulate(weighted))
        compute_loss = partial(losses.compute_info_nce_loss, smoothing=self.settings.smoothing)
        return torch.stack(list(map(compute_loss, similarities, targets, strict=True)))

    def after_epoch(self, ctx: Context) -> None:
        super().after_epoch(ctx)
        self.update_transitions(self.compute_level_logits(ctx.embed()[ctx.labels == UNLABELLED]), ctx.epoch)

    def update_transitions(self, logits: Sequence[Tensor], epoch: int) -> None:
        """Re-estimate the novel nodes' parents from each level's `logits` [U, K_v] of the unlabelled images."""
        is_warming_up = epoch < self.problem.milestone(self.settings.warmup_epochs)
        momentum = 0.0 if is_warming_up else self.settings.transition_momentum
        for transition, (coarse, fine) in zip(self.transitions, pairwise(logits), strict=True):
            cast(Transition, transition).update(fine, coarse, momentum)
