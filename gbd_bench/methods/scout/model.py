"""Define `ScoutModel`, which assigns new images to the clusters of a fit, and its file format."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from gbd_bench.clustering.alignment.sites import detect_sites
from gbd_bench.clustering.linear import CHUNK_ROWS, EPSILON, Projection, SiteAlignment
from gbd_bench.clustering.outliers import OutlierDetector, compute_inlier_probability
from gbd_bench.core.atomic import write_file
from gbd_bench.core.errors import GbdError
from gbd_bench.core.task import UNLABELLED
from gbd_bench.features.probes import PROBE

FORMAT = 2
_MAX_BATCH_SAMPLE_IMAGES = 2000
_MAX_REFERENCE_ERROR_RATE = 0.05  # The fraction of the stored sample that may be attributed to another site.

# The safetensors key of each dataclass field. The keys are the file format, so a renamed field must keep its key.
_MODEL_KEYS = {
    "weights": "weights", "bias": "bias", "whitening": "whitening", "novelty_centres": "landmarks",
    "novelty_scale": "unit", "known_class_count": "known", "centres": "centres", "cluster_radii": "reach",
    "sample_features": "sample", "sample_clusters": "sample_clusters",
}  # fmt: skip
_PROJECTION_KEYS = {"mean": "mean", "scale": "scale", "axes": "axes", "transport": "transport"}
_ALIGNMENT_KEYS = {"site_weights": "site_weights", "site_bias": "site_bias", "gain": "stretch", "shift": "shift"}
_DETECTOR_KEYS = {
    "slopes": "slopes", "intercepts": "intercepts", "whitening": "sphering", "means": "means",
    "references": "references", "signal_weights": "blend", "class_offsets": "offset",
}  # fmt: skip


class Assignment(NamedTuple):
    """Per image [n]: its cluster, its confidence and novelty in [0, 1], and whether it fits no cluster."""

    clusters: Tensor
    confidence: Tensor
    novelty: Tensor
    outlier: Tensor


@dataclass(frozen=True)
class ScoutModel:
    """A linear classifier on principal components, and a bounding sphere for each of its K clusters.

    Attributes:
        weights: [d, K] with `bias` [K], maps components to logits. The known classes come first.
        whitening: [d, e] maps components to the embedding.
        novelty_centres: [L, e] the embedded means of the known classes or, if there are none, of all clusters.
        novelty_scale: The median distance of their members to the nearest of them.
        centres: [K, F] with `cluster_radii` [K], in standardised features: PCA would discard an outlier's direction.
        outlier_detector: A more sensitive test than the spheres, which `discover` adds. Release 0.1's models lack it.
        sample_features: [m, F] with `sample_clusters` [m], images of the reference site to compare a new site with.
    """

    projection: Projection
    weights: Tensor
    bias: Tensor
    whitening: Tensor
    novelty_centres: Tensor
    novelty_scale: Tensor
    known_class_count: Tensor
    centres: Tensor
    cluster_radii: Tensor
    outlier_detector: OutlierDetector | None = None
    sample_features: Tensor | None = None
    sample_clusters: Tensor | None = None

    def embed(self, features: Tensor) -> Tensor:
        """Map `features` [n, F] to points [n, e] whose Euclidean distances measure dissimilarity."""
        return self.projection(self._validate_input(features)) @ self.whitening

    def assign(self, features: Tensor) -> Assignment:
        """Assign the `features` [n, F] of `PROBE` to clusters."""
        features = self._validate_input(features)
        points = self.projection(features)
        probabilities = (points @ self.weights + self.bias).softmax(1)
        confidence, clusters = probabilities.max(1)
        outlier = (compute_centre_distances(features, self.projection, self.centres) > self.cluster_radii).all(1)
        if self.outlier_detector:
            p_inlier = compute_inlier_probability(self.outlier_detector.compute_outlier_scores(points)) * ~outlier
            confidence, outlier = confidence * p_inlier, p_inlier < 0.5
        return Assignment(clusters, confidence, self.compute_novelty(points @ self.whitening, probabilities), outlier)

    def compute_novelty(self, embedding: Tensor, probabilities: Tensor) -> Tensor:
        """Average [n] the probability of a novel cluster and a bounded distance, which ranks the saturated cases."""
        distance = torch.cdist(embedding, self.novelty_centres).amin(1)
        bounded_distance = distance / (distance + self.novelty_scale + EPSILON)
        return ((probabilities[:, int(self.known_class_count) :].sum(1) + bounded_distance) / 2).clamp(0, 1)

    def for_new_site(self, features: Tensor) -> tuple[ScoutModel, int]:
        """Return the model for a batch of `features` [n, F], and the number of its images that are from an unseen site.

        That model aligns them with the reference site, so unlike `assign` this depends on the whole batch.
        """
        if self.sample_features is None or self.sample_clusters is None:
            return self, 0
        features = self._validate_input(features)
        rows = torch.randperm(len(features), generator=torch.Generator().manual_seed(0))[:_MAX_BATCH_SAMPLE_IMAGES]
        combined = torch.cat([self.sample_features.float(), features[rows]])
        labels = torch.cat([self.sample_clusters, torch.full_like(rows, UNLABELLED)])
        projection = Projection.fit(combined, len(self.projection.axes))
        detected = detect_sites(combined, projection, projection(combined), labels, torch.full_like(labels, -1))
        if detected is None or detected.sites[: len(self.sample_features)].float().mean() > _MAX_REFERENCE_ERROR_RATE:
            return self, 0
        # A site of the fit is detected again here, but the clusters match its original alignment better.
        if self.projection.alignment is not None and all(
            self._is_aligned(combined[detected.sites == site], combined[reference_rows])
            for site, (reference_rows, _) in enumerate(detected.pairs, 1)
        ):
            return self, 0
        adapted = replace(self, projection=detected.align_projection(self.projection, combined))
        return adapted, int((detected.alignment.predict_sites(features) > 0).sum())

    def _is_aligned(self, query: Tensor, reference: Tensor) -> bool:
        """Return whether the model's alignment more than halves the distance between the means of two feature sets."""
        before = (query.mean(0) - reference.mean(0)) / self.projection.scale
        after = self.projection.standardise(query).mean(0) - self.projection.standardise(reference).mean(0)
        return bool(after.norm() < before.norm() / 2)

    def save(self, path: str | Path) -> None:
        """Write the model to the safetensors file `path`."""
        tensors = _to_tensors(self, _MODEL_KEYS) | _to_tensors(self.projection, _PROJECTION_KEYS)
        tensors |= _to_tensors(self.projection.alignment, _ALIGNMENT_KEYS)
        tensors |= _to_tensors(self.outlier_detector, _DETECTOR_KEYS)
        write_file(Path(path), save(tensors, {"format": str(FORMAT), "probe": PROBE.key}))

    @classmethod
    def load(cls, path: str | Path) -> ScoutModel:
        """Read a model that `save` wrote."""
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                if int(metadata["format"]) > FORMAT:
                    raise GbdError(f"{path} has the newer format {metadata['format']}. Upgrade gbd-bench.")
                if metadata["probe"] != PROBE.key:
                    raise GbdError(f"{path} was fitted to another version's features. Fit the model again.")
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (`file` is not iterable)
            alignment = SiteAlignment(**_to_fields(tensors, _ALIGNMENT_KEYS)) if "stretch" in tensors else None
            detector = OutlierDetector(**_to_fields(tensors, _DETECTOR_KEYS)) if "references" in tensors else None
            projection = Projection(alignment=alignment, **_to_fields(tensors, _PROJECTION_KEYS))
            return cls(projection, outlier_detector=detector, **_to_fields(tensors, _MODEL_KEYS))
        except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
            raise GbdError(f"{path} is not a readable Scout model ({error}). Fit the model again.") from error

    def _validate_input(self, features: Tensor) -> Tensor:
        if features.shape[1:] != self.projection.mean.shape:
            raise GbdError(
                f"This model takes {len(self.projection.mean):,} features per image, not {features.shape[-1]:,}. "
                "Use the backbone that it was fitted with."
            )
        return validate_features(features)


def _to_tensors(component: object | None, keys: dict[str, str]) -> dict[str, Tensor]:
    values = {} if component is None else {key: getattr(component, field) for field, key in keys.items()}
    return {key: tensor.contiguous() for key, tensor in values.items() if tensor is not None}


def _to_fields(tensors: dict[str, Tensor], keys: dict[str, str]) -> dict[str, Any]:
    return {field: tensors[key] for field, key in keys.items() if key in tensors}


def validate_features(features: Tensor) -> Tensor:
    """Return `features` as float32 on the CPU, or raise `GbdError` if any is not finite."""
    features = features.detach().float().cpu()
    if not features.sum(1).isfinite().all():
        raise GbdError("Some features are not finite. Check the backbone's weights, or use --precision fp32.")
    return features


def compute_centre_distances(features: Tensor, projection: Projection, centres: Tensor) -> Tensor:
    """Return the distances [n, K] from the standardised `features` [n, F] to `centres` [K, F]."""
    return torch.cat([torch.cdist(projection.standardise(chunk), centres) for chunk in features.split(CHUNK_ROWS)])
