"""Assign new images to the clusters of a finished benchmark run."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from gbd_bench.core.errors import GbdError
from gbd_bench.core.task import UNLABELLED
from gbd_bench.datasets.directory import list_prepared_datasets
from gbd_bench.datasets.manifest import load_header
from gbd_bench.datasets.precomputed_features import load_feature_table, load_features
from gbd_bench.discovery.collection import Collection
from gbd_bench.images.rendering import RenderingConfig
from gbd_bench.models.loading.names import get_backbone_name
from gbd_bench.runs.directory import EMBEDDINGS_FILE
from gbd_bench.runs.evaluate import find_run_split
from gbd_bench.runs.restore import RestoredRun, read_embeddings
from gbd_bench.runs.result import PREDICTIONS_FILE, read_result
from gbd_bench.scoring.predictions import read_predictions
from gbd_bench.splits.masking import mask_labels
from gbd_bench.training.inference import Centres, assign_images, round_column


def assign_with_benchmark_run(
    directory: Path,
    read_images: Callable[..., Collection],
    backbone: str | Path | nn.Module | None,
    feature_source: object,
    trust: bool,
) -> pd.DataFrame:
    """Return a row for each image: path, cohort, known, cluster, and the columns that the method adds.

    Clusters are named by the labels that the run saw, never by the hidden ones.
    """
    result = read_result(directory)
    if not (result.weights or result.features):
        raise GbdError(f"The run in {directory} read no image, so it cannot assign new ones.")
    if result.features and feature_source is None:
        raise GbdError("The run read precomputed features. Give those of the new images with --features.")
    if not result.features and feature_source is not None:
        raise GbdError("The run read images. Drop --features.")
    split = find_run_split(directory, result)
    features = None if feature_source is None else load_feature_table(feature_source)
    run = RestoredRun(directory, result, split, None if backbone is None else get_backbone_name(backbone), trust)
    if features:
        run_features = load_features(str(run.options.features))
        features.require_compatible(run_features.features.origin, run_features.width)
    class_names, labels = mask_labels(split)
    known_clusters = result.known_clusters or list(range(len(class_names)))

    is_prepared = split.dataset in list_prepared_datasets()
    collection = read_images(rendering_config=load_header(split.dataset).display if is_prepared else RenderingConfig())
    task = collection.build_task(np.arange(len(collection)))
    if features:
        task = replace(task, features=features.select_by_path(collection.images))
    get_centres = cache(partial(_fit_centres, directory, run, labels, known_clusters))
    with run.open_session("assign"):
        prediction = assign_images(run.method, run.build_context(task), get_centres)

    clusters = prediction.clusters.tolist()
    known = {cluster: name for cluster, name in zip(known_clusters, class_names, strict=True) if cluster is not None}
    names = {cluster: f"novel-{cluster + 1 - sum(other < cluster for other in known)}" for cluster in set(clusters)}
    names |= known
    table = pd.DataFrame({"path": collection.images["path"], "cohort": [names[cluster] for cluster in clusters]})
    table = table.assign(known=[cluster in known for cluster in clusters], cluster=clusters)
    for name, values in prediction.columns.items():
        table[name] = round_column(name, values) if values.is_floating_point() else values.numpy()
    return table


def _fit_centres(directory: Path, run: RestoredRun, labels: list[int], known_clusters: Sequence[int | None]) -> Centres:
    """Return the centres of the run's labelled and unlabelled images. `labels` follow `run.split.ids`."""
    predictions = read_predictions(directory / PREDICTIONS_FILE)
    cluster_by_id = dict(zip(predictions.images, map(int, predictions.clusters), strict=True))
    label_by_id = {
        image_id: label
        for image_id, label in zip(run.split.ids, labels, strict=True)
        if label != UNLABELLED or image_id in cluster_by_id
    }
    ids, has_embeddings = list(label_by_id), (directory / EMBEDDINGS_FILE).exists()
    embedding = read_embeddings(directory, run.split, ids) if has_embeddings else run.embed(run.load_task(ids))
    clusters = torch.tensor([cluster_by_id.get(image_id, 0) for image_id in ids])  # Ignored for the labelled images.
    return Centres.fit(embedding, torch.tensor([*label_by_id.values()]), clusters, known_clusters, run.method.angular)
