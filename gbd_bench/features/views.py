"""Supply a run's trunk tokens, either from views that are sampled online or from a bank of cached views."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from itertools import product

import numpy as np
import torch
import xxhash
from numpy.typing import NDArray
from torch import Tensor, nn

from gbd_bench.core.paths import NoSpaceError
from gbd_bench.core.task import Task
from gbd_bench.features import transforms
from gbd_bench.features.cache.store import ArrayStore
from gbd_bench.features.extractor import FeatureExtractor
from gbd_bench.features.trunk import Trunk, iterate_host_rows
from gbd_bench.models.backbones.timm_vit import TimmViT
from gbd_bench.models.runtime.cost_meter import exclude_from_cost

_CENTRE_VIEW_ID = "centre"


def _derive_view(content_hash: str, view_id: int | str) -> tuple[float, ...]:
    """Derive a view from the image's content alone, so that one bank serves every split and seed."""
    if view_id == _CENTRE_VIEW_ID:
        return transforms.CENTRE_VIEW
    digest = xxhash.xxh3_128_digest(f"{content_hash}:{view_id}".encode())
    return tuple(np.frombuffer(digest, "<u2", 3) / 2**16)


class TokenTable:
    """The cached float16 tokens that enter block `block_index`, with a row per image and a column per view id."""

    @exclude_from_cost()
    def __init__(self, task: Task, trunk: Trunk, block_index: int, view_ids: list[int | str], description: str) -> None:
        self.hardware, self.column_count = trunk.hardware, len(view_ids)
        cells = list(product(range(len(task)), view_ids))
        # On a CPU the backbone is the bottleneck, so the centre views go last, in a pass that also caches features.
        # On a GPU decoding is, so all views of an image come from one decode.
        defers_centre = trunk.hardware.frozen_device.type == "cpu" and isinstance(trunk.backbone, TimmViT)
        deferred_id = _CENTRE_VIEW_ID if defers_centre else None
        order = np.argsort([view_id == deferred_id for _, view_id in cells], kind="stable")
        cells = [cells[index] for index in order]

        def compute_cells(indices: list[int]) -> Iterator[NDArray]:
            immediate = [cells[index] for index in indices if cells[index][1] != deferred_id]
            views = torch.tensor([_derive_view(task.content_hashes[row], view_id) for row, view_id in immediate])
            chunks = trunk.stream_pixels(task, [row for row, _ in immediate], views)
            yield from iterate_host_rows(trunk.compute_tokens(pixels, block_index).half() for pixels in chunks)
            if rows := [cells[index][0] for index in indices[len(immediate) :]]:
                chunks = FeatureExtractor(trunk.backbone, trunk.hardware).stream_centre_tokens(task, rows, block_index)
                yield from iterate_host_rows(tokens.half() for tokens in chunks)

        keys = [f"{task.content_hashes[row]}:{view_id}" for row, view_id in cells]
        store = ArrayStore("tokens", "float16", cut=block_index, **trunk.cache_metadata)
        arrays = store.get_or_compute(keys, compute_cells, description)
        data, offsets = transforms.upload_arrays(arrays, self.hardware)
        token_count, width = arrays.shapes[0].tolist()
        self._tokens = data[: len(data) - len(data) % (token_count * width)].view(-1, token_count, width)
        self._slots = (offsets // (token_count * width))[order.argsort()]

    def gather_tokens(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Return the tokens [B, N, D] of `rows` [B] and `columns` [B] on the device."""
        indices = rows * self.column_count + columns
        slots = self._slots[indices if self._tokens.is_cpu else self.hardware.copy_to_device(indices)]
        return self.hardware.copy_to_device(self._tokens.index_select(0, slots))


class ViewBank:
    """Caches `view_count` fixed views of each image, so that training never runs the trunk."""

    def __init__(self, task: Task, trunk: Trunk, block_index: int, view_count: int) -> None:
        self.block_index, self.view_count = block_index, view_count
        description = f"a bank of {view_count} + 1 views of {len(task):,} images"
        self._table = TokenTable(task, trunk, block_index, [*range(view_count), _CENTRE_VIEW_ID], description)

    def sample_view_pairs(self, rows: Tensor, draws: Tensor) -> Tensor:
        """Return the tokens [2B, N, D] of two different views of each of `rows` [B], selected by `draws` [2B, 3]."""
        first_draws, second_draws = draws[:, 0].double().chunk(2)
        first = (first_draws * self.view_count).long()
        second = (first + 1 + (second_draws * (self.view_count - 1)).long()) % self.view_count
        return self._table.gather_tokens(rows.repeat(2), torch.cat([first, second]))

    def sample_views(self, rows: Tensor, draws: Tensor, block_index: int) -> Tensor:
        """Return the tokens [B, N, D] of one view of each of `rows` [B], selected by `draws` [B, 3]."""
        return self._table.gather_tokens(rows, (draws[:, 0].double() * self.view_count).long())

    def get_centre_views(self, rows: Tensor, block_index: int, use_cache: bool) -> Tensor:
        return self._table.gather_tokens(rows, torch.full_like(rows, self.view_count))


class OnlineViews:
    """Samples a new crop and flip for every draw, as the published recipes do. It has the interface of `ViewBank`."""

    def __init__(self, task: Task, trunk: Trunk, block_index: int, augmentation: nn.Module | None = None) -> None:
        self.task, self.trunk, self.block_index, self.augmentation = task, trunk, block_index, augmentation
        self._centre_tables: dict[int, TokenTable | None] = {}

    @cached_property
    @exclude_from_cost()
    def images(self) -> transforms.PackedImages:
        return transforms.load_resized_images(self.task, self.trunk.hardware, self.trunk.backbone.image_size)

    def sample_view_pairs(self, rows: Tensor, draws: Tensor) -> Tensor:
        return self.sample_views(rows.repeat(2), draws, self.block_index)

    def sample_views(self, rows: Tensor, draws: Tensor, block_index: int) -> Tensor:
        pixels = self.images.crop_views(rows, draws, self.trunk.hardware)
        if self.augmentation is not None:
            with torch.no_grad():
                pixels = self.augmentation(pixels)
        return self.trunk.compute_tokens(pixels, block_index)

    def get_centre_views(self, rows: Tensor, block_index: int, use_cache: bool) -> Tensor:
        """Return the centre crops' tokens [B, N, D]. With `use_cache`, cache them if the disk has enough space."""
        if use_cache and block_index > 0 and block_index not in self._centre_tables:
            self._centre_tables[block_index] = None
            with suppress(NoSpaceError):
                description = f"the evaluation view of {len(self.task):,} images"
                table = TokenTable(self.task, self.trunk, block_index, [_CENTRE_VIEW_ID], description)
                self._centre_tables[block_index] = table
        if cached_table := self._centre_tables.get(block_index):
            return cached_table.gather_tokens(rows, torch.zeros_like(rows))
        pixels = self.images.crop_views(rows, transforms.repeat_centre_view(len(rows)), self.trunk.hardware)
        return self.trunk.compute_tokens(pixels, block_index).half()  # Rounded like the cached tokens.


type ViewSource = ViewBank | OnlineViews
