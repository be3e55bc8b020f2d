"""Fit Scout to features and partial labels."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from gbd_bench.clustering import linear
from gbd_bench.clustering.alignment.mutual_neighbours import find_site_specific_points
from gbd_bench.clustering.alignment.sites import detect_sites
from gbd_bench.clustering.linear import CHUNK_ROWS, EPSILON, Projection, encode_one_hot
from gbd_bench.core.errors import GbdError
from gbd_bench.core.task import UNLABELLED
from gbd_bench.methods.scout.cluster_count import estimate_novel_count
from gbd_bench.methods.scout.mixture import Mixture
from gbd_bench.methods.scout.model import ScoutModel, compute_centre_distances, validate_features
from gbd_bench.methods.scout.priors import ClassPriors, estimate_class_priors
from gbd_bench.methods.scout.settings import ScoutSettings
from gbd_bench.methods.scout.solver import MultiStartSolver

_MIN_LABELS_PER_CLASS = 3  # With fewer, the leave-one-out scores are too noisy to estimate class priors.
_MIN_SITE_LABEL_RATIO = 0.2  # A site's labelled fraction, relative to that of the best labelled site.
_MAX_LABELLED_FRACTION = 0.8
_MAX_STORED_IMAGES = 500
_PRIOR_TEMPERATURE = 2.5
_RADIUS_FACTOR = 1.6  # In multiples of a cluster's root-mean-square radius.


@dataclass(frozen=True)
class FitResult:
    """The model, and its outputs for the images that it was fitted to.

    Attributes:
        clusters: [n] the known classes first, then novel clusters by decreasing size. Labelled images keep their label.
        confidence: [n] the leave-one-out probability of that cluster, which ignores the image's label.
        novelty: [n] in [0, 1], higher for images less like the known classes.
        embedding: [n, e] points whose Euclidean distances measure dissimilarity.
        site: [n] 0 for the reference site, or the number of a site that was aligned with it.
        novel_range: The minimum and maximum plausible number of novel clusters, if that number was estimated.
        candidates: [n] the groups, numbered from 0, that the maximum would add, and -1 for the other images.
    """

    model: ScoutModel
    clusters: Tensor
    confidence: Tensor
    novelty: Tensor
    embedding: Tensor
    site: Tensor
    novel_range: tuple[int, int] | None
    candidates: Tensor


@torch.no_grad()
def fit(
    features: Tensor,
    labels: Tensor,
    clusters: int | None = None,
    seed: int = 0,
    settings: ScoutSettings | None = None,
    sites: Tensor | None = None,
) -> FitResult:
    """Cluster the `features` [n, F] of `PROBE` into the known classes and novel ones.

    Args:
        labels: [n] known classes numbered from 0, and -1 for unlabelled images. All may be -1.
        clusters: The number of known plus novel clusters, or None to estimate it. Empty novel clusters are dropped.
        sites: [n] each image's site, numbered from 0, or -1. Well-separated sites are detected without it.
    """
    settings = settings or ScoutSettings()
    features, labels = validate_features(features), labels.long().cpu()
    _validate_labels(features, labels, clusters)
    known_count, unlabelled = int(labels.max()) + 1, labels == UNLABELLED
    projection, points, sites = _fit_projection(features, labels, sites, settings)

    priors = _estimate_priors(points, labels, sites) if settings.census and _can_estimate_priors(labels) else None
    mixture = Mixture(points, labels, known_count, priors, leave_out=settings.leave_out)
    generator = torch.Generator().manual_seed(seed)
    solver = MultiStartSolver(points, mixture, settings, generator)
    # Restoring the generator's state makes an estimated count give the same clusters as passing that count.
    state = generator.get_state()
    estimate = estimate_novel_count(solver) if clusters is None else None
    novel_count = estimate.best_count if estimate else min((clusters or 0) - known_count, int(unlabelled.sum()))
    generator.set_state(state)
    solution = solver.solve(novel_count)

    slopes, intercepts = mixture.ridge.compute_coefficients(solution.responsibilities)
    weights, bias = slopes @ solution.weights, intercepts @ solution.weights + solution.bias
    assigned = (points @ weights + bias).argmax(1).where(unlabelled, labels)
    order = _order_clusters(assigned, known_count)
    one_hot, logits = encode_one_hot(assigned, len(bias))[:, order], solution.probabilities[:, order].log()
    temperature = _fit_temperature(logits[~unlabelled], one_hot[~unlabelled])
    weights, bias = weights[:, order] / temperature, bias[order] / temperature
    probabilities = (logits / temperature).softmax(1)
    assigned = one_hot.argmax(1)

    whitening = linear.compute_embedding_matrix(points, one_hot)
    embedding = points @ whitening
    one_hot_known = one_hot[:, :known_count] if known_count else one_hot
    means = linear.compute_cluster_means(embedding, one_hot_known)
    scale = torch.cdist(embedding[one_hot_known.sum(1) > 0], means).amin(1).median()
    centres, radii = _fit_cluster_spheres(features, projection, one_hot)
    model = ScoutModel(projection, weights, bias, whitening, means, scale, torch.tensor(known_count), centres, radii)
    rows = torch.randperm(len(sites), generator=torch.Generator().manual_seed(0))
    rows = rows[sites[rows] == 0][:_MAX_STORED_IMAGES]
    model = replace(model, sample_features=features[rows].bfloat16(), sample_clusters=assigned[rows])

    confidence, novelty = (probabilities * one_hot).sum(1), model.compute_novelty(embedding, probabilities)
    candidates = estimate.find_candidates(assigned, known_count) if estimate else torch.full_like(assigned, -1)
    novel_range = (estimate.min_count, estimate.max_count) if estimate else None
    return FitResult(model, assigned, confidence, novelty, embedding, sites, novel_range, candidates)


def _validate_labels(features: Tensor, labels: Tensor, clusters: int | None) -> None:
    if not len(features) or labels.shape != features.shape[:1]:
        raise GbdError(f"Scout needs features and a label or -1 for each image: got {len(features)} and {len(labels)}.")
    classes = labels[labels != UNLABELLED].unique()
    if not torch.equal(classes, torch.arange(len(classes))):
        raise GbdError("`labels` must number the known classes 0, 1, 2, ... without gaps, and be -1 elsewhere.")
    if clusters is not None and clusters < (minimum := max(1, len(classes))):
        raise GbdError(f"clusters={clusters} is too few for {len(classes)} known classes. Pass {minimum} or more.")


def _fit_projection(
    features: Tensor, labels: Tensor, stated_sites: Tensor | None, settings: ScoutSettings
) -> tuple[Projection, Tensor, Tensor]:
    """Return the site-aligned projection, the principal components [n, d] and each image's site [n]."""
    stated_sites = torch.full_like(labels, -1) if stated_sites is None else stated_sites.long().cpu()
    if stated_sites.shape != labels.shape:
        raise GbdError(f"`sites` needs a site or -1 for each of the {len(labels)} images, not {len(stated_sites)}.")
    projection = Projection.fit(features, settings.dimensions)
    points = projection(features)
    detected = detect_sites(features, projection, points, labels, stated_sites) if settings.sites else None
    if detected is None:
        return projection, points, torch.zeros_like(labels)
    projection = Projection.fit(features, settings.dimensions, detected.alignment)
    if _can_estimate_priors(labels):
        priors = estimate_class_priors(projection(features, detected.sites), labels, int(labels.max()) + 1)
        detected = detected.drop_novel_pairs(priors.probabilities[:, -1])
    projection = detected.align_projection(projection, features)
    return projection, projection(features, detected.sites), detected.sites


def _can_estimate_priors(labels: Tensor) -> bool:
    return 0 < _MIN_LABELS_PER_CLASS * (int(labels.max()) + 1) <= int((labels != UNLABELLED).sum()) < len(labels)


def _estimate_priors(points: Tensor, labels: Tensor, sites: Tensor) -> ClassPriors:
    """Estimate the class priors without the sites that have almost no labels, whose residual shift would look novel.

    Their site-specific images are included, or a class that only such a site has would not be counted.
    """
    known_count, labelled = int(labels.max()) + 1, labels != UNLABELLED
    label_rates = sites.bincount(labelled.float()) / sites.bincount().clamp_min(1)
    eligible = (label_rates > _MIN_SITE_LABEL_RATIO * label_rates.max())[sites] | labelled
    if eligible.all() or labelled[eligible].float().mean() > _MAX_LABELLED_FRACTION:
        return estimate_class_priors(points, labels, known_count)
    embedding = points @ linear.compute_embedding_matrix(points, encode_one_hot(labels, known_count))
    return estimate_class_priors(points, labels, known_count, eligible | find_site_specific_points(embedding, eligible))


def _order_clusters(clusters: Tensor, known_count: int) -> Tensor:
    """Return the known classes, then the non-empty novel clusters by decreasing size."""
    sizes, order = clusters.bincount()[known_count:].sort(descending=True, stable=True)
    return torch.cat([torch.arange(known_count), known_count + order[sizes > 0]])


def _fit_temperature(logits: Tensor, one_hot_labels: Tensor) -> float:
    """Calibrate overconfident `logits` [m, K] by temperature scaling (Guo et al., 2017) on the Brier score."""

    def compute_loss(temperature: float) -> float:
        brier_score = ((logits / temperature).softmax(1) - one_hot_labels).square().sum()
        return float(brier_score) + math.log(temperature / _PRIOR_TEMPERATURE) ** 2

    return min((1.2**step for step in range(15)), key=compute_loss)


def _fit_cluster_spheres(features: Tensor, projection: Projection, one_hot: Tensor) -> tuple[Tensor, Tensor]:
    """Return each cluster's centre [K, F] and radius [K] in standardised features, for `one_hot` clusters [n, K]."""
    chunks = zip(features.split(CHUNK_ROWS), one_hot.split(CHUNK_ROWS), strict=True)
    sizes = one_hot.sum(0)
    sums = torch.stack([weights.T @ projection.standardise(chunk) for chunk, weights in chunks]).sum(0)
    centres = sums / sizes[:, None]
    scatter = (compute_centre_distances(features, projection, centres).square() * one_hot).sum(0)
    # Shrink a small cluster's variance towards the pooled variance, and add the sampling error of its centre.
    pooled_variance = scatter.sum() / (sizes - 1).sum().clamp_min(1)
    variance = (scatter + 3 * pooled_variance) / (sizes + 2) * (1 + 1 / sizes)
    return centres, _RADIUS_FACTOR * (variance + EPSILON).sqrt()
