"""Export the frozen backbone's features, for other tools or for `--features`."""

from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from torch import nn

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.ownership import OutputKind, require_replaceable, write_output
from gbd_bench.datasets.directory import list_prepared_datasets
from gbd_bench.datasets.manifest import load_manifest
from gbd_bench.datasets.registry import list_benchmark_names
from gbd_bench.discovery.collection import read_collection
from gbd_bench.discovery.extractor_adapter import ExtractorAdapter
from gbd_bench.features.extractor import FeatureExtractor
from gbd_bench.features.probes import PROBE, PooledProbe
from gbd_bench.images.reader import ImageReader
from gbd_bench.images.rendering import Channels, RenderingConfig, parse_channels
from gbd_bench.io.tables.features import FeatureMatrix, convert_to_frame, encode_parquet
from gbd_bench.models.loading.loader import load_backbone
from gbd_bench.models.runtime.device import choose_hardware
from gbd_bench.runs.options import RunOptions, parse_run_options
from gbd_bench.runs.spec import SMALL_BACKBONE

_FEATURES = OutputKind("a table of features")

type _Source = tuple[list[str], ImageReader, ExtractorAdapter]  # The images' paths, their reader and their extractor.


def embed(
    source: str | Path,
    out: str | Path | None = None,
    *,
    backbone: str | Path | nn.Module = SMALL_BACKBONE,
    image_size: int | None = None,
    layers: bool = False,
    channels: Channels | None = None,
    device: str = "auto",
    precision: Literal["fp32", "bf16"] | None = None,
) -> pd.DataFrame:
    """Return the `path` and `features` of each readable image, sorted by path for a directory and by id for a dataset.

    A directory's images are resized whole, as in `discover`. A dataset's are centre-cropped, as in the benchmark.

    Args:
        source: A directory of images, or the name of a prepared dataset.
        out: A Parquet file to which the table is also written.
        layers: Return Scout's poolings of three layers instead of the backbone's pooled feature.
        channels: The channels to render from a directory's multi-channel TIFFs, by name or by number from 1.
    """
    options = parse_run_options(backbone=backbone, image_size=image_size, device=device, precision=precision)
    output_path = Path(out) if out else None
    if output_path:
        if output_path.suffix.lower() != ".parquet":
            raise GbdError(f"--out must be a file whose name ends in .parquet, not {output_path}.")
        require_replaceable(output_path, _FEATURES)
    open_source = _open_directory if Path(source).is_dir() else _open_dataset
    paths, reader, adapter = open_source(str(source), channels, options)
    values = adapter.extract_features(reader, pooled=not layers).numpy()
    if non_finite_paths := [paths[row] for row in np.flatnonzero(~np.isfinite(values).all(1))]:
        raise GbdError(f"The features of {format_items(non_finite_paths)} are not finite. Check the --backbone.")
    extractor = adapter.extractor
    origin = f"{extractor.backbone.digest} {PROBE.key if layers else PooledProbe.key}"
    if not extractor.uses_centre_crop:
        origin += f", whole at {extractor.config.image_size} px, {extractor.config.block_count or 'all'} blocks"
    features = FeatureMatrix(values, "path", paths, origin=origin)
    if output_path:
        write_output(output_path, encode_parquet(features), _FEATURES)
    return convert_to_frame(features)


def _open_directory(directory: str, channels: Channels | None, options: RunOptions) -> _Source:
    rendering_config = RenderingConfig(channels=parse_channels(channels))
    hardware = choose_hardware(options.device, options.precision)
    backbone = load_backbone(options.backbone, hardware.device, options.image_size)
    adapter = ExtractorAdapter.from_options(options, backbone, hardware)
    collection = read_collection(Path(directory), rendering_config=rendering_config, read_metadata=adapter.check_images)
    paths = collection.images["path"].sort_values()
    return paths.tolist(), collection.create_reader(paths.index.to_numpy()), adapter


def _open_dataset(name: str, channels: Channels | None, options: RunOptions) -> _Source:
    if name not in (*list_prepared_datasets(), *list_benchmark_names()):
        raise GbdError(f"{name} is neither a directory nor a prepared dataset. `gbd-bench list` shows the datasets.")
    if channels:
        raise GbdError("A dataset's channels are fixed when it is prepared. Drop --channels.")
    manifest = load_manifest(name)
    ids = manifest.images["id"].tolist()
    manifest.verify(ids)
    extractor = FeatureExtractor.from_backbone_name(
        options.backbone, options.device, options.precision, options.image_size
    )
    return manifest.images["path"].tolist(), manifest.create_reader(ids), ExtractorAdapter(extractor)
