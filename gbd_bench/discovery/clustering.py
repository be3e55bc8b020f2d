"""Cluster a collection into cohorts, with Scout or with another method."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from gbd_bench.clustering.assignment import find_known_clusters
from gbd_bench.clustering.outliers import MIN_CROSS_FIT_IMAGES, OutlierDetector, compute_inlier_probability
from gbd_bench.core.arrays import BoolArray, IntArray
from gbd_bench.core.logging import logger
from gbd_bench.core.task import UNLABELLED
from gbd_bench.datasets.precomputed_features import FeatureTable
from gbd_bench.discovery.collection import Collection
from gbd_bench.discovery.extractor_adapter import ExtractorAdapter
from gbd_bench.discovery.history.numbering import is_unnamed
from gbd_bench.discovery.options import DiscoveryOptions
from gbd_bench.discovery.validation.report import NovelCount
from gbd_bench.discovery.validation.sites import SiteSummary, summarise_sites
from gbd_bench.features.whole_image import fit_images_to_crop
from gbd_bench.labels.status import Status
from gbd_bench.methods.scout import FitResult, ScoutModel, ScoutSettings, fit
from gbd_bench.runs.resolve import build_run_spec
from gbd_bench.training.learner import Job
from gbd_bench.training.loop import train_jobs
from gbd_bench.training.resolved_run import ResolvedRun

_TRIAL_RESTART_COUNT = 4


@dataclass(frozen=True)
class ClusteringResult:
    """The clustering of all n images of a collection. Rejected images are assigned to clusters but were not fitted.

    Attributes:
        names: The name of each cluster: the known classes, then the novel cohorts by descending size.
        components: [n, d] principal components, after site alignment.
        embedding: [n, e] whitened components, between which Euclidean distance means dissimilarity.
        aligned_mask: [n] whether the image was attributed to another site and aligned with the reference site.
        candidates: [n] the image's group among those that a higher cluster count would add, or -1.
    """

    model: ScoutModel
    names: list[str]
    known_class_count: int
    clusters: IntArray
    confidence: NDArray[np.float32]
    novelty: NDArray[np.float32]
    components: Tensor
    embedding: Tensor
    aligned_mask: BoolArray
    candidates: IntArray
    sites: list[SiteSummary]
    novel_count: NovelCount | None
    collapse_warnings: list[str]


@dataclass(frozen=True)
class ClusteringProblem:
    """A collection with its `features` [n, F], their source, and the method that clusters them."""

    collection: Collection
    feature_source: ExtractorAdapter | FeatureTable
    features: Tensor
    options: DiscoveryOptions
    resolved_run: ResolvedRun
    checkpoint_directory: Path

    @property
    def included_rows(self) -> IntArray:
        return np.flatnonzero(~self.collection.has_status(Status.REJECTED))

    @property
    def site_names(self) -> pd.Series[str]:
        return self.collection.grouping_columns.get("site", pd.Series("", self.collection.images.index))

    @property
    def uses_scout(self) -> bool:
        return self.resolved_run.method_class.fit_features is not None

    def fit_scout(
        self, rows: IntArray, labels: IntArray, cluster_count: int | None, is_trial: bool = False
    ) -> FitResult:
        settings = self.resolved_run.components["method"].settings if self.uses_scout else ScoutSettings()
        if not self.options.align_sites:
            settings = settings.model_copy(update={"sites": False})
        if is_trial:
            settings = settings.model_copy(update={"restarts": _TRIAL_RESTART_COUNT})
        features = self.features if len(rows) == len(self.features) else self.features[rows]
        site_names = self.site_names
        sites = torch.from_numpy(pd.factorize(site_names.mask(site_names == ""))[0][rows])
        fit_features: Callable[..., FitResult] = self.resolved_run.method_class.fit_features or fit
        return fit_features(features, torch.from_numpy(labels), cluster_count, self.options.run.seed, settings, sites)

    def run_method(self, rows: IntArray, labels: IntArray) -> tuple[IntArray, list[str]]:
        """Return the clusters of `rows`, with the known classes first and the rest by size, and collapse warnings."""
        resolved_run = self.resolved_run
        task = fit_images_to_crop(self.collection.build_task(rows, labels), resolved_run.backbone.image_size)
        if isinstance(self.feature_source, FeatureTable):
            task = replace(task, features=self.features[rows].numpy())
        elif not (resolved_run.is_trainable or resolved_run.plugins):  # The pooled features are already cached.
            pooled_features = self.feature_source.extract_features(self.collection.create_reader(rows), pooled=True)
            task = replace(task, features=pooled_features.numpy())
        if not (self.options.cluster_count or resolved_run.method_class.estimates_classes):
            # The benchmark's estimate for such methods needs many labels. Scout's needs none.
            scout_clusters = self.fit_scout(rows, labels, None, is_trial=True).clusters
            resolved_run = replace(resolved_run, clusters=int(scout_clusters.max()) + 1)
        identity = build_run_spec(self.options.run, resolved_run.components, task, resolved_run).compute_digest()
        outcome = next(train_jobs(task, [Job(resolved_run, self.checkpoint_directory / identity[:16], identity)]))
        predictions = outcome.prediction.clusters.cpu().numpy()
        clusters = task.known_class_count + pd.factorize(predictions)[0]
        for label, cluster in enumerate(find_known_clusters(predictions, labels)):
            clusters[predictions == cluster] = label
        clusters = np.where(labels == UNLABELLED, clusters, labels)
        novel_by_size = pd.Series(clusters[clusters >= task.known_class_count]).value_counts().index
        order = pd.Index([*range(task.known_class_count), *novel_by_size])
        return order.get_indexer(clusters).astype(np.int64), outcome.collapse_warnings


def cluster_collection(problem: ClusteringProblem) -> ClusteringResult:
    """Fit the images that are not rejected, and assign the rejected ones with the fitted model."""
    collection, rows = problem.collection, problem.included_rows
    logger.info(f"Clustering {len(rows):,} images.")
    labels, class_names = collection.labels[rows], collection.class_names
    collapse_warnings: list[str] = []
    if problem.uses_scout:
        result = problem.fit_scout(rows, labels, problem.options.cluster_count)
    else:
        # The method determines the cohorts. Scout, fitted to them as labels, provides the scores and the saved model.
        predictions, collapse_warnings = problem.run_method(rows, labels)
        result = problem.fit_scout(rows, predictions, int(predictions.max()) + 1)
        result = _replace_known_class_count(result, int(labels.max()) + 1)
    labelled_mask = collection.has_status(Status.LABELLED)[rows]
    components = _compute_components(result, problem.features, rows)
    result = _add_outlier_detector(result, components[rows], torch.tensor(labelled_mask))

    clusters, confidence, novelty, _ = result.model.assign(problem.features)
    clusters[rows], confidence[rows], novelty[rows] = result.clusters, result.confidence, result.novelty
    aligned_mask, candidates = np.zeros(len(clusters), bool), np.full(len(clusters), -1)
    aligned_mask[rows], candidates[rows] = result.site.numpy() > 0, result.candidates.numpy()
    unused_names = (name for number in count(1) if (name := f"novel-{number}") not in class_names)
    return ClusteringResult(
        model=result.model,
        names=[*class_names, *islice(unused_names, int(clusters.max()) + 1 - len(class_names))],
        known_class_count=len(class_names),
        clusters=clusters.numpy(),
        confidence=confidence.numpy(),
        novelty=novelty.numpy(),
        components=components,
        embedding=components @ result.model.whitening,
        aligned_mask=aligned_mask,
        candidates=candidates,
        sites=summarise_sites(problem.site_names.iloc[rows], result.site.numpy(), labelled_mask),
        novel_count=_get_novel_count(result, sum(map(is_unnamed, class_names))),
        collapse_warnings=collapse_warnings,
    )


def _compute_components(result: FitResult, features: Tensor, fitted_rows: IntArray) -> Tensor:
    """Return components [n, d]. `fitted_rows` keep their site, which is predicted poorly where named sites overlap."""
    projection = result.model.projection
    if projection.alignment is None:
        return projection(features)
    sites = projection.alignment.predict_sites(features)
    sites[fitted_rows] = result.site
    return projection(features, sites)


def _get_novel_count(result: FitResult, unnamed_count: int) -> NovelCount | None:
    """Add `unnamed_count`: unnamed cohorts with labels are known classes to Scout, but still novel to the user."""
    if result.novel_range is None:
        return None
    estimate = unnamed_count + len(result.model.bias) - int(result.model.known_class_count)
    min_count, max_count = (unnamed_count + bound for bound in result.novel_range)
    return NovelCount(estimate, min(min_count, estimate), max_count, int(result.candidates.max()) + 1)


def _add_outlier_detector(result: FitResult, components: Tensor, labelled_mask: Tensor) -> FitResult:
    """Scale the confidence of `result` and of its model by the probability that an image belongs to any cluster."""
    if len(components) < MIN_CROSS_FIT_IMAGES:
        return result
    detector, outlier_scores = OutlierDetector.cross_fit(components, result.clusters, labelled_mask)
    model = replace(result.model, outlier_detector=detector)
    return replace(result, model=model, confidence=result.confidence * compute_inlier_probability(outlier_scores))


def _replace_known_class_count(result: FitResult, known_class_count: int) -> FitResult:
    centres = result.model.novelty_centres[: known_class_count or None]
    model = replace(result.model, known_class_count=torch.tensor(known_class_count), novelty_centres=centres)
    probabilities = torch.nn.functional.one_hot(result.clusters).float()
    return replace(result, model=model, novelty=model.compute_novelty(result.embedding, probabilities))
