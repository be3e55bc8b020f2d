"""Sample the images of each batch, and their views."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from gbd_bench.training.randomness import create_generator

_MIN_AUTO_STEPS = 8  # With fewer per epoch, a short run ends before a classifier's clusters separate.


@dataclass(frozen=True)
class Sampler:
    """The published sampler: n weighted draws with replacement per epoch, in full batches, or more under `auto`.

    Runs with equal samplers share batches. `owner` is unique to a run whose method replaces the rows with its own.
    """

    seed: int
    batch_size: int | Literal["auto"]
    kind: str
    owner: object = None

    def get_batch_size(self, image_count: int) -> int:
        """Return the images per batch. `auto` reduces the published 128, which gives a small dataset too few steps."""
        return min(max(32, min(128, image_count // 16)) if self.batch_size == "auto" else self.batch_size, image_count)

    def count_steps(self, image_count: int) -> int:
        return max(image_count // self.get_batch_size(image_count), _MIN_AUTO_STEPS if self.batch_size == "auto" else 1)

    def sample_epoch(self, labelled_mask: Tensor, epoch: int) -> tuple[Tensor, Tensor]:
        """Return the rows [steps, B] and the draws [steps, 2B, 3] that select their views, for `labelled_mask` [n]."""
        image_count, labelled_count = len(labelled_mask), int(labelled_mask.sum())
        reference_count = image_count if self.kind == "selex" else image_count - labelled_count
        weights = torch.where(labelled_mask, 1.0, max(labelled_count, 1) / max(reference_count, 1)).double()
        step_count, batch_size = self.count_steps(image_count), self.get_batch_size(image_count)
        generator = create_generator(self.seed, "batches", epoch)
        rows = torch.multinomial(weights, step_count * batch_size, replacement=True, generator=generator)
        return rows.view(step_count, batch_size), torch.rand(step_count, 2 * batch_size, 3, generator=generator)
