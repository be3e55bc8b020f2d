"""Out-of-distribution detection against a few reference images of each class.

A mixture's posteriors sum to one, so they cannot reject an image. The outlier score is a standardised sum of three
signals that fail on different images: cosine distance to the nearest references (Sun et al., 2022), the negated maximum
class score, and Mahalanobis distance to the nearest class mean (Lee et al., 2018).

Shapes: n images, d components, m references, K classes.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from gbd_bench.clustering import linear
from gbd_bench.core.task import UNLABELLED

MIN_CROSS_FIT_IMAGES = 30  # Fewer cannot estimate a 95th percentile.
_MAX_SAMPLE_IMAGES = 6000  # For the class means and covariance.
_MAX_REFERENCES = 2000
_MIN_CLASS_REFERENCES = 10
_MIN_REFERENCE_FRACTION = 0.2  # A class with fewer labels takes further references from its other members.
_MAX_NEIGHBOURS = 5
_COSINE_COMPONENTS = 128
_MAHALANOBIS_COMPONENTS = 32  # Distance in the later components mostly measures noise.
_SIGNAL_WEIGHTS = (1.4, 1.0, 0.7)
_OFFSET_PRIOR_COUNT = 20  # Shrinks the offset of a small class, which may consist mostly of outliers.
_RIDGE_PENALTY = 0.01
_SHRINKAGE = 1 / 3
_ONE_SIGMA_QUANTILE = 0.84
_FOLD_COUNT = 5
_OUTLIER_THRESHOLD = 1.65  # The 95th percentile of the inliers' scores.
_SIGMOID_SLOPE = 4
_MAX_TYPICAL_SCORE = 0.8
_MIN_COSINE_STD = 0.03  # The development sets have 0.03 to 0.14.


@dataclass(frozen=True)
class OutlierDetector:
    """Computes outlier scores, in standard deviations of the scores of its training images.

    Attributes:
        slopes: [d, K] with `intercepts` [K], a ridge regression onto the references' classes.
        whitening: [d, e] whitens the within-class covariance. Components beyond its rows are unused.
        means: [K, e] the whitened class means.
        references: [m, e] the whitened references, with unit norm.
        signal_weights: [3] combines the signals into a score, to which `class_offsets` [K] adds by predicted class.
    """

    slopes: Tensor
    intercepts: Tensor
    whitening: Tensor
    means: Tensor
    references: Tensor
    signal_weights: Tensor
    class_offsets: Tensor

    @classmethod
    def fit(cls, points: Tensor, references: Tensor, centred: bool = True) -> tuple[OutlierDetector, Tensor]:
        """Return the detector and the leave-one-out scores [n] of `points` [n, d].

        `references` [n] is each reference's class, or -1. `centred` equalises the classes' median scores, or a diffuse
        class would fill the top ranks. Disable it for groups that are not classes: the most diffuse holds the outliers.
        """
        rows = (references != UNLABELLED).nonzero()[:, 0]
        class_ids, classes = references[rows].unique(return_inverse=True)
        targets = linear.encode_one_hot(classes, len(class_ids))
        ridge = linear.RidgeRegression(points[rows], _RIDGE_PENALTY * len(rows) ** 0.5)
        slopes, intercepts = ridge.compute_coefficients(targets)

        others = points[references == UNLABELLED][:: len(points) // _MAX_SAMPLE_IMAGES + 1]
        pseudo_targets = linear.encode_one_hot((others @ slopes + intercepts).argmax(1), len(class_ids))
        responsibilities = torch.cat([targets, pseudo_targets])
        sample = torch.cat([points[rows], others])[:, :_COSINE_COMPONENTS]
        whitening = compute_whitening_matrix(sample, responsibilities, _SHRINKAGE)
        means = linear.compute_cluster_means(sample, responsibilities) @ whitening
        directions = normalize(sample[: len(rows)] @ whitening)
        detector = cls(slopes, intercepts, whitening, means, directions, torch.ones(3), torch.zeros(len(means)))

        signals = detector._compute_signals(points)
        signals[rows] = detector._compute_chunk_signals(points[rows], ridge.predict_leave_one_out(targets), skip=1)
        weights = torch.tensor(_SIGNAL_WEIGHTS) / (signals.std(0, correction=0) + 1e-3)
        scores, predicted = signals @ weights, detector.classify(points)
        offsets = torch.zeros(len(means))
        if centred:
            median = scores.median()
            for label in predicted.unique():
                members = scores[predicted == label]
                offsets[label] = (median - members.median()) * len(members) / (len(members) + _OFFSET_PRIOR_COUNT)
        return replace(detector, signal_weights=weights, class_offsets=offsets)._calibrate(scores + offsets[predicted])

    @classmethod
    def cross_fit(cls, points: Tensor, classes: Tensor, verified: Tensor) -> tuple[OutlierDetector, Tensor]:
        """Like `fit`, but calibrate by cross-validation. `verified` [n] marks the `classes` [n] that are labels.

        Principal axes overfit their training images, so new images score differently. Each fold is therefore scored as
        new images will be: with a detector, and on axes, fitted to the other folds.
        """
        typical = cls.fit(points, select_references(classes, verified))[1] < _MAX_TYPICAL_SCORE
        folds = classes.argsort(stable=True).argsort() % _FOLD_COUNT
        scores = torch.empty(len(points))
        for fold in range(_FOLD_COUNT):
            rows = (folds != fold).nonzero()[:, 0]
            references = select_references(classes[rows], verified[rows], typical[rows])
            stride = len(rows) // _MAX_SAMPLE_IMAGES + 1
            sampled = (references != UNLABELLED) | (torch.arange(len(rows)) % stride == 0)
            training, held_out = points[rows[sampled]], points[folds == fold]
            axes = torch.linalg.eigh(training.T @ training).eigenvectors.flip(1)[:, : len(training) - 1]
            detector = cls.fit(training @ axes, references[sampled])[0]
            whitening = axes[:, :_COSINE_COMPONENTS] @ detector.whitening
            detector = replace(detector, slopes=axes @ detector.slopes, whitening=whitening)
            scores[folds == fold] = detector.compute_outlier_scores(held_out)
        # Where classes are very compact an outlier is far from all of them, so widen the scale to accept their tails.
        cosine_std = float(detector._compute_signals(held_out)[:, 0].std())
        return detector._calibrate(scores, max(1, _MIN_COSINE_STD / max(cosine_std, 1e-3)))

    def compute_outlier_scores(self, points: Tensor) -> Tensor:
        """Return the scores [n] of new `points` [n, d]."""
        return self._compute_signals(points) @ self.signal_weights + self.class_offsets[self.classify(points)]

    def classify(self, points: Tensor) -> Tensor:
        return (points @ self.slopes + self.intercepts).argmax(1)

    def _calibrate(self, scores: Tensor, scale_factor: float = 1) -> tuple[OutlierDetector, Tensor]:
        """Standardise the detector and `scores` by quantiles, because outliers would inflate a standard deviation."""
        median, upper = scores.quantile(torch.tensor([0.5, _ONE_SIGMA_QUANTILE]))
        scale = scale_factor * (upper - median).clamp_min(0.5)
        weights, offsets = self.signal_weights / scale, (self.class_offsets - median) / scale
        return replace(self, signal_weights=weights, class_offsets=offsets), (scores - median) / scale

    def _compute_signals(self, points: Tensor) -> Tensor:
        chunks = points.split(linear.CHUNK_ROWS)
        return torch.cat([self._compute_chunk_signals(rows, rows @ self.slopes + self.intercepts) for rows in chunks])

    def _compute_chunk_signals(self, points: Tensor, class_scores: Tensor, skip: int = 0) -> Tensor:
        """Return the signals [n, 3], ignoring the `skip` nearest references: a reference's nearest is itself."""
        whitened = points[:, : len(self.whitening)] @ self.whitening
        k = max(1, min(_MAX_NEIGHBOURS, len(self.references) // len(self.means) // 3))
        cosines = (normalize(whitened) @ self.references.T).topk(min(k + skip, len(self.references))).values
        distances = torch.cdist(whitened[:, :_MAHALANOBIS_COMPONENTS], self.means[:, :_MAHALANOBIS_COMPONENTS]).amin(1)
        return torch.stack([-cosines[:, -k:].mean(1), -class_scores.amax(1), distances.square().log1p()], 1)


def compute_inlier_probability(scores: Tensor) -> Tensor:
    """Map outlier `scores` [n] to the probability of belonging to any class. An outlier's is below 0.5."""
    return (_SIGMOID_SLOPE * (_OUTLIER_THRESHOLD - scores)).sigmoid()


def compute_whitening_matrix(points: Tensor, responsibilities: Tensor, shrinkage: float) -> Tensor:
    """Return the map [d, d] that whitens the within-class covariance. Being triangular, it keeps component order."""
    return linear.invert_cholesky(linear.compute_pooled_covariance(points, responsibilities, shrinkage))


def select_references(classes: Tensor, verified: Tensor, typical: Tensor | None = None) -> Tensor:
    """Return `classes` [n] with -1 for all but the references: `verified` [n] members first, then `typical` ones.

    Few are selected, so that a small group of outliers does not lower its own scores.
    """
    order = torch.randperm(len(classes), generator=torch.Generator().manual_seed(0))
    priority = 2 * verified + (0 if typical is None else typical & ~verified)
    order = order[priority[order].argsort(descending=True, stable=True)]
    order = order[classes[order] != UNLABELLED]
    rows_by_class = order[classes[order].argsort(stable=True)].split(classes[order].bincount().tolist())
    quotas = [max(int(verified[rows].sum()), _MIN_REFERENCE_FRACTION * len(rows)) for rows in rows_by_class]
    sampling_rate = min(1, _MAX_REFERENCES / sum(quotas))
    references = torch.full_like(classes, UNLABELLED)
    for label, (rows, quota) in enumerate(zip(rows_by_class, quotas, strict=True)):
        references[rows[: max(_MIN_CLASS_REFERENCES, round(quota * sampling_rate))]] = label
    return references
