"""Define `Backbone`, the interface to a network's pooled feature, intermediate layers and trainable blocks."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import xxhash
from torch import Tensor, nn

from gbd_bench.core.errors import GbdError
from gbd_bench.models.backbones.introspection import flatten_to_tokens, get_first_output
from gbd_bench.models.loading.presets import Normalisation
from gbd_bench.models.runtime.linear import Linear

DEFAULT_IMAGE_SIZE = 224

# Maps a layer's tokens [B, N, D] and their number of prefix tokens to a summary.
type SummariseTokens = Callable[[Tensor, int], Tensor]


class Backbone(nn.Module):
    """A frozen network that maps normalised square images [B, 3, image_size, image_size] to features [B, width].

    Attributes:
        model: The network as its library built it. A plug-in's probe receives this.
        layers: The modules whose outputs `extract_layers` can return, in order of execution. May be empty.
        blocks: The modules after `forward_stem`, which map tokens [B, N, D] to tokens. Empty if they cannot train.
        norm: The normalisation after the last block. Its output tokens have `patch_width` channels.
        pool: Maps the last block's tokens to the feature. None selects the first token after `norm`.
        prefix_token_count: The number of class and register tokens before the patch tokens.
        pooling: A short description of the feature.
        digest: Identifies the weights, normalisation, image size and pooling, regardless of the backbone's name.
        layers_digest: `digest` without the pooling, for consumers that read only `layers`.
    """

    width: int
    patch_width: int
    digest: str
    layers_digest: str

    def __init__(self, model: nn.Module, normalisation: Normalisation, image_size: int) -> None:
        super().__init__()
        self.model: Any = model.float().eval().requires_grad_(False)
        for module in model.modules():
            if type(module) is nn.Linear:
                module.__class__ = Linear
        self.mean, self.std = (
            nn.Buffer(torch.tensor(values, dtype=torch.float32).expand(3).reshape(3, 1, 1).clone())
            for values in normalisation
        )
        self.image_size = image_size
        self.layers: list[nn.Module] = []
        self.blocks = nn.ModuleList()
        self.norm: nn.Module = nn.Identity()
        self.pool: nn.Module | None = None
        self.prefix_token_count = 0
        self.pooling = "output"

    @property
    def cache_key_fields(self) -> dict[str, str]:
        """The fields that identify this backbone in the cache key of its outputs."""
        return {"weights": self.digest}

    def normalise_pixels(self, pixels: Tensor) -> Tensor:
        """Standardise `pixels` [B, 3, H, W], whose values are in [0, 1]."""
        return (pixels - self.mean) / self.std

    def forward_stem(self, pixels: Tensor) -> Tensor:
        """Map normalised `pixels` to the input tokens [B, N, D] of the first block."""
        raise NotImplementedError

    def extract_layers(
        self, pixels: Tensor, indices: Sequence[int], summarise: SummariseTokens
    ) -> tuple[list[Tensor], Tensor]:
        """Return the summaries of the `layers` at `indices`, and the features [B, width], from one forward pass.

        `summarise` receives the prefix tokens followed by a square grid of patches in row-major order. D may vary.
        """
        summaries: dict[int, Tensor] = {}

        def record_summary(index: int, _module: object, _inputs: object, output: Any) -> None:
            summaries[index] = summarise(*self._convert_to_tokens(get_first_output(output)))

        with ExitStack() as hooks:
            for index in set(indices):
                hooks.enter_context(self.layers[index].register_forward_hook(partial(record_summary, index)))
            features = self(pixels)
        return [summaries[index] for index in indices], features

    def require_blocks(self, block_count: int, has_layer: bool = False) -> None:
        """Raise unless the last `block_count` blocks can train and, if `has_layer`, can feed a layer such as SCAN."""
        if not self.blocks:
            raise GbdError(
                f"This backbone ({type(self.model).__name__}) has no blocks that gbd-bench can train. Use "
                "--method scout or kmeans, which train nothing, or another --backbone."
            )
        if block_count > len(self.blocks):
            raise GbdError(f"The backbone has only {len(self.blocks)} blocks to train. Lower `blocks`.")
        if has_layer and self.width != self.patch_width:
            raise GbdError(
                f"A layer such as SCAN needs features and patches of equal width, but this backbone's features have "
                f"{self.width} values and its patches {self.patch_width}. Drop --scan or --layer."
            )

    def make_sample_pixels(self, image_count: int = 1) -> Tensor:
        """Return normalised noise images from a fixed seed, for trial forward passes."""
        generator = torch.Generator().manual_seed(0)
        pixels = torch.rand((image_count, 3, self.image_size, self.image_size), generator=generator)
        return self.normalise_pixels(pixels.to(self.mean.device))

    def _convert_to_tokens(self, output: Tensor) -> tuple[Tensor, int]:
        """Return a layer's `output` as tokens [B, N, D], and the number of prefix tokens among them."""
        prefix_token_count = self.prefix_token_count if output.ndim == 3 else 0
        return flatten_to_tokens(output, self._is_channels_first(output)), prefix_token_count

    def _is_channels_first(self, output: Tensor) -> bool:
        """Return whether `output` is a feature map [B, D, H, W]. Images are square, so H equals W."""
        is_square = output.ndim == 4 and output.shape[2] == output.shape[3]
        return is_square and getattr(self.model, "output_fmt", None) != "NHWC"

    def _set_digests(self, traits: object, pooling: str = "") -> None:
        """Set both digests. `traits` holds the hyperparameters that affect the output but are not in the weights.

        Stored results and models contain these digests, so the hashed bytes, including `repr(traits)`, must not change.
        """
        digest = xxhash.xxh3_128(repr(traits).encode())
        state = {"mean": self.mean, "std": self.std} | self.model.state_dict(prefix="vit.")
        for key, value in sorted(state.items()):
            digest.update(key.encode())
            digest.update(value.contiguous().reshape(-1).numpy())
        if self.image_size != DEFAULT_IMAGE_SIZE:
            digest.update(f"{self.image_size} px".encode())
        self.layers_digest = digest.hexdigest()
        digest.update(pooling.encode())
        self.digest = digest.hexdigest()


def require_whole_patches(patch_size: int, image_size: int) -> None:
    """Raise unless `patch_size` divides `image_size`. Otherwise the model would ignore a strip of every image."""
    if remainder := image_size % patch_size:
        valid_sizes = [size for size in (image_size - remainder, image_size - remainder + patch_size) if size]
        raise GbdError(
            f"The backbone's patches of {patch_size} px do not divide an image of {image_size} px. "
            f"Pass --image-size {' or '.join(map(str, valid_sizes))}."
        )
