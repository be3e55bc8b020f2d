"""Implement the layer that the GBD authors released as SCAN, which differs from the one in their paper."""

import math

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from gbd_bench.core.errors import GbdError
from gbd_bench.models.runtime.linear import Linear, linear
from gbd_bench.models.scan import StageSettings, compute_residual_norms, remove_anchor

_EPS = 1e-6


class ReleasedScanSettings(StageSettings):
    """The settings of `ReleasedScan`.

    Attributes:
        trained: If false, the layer keeps its random initial weights, as in the authors' script.
        top_k: The number of tokens that each salient slot pools.
        dropout: The dropout probability of the token-to-slot scores.
    """

    trained: bool = True
    top_k: int = Field(default=128, ge=1)
    dropout: float = Field(default=0.1, ge=0, lt=1)


class ReleasedScan(nn.Module):
    """Replaces the class token by attention over E slots, half for the dominant content and half for surprise.

    There is no residual connection and no gate. The released modules that cannot affect the output are omitted.
    In training mode, `forward` stores the batch's mean surprise and knownness in `statistics`.
    """

    settings: ReleasedScanSettings

    def __init__(self, width: int, settings: ReleasedScanSettings | None = None) -> None:
        super().__init__()
        self.settings = settings = settings or ReleasedScanSettings()
        if settings.slots > width:
            raise GbdError(f"Orthogonal slots cannot outnumber the features. Set scan.slots to {width} or less.")
        self.statistics: dict[str, Tensor] = {}
        self.prototypes = nn.Parameter(nn.init.orthogonal_(torch.empty(settings.slots, width)))
        self.token_norm = nn.LayerNorm(width)
        self.offset = Linear(2 * width, settings.slots * width)
        self.token_map = Linear(width, width)
        self.slot_map = nn.Sequential(nn.LayerNorm(width), Linear(width, width), nn.GELU())
        self.residual_norm = nn.LayerNorm(width)
        self.surprise_gain = nn.Parameter(torch.ones(()))
        self.query, self.key, self.value = (Linear(width, width) for _ in range(3))
        self.requires_grad_(settings.trained)

    def forward(self, cls: Tensor, patches: Tensor) -> Tensor:
        """Map the class token `cls` [B, D] and the patch tokens [B, N, D] to features [B, D]."""
        slots, anchor, _ = self.compute_slots(cls, patches)
        # The key layer is folded into the single query, where its bias cancels. The value layer follows the pooling.
        scores = (self.query(cls) @ self.key.weight)[:, None] @ slots.mT / math.sqrt(cls.shape[-1])
        output = self.value((scores.softmax(-1) @ slots)[:, 0])
        return remove_anchor(output, anchor) if self.settings.accommodation else output

    def maps(self, cls: Tensor, patches: Tensor) -> dict[str, Tensor]:
        """Return the maps for the run's report: each patch's `surprise` [B, N] and weight in the `slots` [B, N, E]."""
        return self.compute_slots(cls, patches)[2]

    def compute_slots(self, cls: Tensor, patches: Tensor) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Return the slots [B, E, D] with the dominant ones first, the anchor [B, D] and the `maps`."""
        settings = self.settings
        cls, patches = cls.to(self.prototypes.dtype), patches.to(self.prototypes.dtype)
        scores = F.dropout(self._compute_scores(patches).to(patches.dtype), settings.dropout, self.training)
        dominant_scores, salient_scores = scores.tensor_split([settings.slots // 2], dim=2)

        with torch.autocast(patches.device.type, enabled=False):
            plan = _compute_transport_plan(dominant_scores)
            pooling, mixing = _normalise_weights(plan, dim=1), _normalise_weights(plan, dim=2)
            dominant_slots = self.slot_map(pooling.mT @ patches)
            mean_prediction = (mixing.mean(1, keepdim=True) @ dominant_slots)[:, 0]
            anchor = F.normalize(cls + mean_prediction, dim=-1)

            suppressed = anchor if settings.suppression else torch.zeros_like(anchor)
            residuals = patches.baddbmm(mixing, dominant_slots, alpha=-1) if settings.suppression else patches
            residuals = self.residual_norm(residuals)
            surprise = compute_residual_norms(residuals, suppressed)
            salience = self._compute_salience(salient_scores, surprise)
            salient_slots = self.slot_map(remove_anchor(salience.mT @ residuals, suppressed[:, None]))
            if self.training:
                knownness = F.cosine_similarity(cls.detach(), mean_prediction.detach(), dim=-1)
                self.statistics = {"surprise": surprise.detach().mean(), "knownness": knownness.mean()}

        maps = {"surprise": surprise, "slots": torch.cat([pooling, salience], dim=2)}
        return torch.cat([dominant_slots, salient_slots], dim=1), anchor, maps

    def _compute_scores(self, patches: Tensor) -> Tensor:
        """Return the token-to-slot scores [B, N, E]. `token_map` is applied to the E prototypes, not the N tokens."""
        width = patches.shape[-1]
        tokens = self.token_norm(patches)
        offsets = self.offset(torch.cat([tokens.mean(1), tokens.max(1).values], dim=1)).unflatten(1, (-1, width))
        with torch.autocast(patches.device.type, enabled=False):
            prototypes = _orthonormalise_rows(self.prototypes) + offsets
        keys = prototypes / (2 * math.sqrt(width) * self.settings.routing_temperature)
        return tokens @ linear(keys, self.token_map.weight.T).mT + (keys @ self.token_map.bias)[:, None]

    def _compute_salience(self, scores: Tensor, surprise: Tensor) -> Tensor:
        """Return the salient slots' pooling weights [B, N, E / 2], which are zero outside a slot's `top_k` tokens."""
        settings = self.settings
        if settings.salience:
            z_scores = (surprise - surprise.mean(1, keepdim=True)) / (surprise.std(1, keepdim=True) + _EPS)
            scores = scores + self.surprise_gain / settings.salience_temperature * z_scores[..., None]
        weights = scores.softmax(1)
        if weights.shape[1] <= settings.top_k:
            return weights
        top_weights, top_indices = weights.topk(settings.top_k, dim=1, sorted=False)
        return torch.zeros_like(weights).scatter(1, top_indices, _normalise_weights(top_weights, dim=1))


def _normalise_weights(weights: Tensor, dim: int) -> Tensor:
    return weights / (weights.sum(dim, keepdim=True) + _EPS)


def _compute_transport_plan(scores: Tensor) -> Tensor:
    """Return soft assignments [B, N, E] with nearly equal mass in every slot, by three Sinkhorn-Knopp iterations."""
    _, token_count, slot_count = scores.shape
    plan = (scores - scores.amax(2, keepdim=True)).exp()
    for _ in range(3):
        plan = _normalise_weights(_normalise_weights(plan, dim=1) * (token_count / slot_count), dim=2)
    return plan


def _orthonormalise_rows(rows: Tensor) -> Tensor:
    """Return the matrix with orthonormal rows that is nearest to `rows` [E, D], by Newton-Schulz iteration.

    Unlike a factorisation, the iteration needs only matrix products, so it never synchronises with the device.
    The initial scaling bounds every singular value by 1, which ensures convergence.
    """
    rows = rows * (rows @ rows.T).detach().abs().sum(1).amax().rsqrt()
    for _ in range(10):
        rows = torch.addmm(rows, rows @ rows.T, rows, beta=1.5, alpha=-0.5)
    return rows
