"""Synthetic features, and search indexes of them."""

import numpy as np
import torch

from gbd_bench.clustering.linear import Projection
from gbd_bench.discovery.search.build import build_index


def build_feature_index(features, labels):
    points = Projection.fit(features, 384)(features)
    return build_index(points, labels, labels < 0, np.ones(len(labels), bool))


def build_unlabelled_index(features):
    return build_feature_index(features, np.full(len(features), -1))


def make_features(sizes, seed=0, width=48, separation=0.9):
    """Return features [n, width] and classes [n] of overlapping classes that share three strong nuisance axes."""
    rng = np.random.default_rng(seed)
    classes = np.repeat(np.arange(len(sizes)), sizes)
    nuisance = rng.normal(size=(len(classes), 3)) @ rng.normal(size=(3, width))
    noise = rng.normal(size=(len(classes), width))
    features = separation * rng.normal(size=(len(sizes), width))[classes] + nuisance + noise
    return torch.tensor(features, dtype=torch.float32), classes


def label_every_fifth(classes, known_class_count):
    return np.where((np.arange(len(classes)) % 5 == 0) & (classes < known_class_count), classes, -1)
