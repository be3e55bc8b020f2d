"""Define `Encoder`: a run's trainable copy of the backbone's last blocks, and the layer after them."""

from collections.abc import Callable
from copy import deepcopy

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from gbd_bench.core.errors import GbdError
from gbd_bench.models.adapter import Adapter
from gbd_bench.models.blocks import AdaptedBlock
from gbd_bench.models.loading.loader import Backbone
from gbd_bench.models.runtime.microbatch import split_microbatches

PIXEL_INPUT = -1  # The `first_trainable_block` of an encoder that takes pixels and bypasses the frozen trunk.
# On a CPU, an encoder above both limits uses activation checkpointing. ViT-B would otherwise store 4 GB per block.
_MAX_STORED_BLOCK_COUNT, _MAX_STORED_ELEMENT_COUNT = 2, 40_000_000


class Encoder(nn.Module):
    """Maps the frozen trunk's tokens [B, N, D] to features [B, D]. It copies `backbone`'s blocks and never changes it.

    Args:
        block_count: The number of final blocks whose weights train.
        adapter_count: The number of final blocks that get an adapter from `make_adapter`.
        layer: Maps the class token and the patch tokens to the feature, as SCAN does.
        prompt: A trainable transform of the pixels. With one, the encoder's input is pixels [B, 3, S, S] in [0, 1].
    """

    def __init__(
        self,
        backbone: Backbone,
        block_count: int,
        adapter_count: int = 0,
        make_adapter: Callable[[], nn.Module] | None = None,
        layer: nn.Module | None = None,
        prompt: nn.Module | None = None,
    ) -> None:
        super().__init__()
        backbone.require_blocks(max(block_count, adapter_count), has_layer=layer is not None)
        depth = len(backbone.blocks)
        self.first_trainable_block = depth - max(block_count, adapter_count) if prompt is None else PIXEL_INPUT
        self.prefix_token_count = backbone.prefix_token_count
        self.blocks = nn.ModuleList()
        for index in range(max(self.first_trainable_block, 0), depth):
            block = deepcopy(backbone.blocks[index]).requires_grad_(index >= depth - block_count)
            adapter = make_adapter() if make_adapter and index >= depth - adapter_count else None
            if type(block) is Block:
                block = AdaptedBlock(block, adapter)
            elif adapter is not None:
                raise GbdError("Adapters need a backbone made of timm's standard ViT blocks, such as DINOv2.")
            self.blocks.append(block)
        self.norm, self.pool = deepcopy((backbone.norm, backbone.pool))
        self.layer, self.prompt = layer, prompt
        # A closure, so that the shared backbone is not registered as a submodule.
        self._forward_stem = lambda pixels: backbone.forward_stem(backbone.normalise_pixels(pixels))

    def forward(self, inputs: Tensor) -> Tensor:
        if self.layer is not None:
            return self.layer(*self.extract_tokens(inputs))
        last_block = self.blocks[-1] if self.blocks else None
        if not (self.pool is None and isinstance(last_block, AdaptedBlock) and _has_class_token_path(last_block)):
            return self.extract_tokens(inputs)[0]
        tokens = self._embed_inputs(inputs)
        if len(self.blocks) > 1:
            tokens = self._apply_modules(list(self.blocks)[:-1], tokens)
        return self.norm(last_block.forward_class_token(tokens))

    def forward_with_patches(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features [B, D] of `forward`, and the patch tokens [B, P, D] of `extract_tokens`."""
        features, patches = self.extract_tokens(inputs)
        return (features if self.layer is None else self.layer(features, patches)), patches

    def extract_tokens(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the input of `layer`: the pooled features [B, D] and the normalised patch tokens [B, P, D]."""
        tokens = self._embed_inputs(inputs)
        if self.pool is None:
            tokens = self._apply_modules([*self.blocks, self.norm], tokens)
            return tokens[:, 0], tokens[:, self.prefix_token_count :]
        tokens = self._apply_modules(list(self.blocks), tokens)
        return self.pool(tokens), self.norm(tokens)[:, self.prefix_token_count :]

    def list_pretrained_parameters(self) -> list[str]:
        """Return the names of the parameters that were copied from the backbone."""
        names = (name for name, _ in self.named_parameters())
        return [name for name in names if not name.startswith(("layer.", "prompt.")) and ".adapter." not in name]

    def _embed_inputs(self, inputs: Tensor) -> Tensor:
        return inputs if self.prompt is None else self._forward_stem(self.prompt(inputs.float()))

    def _apply_modules(self, modules: list[nn.Module], tokens: Tensor) -> Tensor:
        def forward_batch(batch: Tensor) -> Tensor:
            batch = batch.float()
            for module in modules:
                batch = module(batch)
            return batch

        if not tokens.is_cpu:
            return forward_batch(tokens)
        microbatches = split_microbatches(tokens, tokens.shape[1])
        depth = len(self.blocks)
        exceeds_limits = depth > _MAX_STORED_BLOCK_COUNT and depth * tokens.numel() > _MAX_STORED_ELEMENT_COUNT
        if exceeds_limits and torch.is_grad_enabled():
            return torch.cat([checkpoint(forward_batch, batch, use_reentrant=False) for batch in microbatches])
        return torch.cat([forward_batch(batch) for batch in microbatches])


def _has_class_token_path(block: AdaptedBlock) -> bool:
    """Return whether `block.forward_class_token` is exact. It may not be with a plug-in adapter that mixes tokens."""
    return block.has_plain_attention and (block.adapter is None or type(block.adapter) is Adapter)
