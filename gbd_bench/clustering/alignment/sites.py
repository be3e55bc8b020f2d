"""Distinguish another site's images from a novel class, and align them with the reference site.

A different stain or scanner displaces features as much as a novel class does, but only a site contains the known
classes again. Detection reads no pixels and assumes no particular kind of shift.
"""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from gbd_bench.clustering import linear
from gbd_bench.clustering.alignment.bimodality import find_bimodal_partitions
from gbd_bench.clustering.alignment.mutual_neighbours import find_mutual_nearest_neighbours
from gbd_bench.clustering.linear import EPSILON, Projection, RidgeRegression, SiteAlignment
from gbd_bench.core.task import UNLABELLED

MIN_SITE_IMAGES = 20
_SAMPLE_IMAGES, _SAMPLE_IMAGES_PER_GROUP = 3000, 200
_STRONG_SEPARABILITY, _WEAK_SEPARABILITY = 0.94, 0.83  # Thresholds for a partition to be an inferred site.
_STRONG_MAX_LABEL_RATIO, _WEAK_MAX_LABEL_RATIO = 0.5, 0.15  # Its labelled fraction, relative to the other images'.
_MIN_EXPECTED_LABELS = 15  # Fewer could be absent by chance.
_MIN_SITE_R_SQUARED = 0.5  # A stated site that is less predictable needs no alignment.
_MIN_STATED_PURITY = 0.94
# Thresholds of covariance similarity, between the values of novel classes and of sites.
_MIN_SIMILARITY, _MIN_UNSUPERVISED_SIMILARITY = 0.42, 0.62  # With known classes, and without.
_WEAK_MIN_SIMILARITY = 0.72  # Across a weak partition, a mixture of novel classes approaches this.
_MAX_NOVELTY_EXCESS = 0.2
_MIN_SEPARABILITY_EXCESS = 0.04
_PRIOR_SAMPLE_COUNT = 300
_REGULARISATION = 0.1


@dataclass(frozen=True)
class DetectedSites:
    """Each image's site [n], and (reference rows, site rows) of mutual nearest neighbours for each site after 0.

    Site 0, the reference, has the most labels and is not transformed.
    """

    alignment: SiteAlignment
    sites: Tensor
    pairs: list[tuple[Tensor, Tensor]]

    def drop_novel_pairs(self, novel_probability: Tensor) -> DetectedSites:
        """Drop the pairs whose second image has a much higher `novel_probability` [n] than its reference image.

        A class that only one site has may lie near a known class, and matching the two would merge them.
        """
        pairs = []
        for reference_rows, site_rows in self.pairs:
            excess = novel_probability[site_rows] - novel_probability[reference_rows]
            retained = excess <= excess.median().clamp_min(_MAX_NOVELTY_EXCESS)
            pairs.append((reference_rows[retained], site_rows[retained]))
        return replace(self, pairs=pairs)

    def align_projection(self, projection: Projection, features: Tensor) -> Projection:
        """Return `projection` with the alignment, and with transport maps fitted to the paired `features` [n, F]."""
        projection = replace(projection, alignment=self.alignment, transport=None)

        def project_rows(rows: Tensor) -> Tensor:
            return projection(features[rows.unique()], self.sites[rows.unique()])

        maps = [_fit_transport_map(project_rows(reference), project_rows(query)) for reference, query in self.pairs]
        return replace(projection, transport=torch.stack([torch.eye(*maps[0].shape), *maps]))


def detect_sites(
    features: Tensor, projection: Projection, points: Tensor, labels: Tensor, stated: Tensor
) -> DetectedSites | None:
    """Return the sites among `features` [n, F] with principal components `points` [n, d], or None if there is one.

    `stated` [n] numbers the sites that the user supplied, with -1 where the site is unknown.
    """
    if len(points) < 2 * MIN_SITE_IMAGES:
        return None
    if (stated[labels == UNLABELLED] < 0).float().mean() > 0.5:
        stated = torch.full_like(stated, -1)  # It would only separate the labelled images from the others.
    # Sites that are each too small to align may still share a scanner, which only the features can show.
    stated = stated.where((stated + 1).bincount()[stated + 1] >= MIN_SITE_IMAGES, -1)
    rows = _draw_stratified_sample(labels, stated)
    sample, sample_labels = points[rows], labels[rows]
    ridge = RidgeRegression(sample, _REGULARISATION)
    partitions = torch.stack([stated[rows], *_infer_site_partitions(sample, sample_labels, ridge)], 1)
    _, groups, sizes = partitions.unique(dim=0, return_inverse=True, return_counts=True)
    masks = [groups == group for group in (sizes >= MIN_SITE_IMAGES).nonzero()[:, 0]]
    if len(masks) < 2:
        return None
    reference, *candidates = sorted(masks, key=lambda mask: _get_precedence(mask, sample_labels), reverse=True)
    masks = [mask for mask in candidates if _compute_r_squared(ridge, reference, mask) > _MIN_SITE_R_SQUARED]
    masks = [mask for mask in masks if _has_same_classes(sample, sample_labels, reference, mask, _MIN_SIMILARITY)]
    if not masks:
        return None

    one_hot_sites = torch.stack([~torch.stack(masks).any(0), *masks], 1).float()
    pairs = [find_mutual_nearest_neighbours(points, rows[reference], rows[mask]) for mask in masks]
    gains, shifts = zip(*(_match_moments(features, *pair) for pair in pairs), strict=True)
    gain, shift = F.pad(torch.stack(gains), (0, 0, 1, 0), value=1), F.pad(torch.stack(shifts), (0, 0, 1, 0))
    alignment = SiteAlignment(*_fit_site_classifier(projection, sample, one_hot_sites), gain, shift)
    sites = alignment.predict_sites(features)
    for code in stated[stated >= 0].unique():  # A stated site overrides the classifier, unless it spans several sites.
        purity, site = one_hot_sites[stated[rows] == code].mean(0).max(0)
        if purity > _MIN_STATED_PURITY:
            sites[stated == code] = site
    return DetectedSites(alignment, sites, pairs)


def compute_covariance_similarity(reference: Tensor, labels: Tensor, query: Tensor) -> float:
    """Return a value near 1 if `query` [m, d] contains the classes that `labels` [n] mark in `reference` [n, d].

    A ridge classifier of `reference` scores both sets. Its scores barely vary within one class, and among other classes
    they covary with other components. So the sets' cross-covariances of components and scores are compared by cosine.
    """
    labelled = labels != UNLABELLED
    targets = F.one_hot(labels[labelled].unique(return_inverse=True)[1]).float()
    ridge = RidgeRegression(reference[labelled], _REGULARISATION)
    slopes, _ = ridge.compute_coefficients(targets / targets.sum(0).sqrt())

    def compute_cross_covariance(points: Tensor) -> Tensor:
        centred = points - points.mean(0)
        return centred.T @ (centred @ slopes) / (centred.square().sum() + EPSILON)

    expected, actual = compute_cross_covariance(reference), compute_cross_covariance(query)
    std_ratio = ((actual * slopes).sum() / ((expected * slopes).sum() + EPSILON)).clamp(0, 1).sqrt()
    return float(std_ratio * F.cosine_similarity(expected, actual, dim=0).mean())


def _has_same_classes(
    points: Tensor, labels: Tensor, reference: Tensor, query: Tensor, threshold: float, min_classes: int = 2
) -> bool:
    """Return whether the rows in mask `query` [n] contain the classes of those in mask `reference` [n]."""
    classes = labels[reference & (labels != UNLABELLED)].unique()
    query_labels = labels[query & (labels != UNLABELLED)]
    if len(query_labels) and len(classes) and not torch.isin(query_labels, classes).any():
        return False
    compute_similarity = partial(compute_covariance_similarity, points[reference], query=points[query])
    if len(classes) > 1 and compute_similarity(labels[reference]) <= threshold:
        return False
    if len(classes) >= min_classes:
        return True
    # With too few known classes, the octants of the reference's first three principal components are pseudo-labels.
    centred = points[reference] - points[reference].mean(0)
    components = centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors.flip(1)
    octants = ((components[:, :3] > 0) * 2 ** torch.arange(3)[: components.shape[1]]).sum(1)
    return compute_similarity(octants) > max(threshold, _MIN_UNSUPERVISED_SIMILARITY) and _is_multimodal(components)


def _is_multimodal(components: Tensor) -> bool:
    """Test against a Gaussian of equal variances. Without this test, any two classes would pass as two sites."""
    gaussian = components.std(0) * torch.randn(components.shape, generator=torch.Generator().manual_seed(0))
    observed, null = (
        find_bimodal_partitions(points, RidgeRegression(points, _REGULARISATION), len(points) // 10)[1].max()
        for points in (components, gaussian)
    )
    return bool(observed > null + _MIN_SEPARABILITY_EXCESS)


def _get_precedence(mask: Tensor, labels: Tensor) -> tuple[int, int]:
    """Return the sort key that selects the reference site: label count, then image count."""
    return int((labels[mask] != UNLABELLED).sum()), int(mask.sum())


def _draw_stratified_sample(*columns: Tensor) -> Tensor:
    """Return random rows that include enough of each distinct value of each column [n]."""
    order = torch.randperm(len(columns[0]), generator=torch.Generator().manual_seed(0))
    strata = [order[column[order] == code][:_SAMPLE_IMAGES_PER_GROUP] for column in columns for code in column.unique()]
    return torch.cat([order[:_SAMPLE_IMAGES], *strata]).unique()


def _infer_site_partitions(points: Tensor, labels: Tensor, ridge: RidgeRegression) -> list[Tensor]:
    """Return indicators [n] of the sites that `points` show and that have few labels.

    If both parts are labelled proportionally, the labels already teach the invariance, and alignment lowers accuracy.
    """
    masks, separability = find_bimodal_partitions(points, ridge, MIN_SITE_IMAGES)
    labelled = (labels != UNLABELLED).float()
    partitions: list[Tensor] = []
    tested: list[Tensor] = []
    for index in separability.argsort(descending=True)[: int((separability > _WEAK_SEPARABILITY).sum())]:
        query = min(masks[index], ~masks[index], key=lambda mask: _get_precedence(mask, labels))
        if any((query != previous).sum() < MIN_SITE_IMAGES for previous in tested):
            continue
        tested.append(query)
        label_count, expected_count = labelled[query].sum(), labelled[~query].mean() * query.sum()
        if separability[index] > _STRONG_SEPARABILITY:
            # Two classes differ in one direction only, and two novel classes may differ in it too, so require three.
            lacks_labels = label_count <= _STRONG_MAX_LABEL_RATIO * expected_count
            if lacks_labels and _has_same_classes(points, labels, ~query, query, _MIN_SIMILARITY, min_classes=3):
                partitions.append(query.long())
        elif not partitions and expected_count >= _MIN_EXPECTED_LABELS:
            # A weak partition needs stronger evidence. It recurs in many variants, so only the best is accepted.
            lacks_labels = label_count <= _WEAK_MAX_LABEL_RATIO * expected_count
            if lacks_labels and _has_same_classes(points, labels, ~query, query, _WEAK_MIN_SIMILARITY):
                partitions.append(query.long())
    return partitions


def _compute_r_squared(ridge: RidgeRegression, reference: Tensor, query: Tensor) -> float:
    """Return the squared correlation, within two masks [n], of an image's group with its leave-one-out prediction."""
    signs = (query.float() - reference.float())[:, None]
    correlations = torch.cat([signs, ridge.predict_leave_one_out(signs)], 1)[reference | query].T.corrcoef()
    return float(correlations[0, 1].clamp_min(0) ** 2)


def _match_moments(features: Tensor, reference_rows: Tensor, query_rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the gain and shift [F] that give the features of `query_rows` the variance and mean of the reference."""

    def compute_moments(rows: Tensor) -> tuple[Tensor, Tensor]:
        rows, counts = rows.unique(return_counts=True)
        weights, values = counts / counts.sum(), features[rows]
        mean = weights @ values
        return mean, weights @ values.sub_(mean).square_()

    reference_mean, reference_variance = compute_moments(reference_rows)
    query_mean, query_variance = compute_moments(query_rows)
    floor = 0.05 * (reference_variance + query_variance) + EPSILON**2
    gain = ((reference_variance + floor) / (query_variance + floor)).sqrt()
    return gain, reference_mean - gain * query_mean


def _fit_transport_map(reference: Tensor, query: Tensor) -> Tensor:
    """Return the optimal transport (Monge) map [d + 1, d] between Gaussians fitted to `query` and `reference`."""

    def compute_power(matrix: Tensor, exponent: float) -> Tensor:
        values, vectors = torch.linalg.eigh(matrix)
        return vectors * values.clamp_min(EPSILON**4) ** exponent @ vectors.T

    target = linear.compute_pooled_covariance(reference, torch.ones(len(reference), 1), 0)
    source = linear.compute_pooled_covariance(query, torch.ones(len(query), 1), 0)
    # An isotropic prior keeps the map from fitting the noise of a small site.
    shrinkage = 1 + _PRIOR_SAMPLE_COUNT / min(len(reference), len(query))
    prior = shrinkage * target.diagonal().mean() * torch.eye(len(target))
    root, inverse_root = compute_power(source + prior, 0.5), compute_power(source + prior, -0.5)
    matrix = (inverse_root @ compute_power(root @ (target + prior) @ root, 0.5) @ inverse_root).float()
    return torch.cat([matrix, (reference.mean(0) - query.mean(0) @ matrix)[None]])


def _fit_site_classifier(projection: Projection, points: Tensor, one_hot_sites: Tensor) -> tuple[Tensor, Tensor]:
    """Return the weights [S, F] and biases [S] of a linear discriminant analysis of the sites, on raw features."""
    means = linear.compute_cluster_means(points, one_hot_sites)
    covariance = linear.compute_pooled_covariance(points, one_hot_sites, _REGULARISATION)
    slopes = torch.linalg.solve(covariance, means.T.double()).T.float()
    weights = slopes @ projection.axes / projection.scale
    return weights, -(slopes * means).sum(1) / 2 - weights @ projection.mean
