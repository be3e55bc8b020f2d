"""Define `FeatureExtractor`, which computes and caches the features of the frozen backbone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import batched, chain, islice
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL.Image import Image
from pydantic import ConfigDict, Field, PositiveInt
from torch import Tensor

from gbd_bench.core.settings import Settings
from gbd_bench.core.task import Task
from gbd_bench.features import probes
from gbd_bench.features.cache.store import ArrayStore
from gbd_bench.features.rotations import RotationCount, average_over_rotations, rotate_images
from gbd_bench.features.transforms import ReadImage, repeat_centre_view, stream_pixels
from gbd_bench.features.trunk import Trunk, iterate_host_rows
from gbd_bench.features.whole_image import MIN_DECODE_PIXELS, convert_to_tensor, resize_pixels
from gbd_bench.models.backbones.base import Backbone
from gbd_bench.models.loading.loader import load_backbone
from gbd_bench.models.runtime.device import Hardware, choose_hardware
from gbd_bench.models.runtime.int8 import has_int8
from gbd_bench.models.runtime.int8_vit import QuantisedViT
from gbd_bench.models.runtime.truncation import find_truncation_config, truncate_backbone

_FLOAT_BATCH_IMAGES_PER_THREAD = 8
_INT8_BATCH_CHUNKS_PER_THREAD = 4

type DecodeCallback = Callable[[str, Tensor], None]  # Any thread calls it with a cache key and uint8 pixels [3, H, W].


class ExtractionConfig(Settings):
    """How whole images are turned into features. `model.json` stores the fields under their aliases."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    image_size: Annotated[PositiveInt, Field(alias="side")]  # The edge of the square to which an image is resized.
    block_count: Annotated[PositiveInt | None, Field(alias="blocks")] = None  # The leading blocks to run; None for all.
    precision: Literal["fp32", "bf16", "int8"]  # Without int8 kernels, `int8` falls back to the similar `fp32`.
    rotation_count: Annotated[RotationCount, Field(alias="turns")] = 1  # The features are averaged over the rotations.

    def __str__(self) -> str:
        depth = f"the first {self.block_count} blocks" if self.block_count else "the whole network"
        rotations = f", over {self.rotation_count} rotations" if self.rotation_count > 1 else ""
        return f"{depth} at {self.image_size} px in {self.precision}{rotations}"


def select_extraction_config(
    name: str, backbone: Backbone, hardware: Hardware, precision: str | None, image_size: int | None
) -> ExtractionConfig:
    """Select the truncated backbone on a CPU, if there is one and `precision` is None, or else the whole network."""
    may_truncate = hardware.frozen_device.type == "cpu" and not precision
    if not (may_truncate and (truncation := find_truncation_config(name, backbone))):
        return _describe_whole_network(backbone, hardware)
    size, block_count = image_size or truncation.image_size, truncation.block_count
    return ExtractionConfig(image_size=size, block_count=block_count, precision="int8" if has_int8() else "fp32")


def _describe_whole_network(backbone: Backbone, hardware: Hardware) -> ExtractionConfig:
    return ExtractionConfig.model_validate({"image_size": backbone.image_size, "precision": hardware.precision})


class FeatureExtractor:
    """Decides the transform, depth, image size, precision and rotations of features, and so their cache key.

    With a `config` it resizes whole images. Without one it runs the whole network on the benchmark's centre crop.
    One forward pass computes and caches the combined features: those of `LayerProbe`, then those of `PooledProbe`.
    """

    def __init__(self, backbone: Backbone, hardware: Hardware, config: ExtractionConfig | None = None) -> None:
        self.backbone = backbone
        self.uses_centre_crop = config is None
        self.config = config or _describe_whole_network(backbone, hardware)
        self.hardware = replace(hardware, precision="bf16" if self.config.precision == "bf16" else "fp32")
        self.uses_int8 = self.config.precision == "int8" and hardware.frozen_device.type == "cpu" and has_int8()
        # The centre crop is defined on the image at full resolution.
        self.min_decode_size = None if self.uses_centre_crop else max(self.config.image_size, MIN_DECODE_PIXELS)

    @classmethod
    def from_backbone_name(
        cls,
        name: str | Path,
        device: str = "auto",
        precision: str | None = None,
        image_size: int | None = None,
        config: ExtractionConfig | None = None,
    ) -> FeatureExtractor:
        hardware = choose_hardware(device, precision)
        return cls(load_backbone(str(name), hardware.device, image_size), hardware, config)

    def extract_features(
        self,
        read_image: ReadImage,
        cache_keys: Sequence[str],
        probe: probes.Probe = probes.PROBE,
        source: str | None = None,
        on_decode: DecodeCallback | None = None,
    ) -> Tensor:
        """Return the features [n, F] of `probe` on the host, reading only the images that are not in the cache.

        `source` identifies the code and settings of the plug-in that supplies `probe`. `on_decode` gets whole images.
        """
        is_combined = source is None and type(probe) in (probes.LayerProbe, probes.PooledProbe)
        if not (is_combined or self.uses_centre_crop):
            raise ValueError(f"The probe {probe.key!r} needs a FeatureExtractor that uses the centre crop.")

        def load_row(row: int) -> tuple[int, Tensor]:
            return row, _read_pixels(cache_keys[row], read_image(row), on_decode)

        def compute_rows(rows: list[int]) -> Iterator[NDArray]:
            if self.uses_centre_crop:
                return self._encode_centre_crops(read_image, rows, None if is_combined else probe)
            return (array for batch in self._encode_batches(load_row, rows) for _, array in batch if array is not None)

        store = self._open_store() if is_combined else self._open_store(probe.key, source)
        with self.hardware.use_device():
            arrays = store.get_or_compute(cache_keys, compute_rows, f"the features of {len(cache_keys):,} images")
        if not is_combined:
            return torch.from_numpy(arrays.copy_columns())
        width = self.backbone.width
        columns = arrays.copy_columns(-width) if type(probe) is probes.PooledProbe else arrays.copy_columns(0, -width)
        return torch.from_numpy(columns)

    def cache_features[Result](
        self,
        load_file: Callable[[str], tuple[Result, tuple[str, Image] | None]],
        files: Sequence[str],
        on_decode: DecodeCallback | None = None,
    ) -> Iterator[list[Result]]:
        """Cache the missing features of whole images whose cache keys are unknown until they are decoded.

        Worker threads call `load_file`, which returns a result and, if there is an image, its cache key and the image.
        The results are yielded in order, batch by batch.
        """
        store = self._open_store()
        is_missing = store.get_miss_predicate()

        def load_pixels(file: str) -> tuple[tuple[Result, str], Tensor | None]:
            result, keyed_image = load_file(file)
            if keyed_image is None:
                return (result, ""), None
            key, image = keyed_image
            pixels = _read_pixels(key, image, on_decode)
            return (result, key), pixels if is_missing(key) else None

        remaining_count, is_announced = len(files), False
        for batch in self._encode_batches(load_pixels, files):
            arrays = {key: features for (_, key), features in batch if features is not None}
            if arrays and not is_announced:
                store.announce_size(arrays.values(), remaining_count, "the features")
                is_announced = True
            store.add_arrays(arrays)
            remaining_count -= len(batch)
            yield [result for (result, _), _ in batch]

    def stream_centre_tokens(self, task: Task, rows: list[int], block_index: int) -> Iterator[Tensor]:
        """Yield chunks [B, N, D] of the centre crops' tokens that enter block `block_index` of a timm ViT on a CPU.

        The forward pass continues through the remaining blocks, to cache the missing features as a by-product.
        """
        trunk, store = self._trunk, self._open_store()
        blocks, is_missing = trunk.backbone.blocks, store.get_miss_predicate()
        key_chunks = batched((task.content_hashes[row] for row in rows), self.hardware.chunk_size, strict=False)
        pixel_chunks = trunk.stream_pixels(task, rows, repeat_centre_view(len(rows)))
        block_inputs: list[Tensor] = []
        for keys, pixels in zip(key_chunks, pixel_chunks, strict=True):
            if block_index == len(blocks) or not any(map(is_missing, keys)):
                yield trunk.compute_tokens(pixels, block_index)
                continue
            with blocks[block_index].register_forward_pre_hook(lambda _, inputs: block_inputs.append(inputs[0])):
                features = trunk.run_frozen(partial(self._compute_combined_features, self._network), pixels)
            arrays = zip(keys, features[:, None].numpy(), strict=True)
            store.add_arrays({key: array for key, array in arrays if is_missing(key)})
            yield block_inputs.pop()[: len(keys)]

    @cached_property
    def _trunk(self) -> Trunk:
        if not self.config.block_count:
            return Trunk(self.backbone, self.hardware)
        return Trunk(truncate_backbone(self.backbone, self.config.block_count, self.config.image_size), self.hardware)

    @cached_property
    def _network(self) -> Backbone | QuantisedViT:
        return QuantisedViT(self._trunk.backbone) if self.uses_int8 else self._trunk.backbone

    def _open_store(self, probe_key: str = probes.COMBINED_PROBE_KEY, source: str | None = None) -> ArrayStore:
        if self.uses_centre_crop:
            return ArrayStore("features", "float32", probe=probe_key, source=source, **self._trunk.cache_metadata)
        metadata = {
            "transform": f"whole picture, bicubic {self.config.image_size}",
            "blocks": self.config.block_count,
            "turns": self.config.rotation_count,
            "precision": "int8" if self.uses_int8 else self.hardware.precision,
            "device": self.hardware.frozen_device.type,
        }
        return ArrayStore("features", "float32", probe=probe_key, **metadata, **self.backbone.cache_key_fields)

    def _compute_combined_features(self, network: Backbone | QuantisedViT, pixels: Tensor) -> Tensor:
        """Map `pixels` [B, 3, S, S] in [0, 1] to the combined float32 features [B, F]."""
        images = self._trunk.backbone.normalise_pixels(pixels)

        def encode_rotation(quarter_turns: int) -> Tensor:
            return probes.extract_layer_and_pooled_features(network, rotate_images(images, quarter_turns)).float()

        features = average_over_rotations(self.config.rotation_count, encode_rotation)
        if self.config.block_count:
            # An inner block's class token is a poor pooled feature, so the mean of that block's poolings replaces it.
            poolings = features.unflatten(1, (-1, self.backbone.width))
            poolings[:, -1] = poolings[:, -1 - probes.POOLING_COUNT : -1].mean(1)
        return features

    def _encode_centre_crops(
        self, read_image: ReadImage, rows: list[int], probe: probes.Probe | None
    ) -> Iterator[NDArray]:
        """Yield each row's features [1, F]: those of `probe`, or the combined features if it is None."""
        backbone = self._trunk.backbone

        def encode_chunk(pixels: Tensor) -> Tensor:
            if probe is None:
                return self._compute_combined_features(backbone, pixels)
            model = backbone if getattr(probe, "reads_backbone", False) else backbone.model
            return probe(model, backbone.normalise_pixels(pixels))

        chunks = stream_pixels(read_image, rows, repeat_centre_view(len(rows)), self.hardware, self.config.image_size)
        return iterate_host_rows(self._trunk.run_frozen(encode_chunk, pixels).float()[:, None] for pixels in chunks)

    def _encode_batches[Item, Result](
        self, load_item: Callable[[Item], tuple[Result, Tensor | None]], items: Sequence[Item]
    ) -> Iterator[list[tuple[Result, NDArray | None]]]:
        """Yield batches of `load_item(item)`, with each whole image [3, H, W] replaced by its features [1, F]."""
        if not items:
            return
        thread_count, size, chunk_size = torch.get_num_threads(), self.config.image_size, self.hardware.chunk_size
        network = self._network  # Built before the threads start.

        def load_resized(item: Item) -> tuple[Result, Tensor | None]:
            result, pixels = load_item(item)
            return result, None if pixels is None else resize_pixels(pixels, size, size)

        def encode_batch(loaded: Iterable[tuple[Result, Tensor | None]]) -> list[tuple[Result, NDArray | None]]:
            loaded = list(loaded)
            features = iter(self._encode_images([pixels for _, pixels in loaded if pixels is not None], network))
            return [(result, None if pixels is None else next(features)) for result, pixels in loaded]

        with _open_worker_pool(thread_count) as pool:
            if self.uses_int8:
                # The many small operations between int8 products do not parallelise, so each thread takes a chunk.
                chunk_count = _INT8_BATCH_CHUNKS_PER_THREAD * thread_count
                chunks = batched(items, chunk_size, strict=False)
                encoded = pool.map(lambda chunk: encode_batch(map(load_resized, chunk)), chunks, buffersize=chunk_count)
                while batch := list(chain.from_iterable(islice(encoded, chunk_count))):
                    yield batch
                return
            # Decoding and encoding alternate, because a concurrent decoder would stall torch's threads at barriers.
            batch_size = max(chunk_size, _FLOAT_BATCH_IMAGES_PER_THREAD * thread_count)
            for batch_items in batched(items, batch_size, strict=False):
                with self.hardware.use_device():
                    batch = encode_batch(pool.map(load_resized, batch_items))
                yield batch

    def _encode_images(self, images: list[Tensor], network: Backbone | QuantisedViT) -> NDArray:
        """Map n resized uint8 `images` [3, S, S] to their combined features [n, 1, F]."""
        if not images:
            return np.empty(0)
        batch = self.hardware.copy_to_device(torch.stack(images))
        features = self._trunk.run_frozen(lambda chunk: self._compute_combined_features(network, chunk / 255), batch)
        return features[:, None].cpu().numpy()


def _read_pixels(cache_key: str, image: Image, on_decode: DecodeCallback | None) -> Tensor:
    pixels = convert_to_tensor(image)
    if on_decode:
        on_decode(cache_key, pixels)
    return pixels


@contextmanager
def _open_worker_pool(thread_count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool of `thread_count` threads, in each of which torch is single-threaded."""
    bytes(30_000_000)  # Freeing a large block raises glibc's mmap threshold, so that chunks reuse their memory.
    pool = ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,))
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(thread_count)  # The workers' setting is also the default for threads that start later.
