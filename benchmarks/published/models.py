"""Define the backbone, the heads and SCAN, with every intermediate tensor materialised."""

import math
from typing import Any, cast

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Encoder(nn.Module):
    """A whole ViT whose last `trainable_block_count` blocks train, followed by SCAN if `scan` is set."""

    def __init__(self, backbone: str, pretrained: bool, trainable_block_count: int, scan: bool) -> None:
        super().__init__()
        self.vit = cast(Any, timm.create_model(backbone, pretrained=pretrained, img_size=224, num_classes=0))
        self.vit.requires_grad_(False)
        self.vit.blocks[-trainable_block_count:].requires_grad_(True)
        self.scan = Scan(self.vit.embed_dim) if scan else None

    def forward(self, pixels: Tensor) -> Tensor:
        tokens = self.vit.forward_features(pixels)
        if self.scan is None:
            return tokens[:, 0]
        return self.scan(tokens[:, 0], tokens[:, self.vit.num_prefix_tokens :])


class Head(nn.Module):
    """An MLP and a weight-normalised linear layer, which reads the MLP's output if `is_wide`, or else the input."""

    def __init__(self, width: int, output_width: int, is_wide: bool) -> None:
        super().__init__()
        self.is_wide = is_wide
        self.mlp = nn.Sequential(
            nn.Linear(width, 2048), nn.GELU(), nn.Linear(2048, 2048), nn.GELU(), nn.Linear(2048, 256)
        )
        for parameter in self.mlp.parameters():
            nn.init.normal_(parameter, std=0.02 if parameter.ndim > 1 else 0.0)
        self.last = nn.utils.parametrizations.weight_norm(
            nn.Linear(256 if is_wide else width, output_width, bias=False)
        )
        nn.init.ones_(self.last.parametrizations.weight.original0).requires_grad_(False)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the MLP's output [R, 256] and the last layer's [R, output_width]."""
        projections = self.mlp(features)
        return projections, self.last(F.normalize(projections if self.is_wide else features, dim=-1))


class Scan(nn.Module):
    """SCAN by the paper's equations, which are cheaper than the authors' released layer."""

    mean: Tensor
    variance: Tensor

    def __init__(self, width: int, slot_count: int = 16) -> None:
        super().__init__()
        self.prototypes = nn.Parameter(nn.init.xavier_uniform_(torch.empty(slot_count, width)))
        self.feedback_norm = nn.LayerNorm(width)
        self.feedback = nn.Linear(width, width)
        self.first_order = nn.Linear(width, width, bias=False)
        self.second_order = nn.Linear(width, width, bias=False)
        self.update_norm = nn.LayerNorm(width)
        self.register_buffer("mean", torch.zeros(2))
        self.register_buffer("variance", torch.ones(2))

    def forward(self, cls: Tensor, patches: Tensor) -> Tensor:
        _, patch_count, width = patches.shape
        routing = (patches @ self.prototypes.T / math.sqrt(width)).softmax(-1)
        pooling = (routing / (routing.sum(1, keepdim=True) + 1e-6)).mT
        dominant = (pooling @ patches).mean(1)
        anchor = F.normalize(cls + dominant, dim=-1).detach()
        residuals = patches - (patches @ anchor[..., None]) * anchor[:, None]
        surprise = residuals.norm(dim=-1)
        salience = surprise.softmax(1)
        novelty = (pooling * salience[:, None]) @ residuals
        tokens = patches + F.gelu(self.feedback(self.feedback_norm(routing @ novelty)))
        update = self.first_order(novelty.mean(1)) + self.second_order(novelty.square().mean(1)) + tokens.mean(1)
        update = self.update_norm(update - (update * anchor).sum(-1, keepdim=True) * anchor)

        signals = torch.stack([(salience * surprise).sum(1), F.cosine_similarity(cls, dominant, dim=-1)], dim=1)
        if self.training:
            self.mean = 0.99 * self.mean + 0.01 * signals.detach().mean(0)
            self.variance = 0.99 * self.variance + 0.01 * signals.detach().var(0, correction=0)
        z_scores = (signals - self.mean) / (self.variance + 1e-6).sqrt()
        peakedness = 1 + (salience * (salience + 1e-8).log()).sum(1) / (math.log(patch_count) + 1e-8)
        gate = torch.sigmoid(z_scores[:, 0] - z_scores[:, 1]) * peakedness.clamp(0, 1)
        return cls + gate[:, None] * update
