"""Build the search index: a rarity score for each image, and a whitened space for similarity.

An image is rare if it is an outlier to every labelled class and to every large, mostly unlabelled k-means cluster.
The cohorts are not used, so the ranking does not depend on their number.
"""

import torch
from torch import Tensor

from gbd_bench.clustering.kmeans import fit_kmeans
from gbd_bench.clustering.linear import CHUNK_ROWS, encode_one_hot
from gbd_bench.clustering.outliers import OutlierDetector, compute_whitening_matrix, select_references
from gbd_bench.core.arrays import BoolArray, IntArray
from gbd_bench.core.task import UNLABELLED
from gbd_bench.discovery.search.index import RARITY_SCALE, SearchIndex, encode_components

_MAX_CODE_DIMENSIONS = 256
_PRIOR_SAMPLE_COUNT = 500  # The weight of an isotropic prior: a small collection estimates its covariance poorly.
_MAX_SAMPLE_ROWS = 3000
_CLUSTER_COUNTS = (6, 12)  # Rarity is the mean over one k-means clustering for each of these counts.
_KMEANS_DIMENSIONS = 64
_MIN_LARGE_FRACTION, _MIN_LARGE_SIZE = 0.04, 15  # A cluster below either may itself be a rare class.
_MAX_RELATIVE_LABEL_RATE = 1 / 3  # Of a mostly unlabelled cluster, relative to the rate over all rows.
_DENSITY_NEIGHBOUR_COUNT, _DENSE_FRACTION = 20, 0.9


def build_index(components: Tensor, labels: IntArray, unchecked_mask: BoolArray, fit_mask: BoolArray) -> SearchIndex:
    """Index all images from their principal `components` [n, d] and `labels` [n]. Fit only the rows of `fit_mask`."""
    fit_rows = torch.tensor(fit_mask)
    points, classes = components[fit_rows], torch.tensor(labels[fit_mask])
    checked_mask = torch.tensor(~unchecked_mask[fit_mask])
    known_class_count = int(classes.max()) + 1
    sample = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))[:_MAX_SAMPLE_ROWS]
    dense_rows = sample[_select_dense_rows(points[sample])]
    rarity = torch.zeros(len(components))
    for count in _CLUSTER_COUNTS:
        groups = classes.clone()
        groups[dense_rows] = _label_large_clusters(points[dense_rows], classes[dense_rows], count, known_class_count)
        detector, scores = OutlierDetector.fit(points, select_references(groups, checked_mask), known_class_count > 0)
        rarity[fit_rows] += scores / len(_CLUSTER_COUNTS)
    if not known_class_count:  # Clusters are a poor substitute for labels, so isolation gets an equal weight.
        isolation = _standardise(_compute_nearest_distances(points, sample))
        rarity[fit_rows] = _standardise(_standardise(rarity[fit_rows]) + isolation)

    one_hot_groups = encode_one_hot(detector.classify(points[sample]), len(detector.means))
    shrinkage = 1 + _PRIOR_SAMPLE_COUNT / len(sample)
    whitening = compute_whitening_matrix(points[sample, :_MAX_CODE_DIMENSIONS], one_hot_groups, shrinkage).numpy()
    quantised_rarity = (rarity * RARITY_SCALE).round().to(torch.int32).numpy()
    return SearchIndex(encode_components(components.numpy(), whitening), quantised_rarity, unchecked_mask, whitening)


def _compute_nearest_distances(points: Tensor, sample: Tensor) -> Tensor:
    """Return the distance [n] from each point to the nearest other point among the rows `sample`."""
    references = points[sample]
    chunk_distances = (torch.cdist(chunk, references) for chunk in points.split(CHUNK_ROWS))
    nearest_two = torch.cat([distances.topk(2, largest=False).values for distances in chunk_distances])
    nearest_two[sample, 0] = nearest_two[sample, 1]
    return nearest_two[:, 0]


def _standardise(values: Tensor) -> Tensor:
    return (values - values.mean()) / (values.std() + 1e-3)


def _select_dense_rows(points: Tensor) -> Tensor:
    """Return the rows with the smallest mean distance to their neighbours. Clusters of these have few rare images."""
    distances = torch.cdist(points, points).topk(min(_DENSITY_NEIGHBOUR_COUNT + 1, len(points)), largest=False).values
    return distances.mean(1).argsort(stable=True)[: round(_DENSE_FRACTION * len(points))]


def _label_large_clusters(points: Tensor, labels: Tensor, cluster_count: int, known_class_count: int) -> Tensor:
    """Return `labels` [n] with an additional class for each large, mostly unlabelled k-means cluster."""
    no_labels, generator = torch.full_like(labels, UNLABELLED), torch.Generator().manual_seed(0)
    cluster_count = min(cluster_count, len(points) // (2 * _MIN_LARGE_SIZE) + 1)
    clusters = fit_kmeans(points[:, :_KMEANS_DIMENSIONS], no_labels, cluster_count, generator, restarts=1).clusters
    is_labelled, sizes = (labels != UNLABELLED).float(), clusters.bincount()
    is_large = sizes >= max(_MIN_LARGE_FRACTION * len(points), _MIN_LARGE_SIZE)
    if not known_class_count:
        is_large |= sizes == sizes.max()
    has_few_labels = clusters.bincount(is_labelled) <= _MAX_RELATIVE_LABEL_RATE * is_labelled.mean() * sizes
    return torch.where((is_large & has_few_labels)[clusters] & (is_labelled == 0), known_class_count + clusters, labels)
