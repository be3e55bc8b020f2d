from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest
import torch

from gbd_bench.datasets.precomputed_features import load_features
from gbd_bench.discovery.clustering import ClusteringProblem, cluster_collection
from gbd_bench.discovery.collection import read_collection
from gbd_bench.discovery.options import DiscoveryOptions
from gbd_bench.discovery.validation.validate import validate_clustering
from gbd_bench.images.rendering import RenderingConfig
from gbd_bench.labels.options import TableOptions
from gbd_bench.runs.options import parse_run_options
from tests.discovery.helpers import COLOURS


@pytest.fixture(params=["scout", "kmeans"])
def problem(request, image_directory, tmp_path):
    """One-hot colour features with noise. Half of the red images are labelled, and one blue image is rejected."""
    rows = [{"path": f"red/red {number}.png", "label": "red", "status": "labelled"} for number in range(6)]
    rows.append({"path": "blue/blue 0.png", "label": "", "status": "rejected"})
    collection = read_collection(image_directory, pd.DataFrame(rows))
    paths = collection.images["path"]
    colours = [list(COLOURS).index(path.partition("/")[0]) for path in paths]
    features = (np.eye(8)[colours] + np.random.default_rng(0).normal(0, 0.02, (60, 8))).astype(np.float32)
    table = pd.DataFrame({"path": paths, "features": list(features)})
    options = DiscoveryOptions(
        run=parse_run_options(method=request.param, clusters=5, features=table),
        table=TableOptions(),
        rendering=RenderingConfig(),
        shown_columns=[],
        thumbnail_size=None,
        validate=True,
        align_sites=False,
    )
    source = load_features(options.run.features)
    return ClusteringProblem(collection, source, torch.from_numpy(features), options, options.resolve(), tmp_path)


def test_the_result_is_frozen_and_covers_rejected_images(problem):
    result = cluster_collection(problem)
    assert (result.names, result.known_class_count) == (["red", "novel-1", "novel-2", "novel-3", "novel-4"], 1)
    assert len(problem.included_rows) == 59
    assert len(result.components) == len(result.embedding) == len(result.aligned_mask) == 60
    colours = problem.collection.images["path"].str.partition("/")[0]
    assert len(set(zip(colours, result.clusters, strict=True))) == len(set(result.clusters)) == 5
    assert result.sites == result.collapse_warnings == []
    with pytest.raises(FrozenInstanceError):
        result.names = []


def test_clustering_and_validation_leave_the_problem_unchanged(problem):
    first = cluster_collection(problem)
    assert validate_clustering(problem, first).accuracy == 100
    second = cluster_collection(problem)
    assert np.array_equal(first.clusters, second.clusters) and np.array_equal(first.confidence, second.confidence)
