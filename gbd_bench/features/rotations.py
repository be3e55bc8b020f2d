"""Average features over right-angle rotations: a cell has no orientation, but a backbone is not rotation-invariant."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from gbd_bench.core.settings import Settings
from gbd_bench.features.probes import COMBINED_PROBE_KEY, PROBE
from gbd_bench.models.backbones.base import Backbone

RotationCount = Literal[1, 2, 4]


class RotationSettings(Settings):
    """The settings of a method that averages its features over `turns` rotations, with one forward pass for each."""

    turns: RotationCount = 1


def get_rotation_count(settings: object) -> RotationCount:
    return settings.turns if isinstance(settings, RotationSettings) else 1


def average_over_rotations(rotation_count: RotationCount, compute_features: Callable[[int], Tensor]) -> Tensor:
    """Average `compute_features(quarter_turns)` over evenly spaced rotations. Reflections would lose laterality."""
    total, step = compute_features(0), 4 // rotation_count
    for quarter_turns in range(step, 4, step):
        total = total + compute_features(quarter_turns)
    return total / rotation_count if rotation_count > 1 else total


def rotate_images(pixels: Tensor, quarter_turns: int) -> Tensor:
    """Rotate square images [B, 3, S, S] anticlockwise."""
    return torch.rot90(pixels, quarter_turns, (2, 3)) if quarter_turns else pixels


@dataclass(frozen=True)
class RotatedProbe:
    """`PROBE` on rotated images, with a separate cache for each angle."""

    quarter_turns: int
    reads_backbone = True

    @property
    def key(self) -> str:
        return f"{COMBINED_PROBE_KEY}, turned by {90 * self.quarter_turns} degrees"

    def __call__(self, backbone: Backbone, pixels: Tensor) -> Tensor:
        return PROBE(backbone, rotate_images(pixels, self.quarter_turns))
