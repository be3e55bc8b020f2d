"""Connect image files to a `FeatureExtractor`, so that one decode yields a file's metadata, features and thumbnail."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from PIL.Image import Image
from torch import Tensor

from gbd_bench.core.logging import logger
from gbd_bench.core.progress import format_duration, track_progress
from gbd_bench.discovery.review.thumbnails import ThumbnailCache
from gbd_bench.features.extractor import FeatureExtractor, select_extraction_config
from gbd_bench.features.probes import PROBE, PooledProbe, Probe
from gbd_bench.features.rotations import RotationCount
from gbd_bench.images.metadata import ImageMetadata, inspect_image, read_metadata_in_parallel
from gbd_bench.images.reader import ImageReader
from gbd_bench.models.backbones.base import Backbone
from gbd_bench.models.runtime.device import Hardware
from gbd_bench.runs.options import RunOptions


@dataclass
class ExtractorAdapter:
    """Pass `check_images` to `read_collection`, which fills the caches, and then call `extract_features`.

    A file that shares an intensity scale with others, as in DICOM, can be rendered only once all are checked, so it
    is decoded twice.
    """

    extractor: FeatureExtractor
    thumbnails: ThumbnailCache | None = None

    @classmethod
    def from_options(
        cls, options: RunOptions, backbone: Backbone, hardware: Hardware, rotation_count: RotationCount = 1
    ) -> ExtractorAdapter:
        """Return an adapter for whole images, which may truncate the backbone unless `options.precision` is set."""
        config = select_extraction_config(options.backbone, backbone, hardware, options.precision, options.image_size)
        config = config.model_copy(update={"rotation_count": rotation_count})
        if config.block_count:
            logger.info(f"Using {config}. --precision fp32 runs the whole network.")
        return cls(FeatureExtractor(backbone, hardware, config))

    def check_images(self, files: Sequence[str], channels: Sequence[str] | None) -> Iterator[ImageMetadata | str]:
        """Yield each file's metadata or error message, and cache the missing whole-image features and thumbnails."""
        if self.extractor.uses_centre_crop:
            yield from read_metadata_in_parallel(files, channels)
            return

        def load_file(file: str) -> tuple[ImageMetadata | str, tuple[str, Image] | None]:
            result, image = inspect_image(file, channels, self.extractor.min_decode_size)
            return result, None if isinstance(result, str) or image is None else (result.sha256, image)

        batches = self.extractor.cache_features(load_file, files, self.thumbnails.add if self.thumbnails else None)
        with track_progress("Reading images", len(files)) as advance_progress:
            remaining_count, start_time = len(files), time.perf_counter()
            for batch_index, results in enumerate(batches):
                remaining_count -= len(results)
                if batch_index == 1 and remaining_count:  # The first batch includes the warm-up.
                    duration = format_duration((time.perf_counter() - start_time) * remaining_count / len(results))
                    logger.info(f"Estimated time to read the images: {duration}. If stopped, this resumes.")
                start_time = time.perf_counter()
                yield from results
                advance_progress(len(results))

    def extract_features(self, reader: ImageReader, pooled: bool = False) -> Tensor:
        """Return Scout's features [n, F] of the images of `reader` or, with `pooled`, the backbone's pooled feature."""
        read_image = partial(reader, min_size=self.extractor.min_decode_size)
        probe: Probe = PooledProbe() if pooled else PROBE
        on_decode = self.thumbnails.add if self.thumbnails else None
        features = self.extractor.extract_features(read_image, reader.cache_keys, probe, on_decode=on_decode)
        if self.thumbnails:
            self.thumbnails.flush()
        return features
