"""Define `assign`, which assigns new images to the cohorts of a discovery run or the clusters of a benchmark run."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger
from gbd_bench.core.ownership import OutputKind, require_replaceable, write_output
from gbd_bench.core.paths import get_data_directory
from gbd_bench.datasets.precomputed_features import load_feature_table
from gbd_bench.discovery.collection import Collection, read_collection
from gbd_bench.discovery.run import DiscoveryRun
from gbd_bench.images.skipped import SKIPPED_FILE, write_skipped_table
from gbd_bench.io.tables.writer import format_csv
from gbd_bench.methods.scout.model import Assignment, ScoutModel
from gbd_bench.runs.result import RESULT_FILE

_ASSIGNMENTS = OutputKind.from_table_header("a table of assignments", "path,cohort,known,confidence,novelty,fits_none")


def assign(
    model: str | Path,
    folder: str | Path,
    out: str | Path | None = None,
    *,
    backbone: str | Path | nn.Module | None = None,
    features: object = None,
    device: str = "auto",
    trust: bool = False,
    sites: bool = True,
) -> pd.DataFrame:
    """Return a row for each readable image in `folder`: path, cohort, known, confidence, novelty and fits_none.

    An image that `fits_none` is still listed under its most similar cohort.

    Args:
        model: The output directory of `discover`, or that of a finished benchmark run, which gives other columns.
        out: Also write the rows to this CSV file, or to `assignments.csv` in this directory.
        backbone: The model's backbone, if it was a module or its file has moved.
        features: The features of the new images, if the model was fitted to precomputed features.
        trust: Whether to execute the plug-ins that a benchmark run names.
        sites: Whether to align 20 or more images that appear to be from a new site with the discovery run's images.
    """
    run, output_path = DiscoveryRun(Path(model)), _resolve_output_path(Path(out)) if out else None
    read_images = partial(_read_images, Path(folder), _get_skipped_path(output_path))
    if (run.directory / RESULT_FILE).exists() and not run.is_complete():
        from gbd_bench.discovery.from_run import assign_with_benchmark_run

        table = assign_with_benchmark_run(run.directory, read_images, backbone, features, trust)
    else:
        table = _assign_with_discovery_run(run, read_images, backbone, features, device, sites)
    table = table.sort_values("path", ignore_index=True)
    if output_path:
        write_output(output_path, format_csv(table), _ASSIGNMENTS)
    return table


def _assign_with_discovery_run(
    run: DiscoveryRun,
    read_images: Callable[..., Collection],
    backbone: str | Path | nn.Module | None,
    feature_source: object,
    device: str,
    align_sites: bool,
) -> pd.DataFrame:
    card, model = run.load_model()
    if feature_source is None:
        adapter = card.load_extractor(backbone, device)
        collection = read_images(rendering_config=card.display, read_metadata=adapter.check_images)
        features = adapter.extract_features(collection.create_reader())
    else:
        if backbone is not None:
            raise GbdError("--features replaces the backbone. Drop --backbone.")
        table = load_feature_table(feature_source)
        if not card.own_features:
            raise GbdError(f"{table.title} is not the kind of features that made this model. Drop --features.")
        table.require_compatible(card.weights, len(model.projection.mean))
        collection = read_images(rendering_config=card.display)
        features = torch.from_numpy(table.select_by_path(collection.images))
    assignment = _assign_across_sites(model, features) if align_sites else model.assign(features)
    clusters, confidence, novelty, is_outlier = (values.numpy() for values in assignment)
    return card.build_table(collection.images["path"], clusters, confidence, novelty).assign(fits_none=is_outlier)


def _assign_across_sites(model: ScoutModel, features: Tensor) -> Assignment:
    """Use the adapted model only for a new site's images, since it lacks the alignment of the run's other sites."""
    assignment = model.assign(features)
    adapted_model, aligned_count = model.for_new_site(features)
    if not aligned_count or adapted_model.projection.alignment is None:
        return assignment
    logger.warning(
        f"{aligned_count:,} images appear to be from a new site, stain or scanner, and were aligned with the discovery "
        "run's images. Its accuracy figures do not cover them. --no-sites disables the alignment."
    )
    new_site_mask = adapted_model.projection.alignment.predict_sites(features) > 0
    for values, aligned_values in zip(assignment, adapted_model.assign(features[new_site_mask]), strict=True):
        values[new_site_mask] = aligned_values
    return assignment


def _read_images(directory: Path, skipped_path: Path, **options: Any) -> Collection:
    """Call `read_collection` with `options`, and list the skipped files in `skipped_path`."""
    collection = read_collection(directory, **options)
    write_skipped_table(skipped_path, collection.skipped)
    if collection.skipped:
        logger.warning(f"{skipped_path} lists the files that were skipped.")
    return collection


def _get_skipped_path(output_path: Path | None) -> Path:
    if output_path is None:
        return get_data_directory() / SKIPPED_FILE
    if DiscoveryRun(output_path.parent).is_complete():  # `SKIPPED_FILE` belongs to that run.
        return output_path.with_name(f"{output_path.stem}-{SKIPPED_FILE}")
    return output_path.with_name(SKIPPED_FILE)


def _resolve_output_path(path: Path) -> Path:
    output_path = path / "assignments.csv" if path.is_dir() or not path.suffix else path
    require_replaceable(output_path, _ASSIGNMENTS)
    return output_path
