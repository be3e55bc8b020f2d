"""Implement SCAN as defined by equations 4 to 16 of "Generalized Biomedicine Discovery" (2026)."""

import math
from typing import NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from gbd_bench.core.settings import Settings
from gbd_bench.models.runtime.linear import Linear, linear
from gbd_bench.models.runtime.microbatch import split_microbatches

_MOMENTUM = 0.01


class StageSettings(Settings):
    """The settings that both variants of SCAN share.

    Attributes:
        routing_temperature: Divides the token-to-slot scores, in addition to their scaling by √D.
        salience_temperature: Divides the surprise before it weights the tokens.
        suppression: Stage I. If false, the anchor is not removed from the tokens before their surprise is computed.
        salience: Stage II. If false, surprise does not weight the tokens.
        accommodation: Stage III. If false, the update is neither gated nor made orthogonal to the anchor.
    """

    slots: int = Field(default=16, ge=2)
    routing_temperature: float = Field(default=1.0, gt=0)
    salience_temperature: float = Field(default=1.0, gt=0)
    suppression: bool = True
    salience: bool = True
    accommodation: bool = True


class ScanSettings(StageSettings):
    """The settings of `Scan`.

    Attributes:
        warm_start: Initialise the gate's running moments from the first batch. The default mean of 0 and variance of
            1 saturate the gate's sigmoid for about a hundred steps.
        initial_gain: The initial gain of the update's LayerNorm. At 1, the untrained layer moves a feature by 30% of
            its norm, which exceeds the distance between one blood cell and the others.
    """

    warm_start: bool = False
    initial_gain: float = Field(default=1.0, ge=0)


def remove_anchor(vectors: Tensor, anchor: Tensor) -> Tensor:
    """Project `vectors` [..., D] onto the orthogonal complement of the unit vector `anchor` [..., D]."""
    return vectors - (vectors * anchor).sum(-1, keepdim=True) * anchor


def compute_residual_norms(tokens: Tensor, anchor: Tensor) -> Tensor:
    """Return the norms [B, N] of `tokens` [B, N, D] after removing `anchor` [B, D], by the Pythagorean theorem."""
    projections = (tokens @ anchor[..., None])[..., 0]
    return (torch.linalg.vector_norm(tokens, dim=-1).square() - projections.square()).clamp_min(1e-12).sqrt()


class Evidence(NamedTuple):
    """The output of stages I and II for B images of N patch tokens, with E slots and D channels."""

    routing: Tensor  # [B, N, E], sums to 1 over the slots
    anchor: Tensor  # [B, D], unit length, without gradient
    surprise: Tensor  # [B, N]
    salience: Tensor  # [B, N], sums to 1
    novelty: Tensor  # [B, E, D], each slot's salience-weighted residual
    knownness: Tensor  # [B]
    mean_token: Tensor  # [B, D]


class Scan(nn.Module):
    """Adds to the class token the content of the patches that is orthogonal to the image's dominant content.

    Stage I estimates the direction of the dominant content, the anchor. Stage II weights each patch by its surprise:
    the norm of its residual after the anchor is removed. Stage III adds the pooled residuals to the class token through
    a gate. In training mode, `forward` stores the batch's mean surprise, knownness and gate in `statistics`.

    Residuals and D x D matrix products are computed per slot and not per token, since both commute with pooling.

    Example:
        >>> tokens = vit.forward_features(pixels)
        >>> features = Scan(768)(tokens[:, 0], tokens[:, vit.num_prefix_tokens :])
    """

    settings: ScanSettings

    def __init__(self, width: int, settings: ScanSettings | None = None) -> None:
        super().__init__()
        self.settings = settings = settings or ScanSettings()
        self.statistics: dict[str, Tensor] = {}
        self.prototypes = nn.Parameter(nn.init.xavier_uniform_(torch.empty(settings.slots, width)))
        self.feedback_norm = nn.LayerNorm(width)
        self.feedback = Linear(width, width)
        self.first_order = Linear(width, width, bias=False)
        self.second_order = Linear(width, width, bias=False)
        self.update_norm = nn.LayerNorm(width)
        nn.init.constant_(self.update_norm.weight, settings.initial_gain)
        self.mean = nn.Buffer(torch.zeros(2))  # The running moments of (surprise, knownness).
        self.variance = nn.Buffer(torch.ones(2))
        self.started = nn.Buffer(torch.zeros((), dtype=torch.bool))

    def forward(self, cls: Tensor, patches: Tensor) -> Tensor:
        """Map the class token `cls` [B, D] and the patch tokens [B, N, D] to features [B, D]."""
        # Only the gate needs the whole batch.
        parts = list(map(self.compute_evidence, split_microbatches(cls), split_microbatches(patches), strict=True))
        feedback = torch.cat([self._compute_mean_feedback(part.routing, part.novelty) for part in parts])
        evidence = Evidence(*map(torch.cat, zip(*parts, strict=True)))
        novelty = evidence.novelty
        update = evidence.mean_token + feedback
        update = update + self.first_order(novelty.mean(1)) + self.second_order(novelty.square().mean(1))
        gate = self.compute_gate(evidence)
        if self.settings.accommodation:
            update = remove_anchor(update, evidence.anchor)
        return cls + gate[:, None] * self.update_norm(update)

    def maps(self, cls: Tensor, patches: Tensor) -> dict[str, Tensor]:
        """Return the maps for the run's report: each patch's `surprise` [B, N] and routing to the `slots` [B, N, E]."""
        evidence = self.compute_evidence(cls, patches)
        return {"surprise": evidence.surprise, "slots": evidence.routing}

    def compute_evidence(self, cls: Tensor, patches: Tensor) -> Evidence:
        """Compute stages I and II (Eq. 5 to 10) without autocast, since a softmax over norms near 60 needs float32."""
        settings = self.settings
        cls, patches = cls.to(self.prototypes.dtype), patches.to(self.prototypes.dtype).contiguous()
        _, patch_count, width = patches.shape
        with torch.autocast(patches.device.type, enabled=False):
            keys = self.prototypes / (math.sqrt(width) * settings.routing_temperature)
            routing = (patches @ keys.T).softmax(-1)
            pooling = (routing / (routing.sum(1, keepdim=True) + 1e-6)).mT
            dominance = pooling.mean(1, keepdim=True)
            with torch.no_grad():
                anchor = F.normalize(cls + (dominance @ patches)[:, 0], dim=-1)

            suppressed = anchor if settings.suppression else torch.zeros_like(anchor)
            surprise = compute_residual_norms(patches, suppressed)
            uniform = torch.full_like(surprise, 1 / patch_count)
            salience = (surprise / settings.salience_temperature).softmax(1) if settings.salience else uniform

            # One matrix product computes every weighted sum of the tokens, and one computes their gradient.
            pooled = torch.cat([dominance, uniform[:, None], pooling * salience[:, None]], dim=1) @ patches
            knownness = F.cosine_similarity(cls, pooled[:, 0], dim=-1)
            novelty = remove_anchor(pooled[:, 2:], suppressed[:, None])
        return Evidence(routing, anchor, surprise, salience, novelty, knownness, mean_token=pooled[:, 1])

    def compute_gate(self, evidence: Evidence) -> Tensor:
        """Return γ [B], which is high if surprise is high and concentrated in few patches, and knownness is low."""
        salience = evidence.salience
        signals = torch.stack([(salience * evidence.surprise).sum(1), evidence.knownness], dim=1)
        if self.training:
            self._update_moments(signals.detach())
        surprise, knownness = ((signals - self.mean) * (self.variance + 1e-6).rsqrt()).unbind(1)
        gate = torch.sigmoid(surprise - knownness)
        if self.settings.salience:  # Uniform weights have maximal entropy, which would make the gate always zero.
            entropy = -(salience * (salience + 1e-8).log()).sum(1)
            gate = gate * (1 - entropy / (math.log(salience.shape[1]) + 1e-8)).clamp(0, 1)
        if not self.settings.accommodation:
            gate = torch.ones_like(gate)
        if self.training:
            means = signals.detach().mean(0)
            self.statistics = {"surprise": means[0], "knownness": means[1], "gate": gate.detach().mean()}
        return gate

    def _update_moments(self, signals: Tensor) -> None:
        variance, mean = torch.var_mean(signals, dim=0, correction=0)
        momentum = torch.full_like(mean, _MOMENTUM)
        if self.settings.warm_start:
            momentum = momentum.where(self.started, 1.0)
        self.mean.lerp_(mean, momentum)
        self.variance.lerp_(variance, momentum)
        self.started.fill_(True)

    def _compute_mean_feedback(self, routing: Tensor, novelty: Tensor) -> Tensor:
        """Return the mean [B, D] over the tokens of GELU(Linear(LayerNorm(routing @ novelty))), from Eq. 11.

        Each token is a mixture of E slots. Its variance is therefore a quadratic form in an E x E covariance matrix,
        and the linear layer can be applied to the slots. Only the GELU is evaluated per token.
        """
        norm = self.feedback_norm
        with torch.autocast(routing.device.type, enabled=False):
            centred = novelty - novelty.mean(-1, keepdim=True)
            covariance = centred @ centred.mT / centred.shape[-1]
            variance = ((routing @ covariance) * routing).sum(-1, keepdim=True)
            mixture = routing * (variance.clamp_min(0) + norm.eps).rsqrt()
        # The biases are appended as an extra slot, whose weight is 1 in every token.
        slots = linear(centred * norm.weight, self.feedback.weight)
        slots = torch.cat([slots, self.feedback(norm.bias).expand(len(slots), 1, -1)], dim=1)
        return F.gelu(F.pad(mixture, (0, 1), value=1.0) @ slots).sum(1) / routing.shape[1]
