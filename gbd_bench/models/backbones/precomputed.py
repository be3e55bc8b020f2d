"""Define the placeholder backbone of a run on precomputed features."""

from torch import nn

from gbd_bench.models.backbones.base import DEFAULT_IMAGE_SIZE, Backbone
from gbd_bench.models.loading.presets import Normalisation


class PrecomputedBackbone(Backbone):
    """Holds the width and the digest of `Task.features`, and computes nothing."""

    def __init__(self, width: int, digest: str) -> None:
        super().__init__(nn.Identity(), Normalisation(), DEFAULT_IMAGE_SIZE)
        self.width = width
        self.digest = self.layers_digest = digest
