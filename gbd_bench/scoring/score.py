"""Define `Score`, the evaluation of one set of predictions on one split."""

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gbd_bench.core.errors import GbdError
from gbd_bench.labels.taxonomy import get_ancestor_path
from gbd_bench.scoring.matching import UNMATCHED, build_contingency_table, match_clusters
from gbd_bench.scoring.metrics import (
    HEADLINE,
    METRICS,
    SUBSETS,
    bootstrap_accuracies,
    compute_accuracies,
    compute_agreement,
    compute_hit_metrics,
)
from gbd_bench.scoring.novelty import compute_novelty_metrics
from gbd_bench.scoring.truth import GroundTruth

UNMATCHED_CLUSTERS_NAME = "(unmatched clusters)"


class Score:
    """The scores of `predictions` [n], the cluster names for `truth.ids`, under the protocol's single matching.

    `novelty` [n] is higher for an image that is more likely novel. `test_predictions` [t] are the cluster names for
    `truth.test_ids`. They affect only the test metrics.

    Attributes:
        scalars: The value of each key of `METRICS`, or None where it does not apply. Each is also an attribute.
        all, old, new: The accuracy in percent on all, known-class and novel-class images. None for an empty subset.
        balanced: The mean recall in percent of the classes that have images.
        h_mean: The harmonic mean of `old` and `new`.
        head, medium, tail: The mean recall in percent of each third of the classes, by descending size.
        auroc, aupr, fpr95: In percent, from `novelty`, with novel images as positives.
        test_all, test_old, test_new: The accuracies on the test images, under the matching of the unlabelled ones.
        class_count: The number of clusters among the unlabelled images.
        class_count_error: The absolute difference between `class_count` and the number of classes among those images.
        constant: The All accuracy of predicting one cluster for every image.
        clusters: [n] cluster indices in order of first occurrence, which do not depend on names or row order.
        test_clusters: [t] the test images' cluster indices, or None. Clusters with only test images are numbered last.
        matching: [C] each class's cluster index, or `UNMATCHED`.
        correct: [n] whether each image is in the cluster that is matched to its class.
        test_correct: [t] the same for the test images, or None.
        hits: [C] the number of correct images in each class.
    """

    def __init__(
        self,
        truth: GroundTruth,
        predictions: np.ndarray,
        novelty: np.ndarray | None = None,
        test_predictions: np.ndarray | None = None,
    ) -> None:
        self.truth, self.split, self.novelty = truth, truth.split, novelty
        names = predictions if test_predictions is None else np.concatenate([predictions, test_predictions])
        clusters, self.cluster_names = pd.factorize(names)
        self.clusters = clusters[: len(predictions)]
        self.contingency_table = build_contingency_table(truth.labels, self.clusters)
        self.matching = match_clusters(self.contingency_table, truth.known_mask)
        self.correct, self.hits = self._find_hits(truth, self.clusters)
        self.accuracies = self._compute_accuracies(self.hits)
        self.constant = truth.constant_accuracy
        self.class_count = int(self.clusters.max()) + 1
        self.class_count_error = abs(self.class_count - int(np.count_nonzero(truth.class_sizes)))

        values = _convert_to_json(compute_hit_metrics(self.hits, truth.class_sizes, truth))
        values |= compute_novelty_metrics(novelty, ~truth.known_mask[truth.labels])
        self.test_clusters: np.ndarray | None = None
        self.test_correct: np.ndarray | None = None
        if truth.test and test_predictions is not None:
            self.test_clusters = clusters[len(predictions) :]
            self.test_correct, test_hits = self._find_hits(truth.test, self.test_clusters)
            test_accuracies = compute_accuracies(test_hits, truth.test.class_sizes, truth.known_mask)
            values |= _convert_to_json({f"test_{key}": test_accuracies[key] for key in SUBSETS})
        values |= {"class_count": self.class_count, "class_count_error": self.class_count_error}
        values |= compute_agreement(self.contingency_table)  # So that `METRICS` can name any scalar of `metrics`.
        self.scalars: dict[str, Any] = {key: values.get(key) for key in METRICS}
        self.all, self.old, self.new = (self.scalars[key] for key in SUBSETS)
        self.balanced, self.h_mean = self.scalars["balanced"], self.scalars["h_mean"]
        self.head, self.medium, self.tail = (self.scalars[key] for key in ("head", "medium", "tail"))
        self.auroc, self.aupr, self.fpr95 = (self.scalars[key] for key in ("auroc", "aupr", "fpr95"))
        self.test_all, self.test_old, self.test_new = (self.scalars[f"test_{key}"] for key in SUBSETS)

    def __repr__(self) -> str:
        scores = ", ".join(f"{key}={value and round(value, 1)}" for key, value in self.accuracies.items())
        return f"Score({self.split.name}: {scores})"

    def get_metric(self, key: str) -> float | None:
        """Return the scalar `metrics[key]`. An accuracy or a key of `METRICS` does not need the bootstrap."""
        values = self.accuracies | self.scalars
        if key not in values and not isinstance(self.metrics.get(key, []), float | int | None):
            raise GbdError(f"there is no metric {key!r}")
        return values[key] if key in values else self.metrics[key]

    @property
    def headline(self) -> dict[str, float | None]:
        return {key: self.get_metric(key) for key in HEADLINE}

    def describe_mismatches(self, stated_metrics: Mapping[str, Any]) -> str:
        """Describe each of `stated_metrics` that differs from its computed value. Return "" if none does."""
        mismatches = []
        for key, stated in stated_metrics.items():
            actual = self.get_metric(key)
            is_close = isinstance(stated, float | int) and actual is not None and abs(stated - actual) <= 1e-6
            if stated != actual and not is_close:
                mismatches.append(f"{METRICS.get(key, key)} is stated as {stated}, but the predictions score {actual}")
        return "; ".join(mismatches)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """All metrics, as JSON values. None of them depends on the cluster names or the row order."""
        return {
            **self.accuracies,
            **self.scalars,
            "constant": self.constant,
            **compute_agreement(self.contingency_table),
            "images": len(self.truth.ids),
            "resampled": "images" if self.truth.patients is None else "patients",
            "test_images": len(self.truth.test_ids),
            "clusters": self.class_count,
            "intervals": self._compute_intervals(),
            "levels": self._compute_level_metrics(),
            "classes": self._compute_class_metrics(),
        }

    @cached_property
    def predicted(self) -> np.ndarray:
        """[n] the class that is matched to each image's cluster, or `UNMATCHED`."""
        label_by_cluster = np.full(len(self.cluster_names), UNMATCHED)
        matched_labels = np.flatnonzero(self.matching != UNMATCHED)
        label_by_cluster[self.matching[matched_labels]] = matched_labels
        return label_by_cluster[self.clusters]

    @property
    def named(self) -> float | None:
        """The accuracy on known-class images without any matching. None unless a cluster has a known class's name."""
        truth = self.truth
        labels = {name: label for label, name in enumerate(truth.class_names) if truth.known_mask[label]}
        labels = {name.casefold(): label for name, label in labels.items()} | labels
        names = map(str, self.cluster_names[: self.class_count])
        label_by_cluster = np.array([labels.get(name, labels.get(name.casefold(), UNMATCHED)) for name in names])
        is_known_image = truth.known_mask[truth.labels]
        if (label_by_cluster == UNMATCHED).all() or not is_known_image.any():
            return None
        return float(100 * (label_by_cluster[self.clusters] == truth.labels)[is_known_image].mean())

    @property
    def matched_clusters(self) -> dict[str, str | None]:
        """The name of the cluster that is matched to each class."""
        names = [None if cluster == UNMATCHED else str(self.cluster_names[cluster]) for cluster in self.matching]
        return dict(zip(self.truth.class_names, names, strict=True))

    def _find_hits(self, truth: GroundTruth, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return whether each image of `truth` is correct [n], and the number of correct images per class [C]."""
        correct = self.matching[truth.labels] == clusters
        return correct, np.bincount(truth.labels[correct], minlength=len(truth.class_names))

    def _compute_accuracies(self, hits: np.ndarray) -> dict[str, Any]:
        return _convert_to_json(compute_accuracies(hits, self.truth.class_sizes, self.truth.known_mask))

    def _compute_intervals(self) -> dict[str, list[float] | None]:
        resamples = bootstrap_accuracies(self.correct.astype(int), self.truth)
        if self.truth.test and self.test_correct is not None:
            test_resamples = bootstrap_accuracies(self.test_correct.astype(int), self.truth.test)
            resamples |= {f"test_{key}": test_resamples[key] for key in SUBSETS}
        return {
            key: np.percentile(samples, [2.5, 97.5]).tolist() if len(samples) else None
            for key, samples in resamples.items()
        }

    def _compute_level_metrics(self) -> list[dict[str, Any]]:
        """Return the accuracies at each taxonomy level, coarsest first. A shallow class is its own deeper node."""
        labels, levels = self.truth.labels, []
        depth = 1 + max(len(split_class.ancestors) for split_class in self.split.classes)
        for level in range(1, depth + 1):
            paths = [get_ancestor_path(split_class, level) for split_class in self.split.classes]
            node_by_path = {path: index for index, path in enumerate(paths)}
            nodes = np.array([node_by_path[path] for path in paths])
            is_correct = (self.predicted != UNMATCHED) & (nodes[self.predicted] == nodes[labels])
            accuracies = self._compute_accuracies(np.bincount(labels[is_correct], minlength=len(nodes)))
            plain_accuracies = {key: accuracies[key] for key in SUBSETS}
            levels.append({"level": level, "groups": len(node_by_path), **plain_accuracies})
        return levels if depth > 1 else []

    def _compute_class_metrics(self) -> list[dict[str, Any]]:
        truth, names = self.truth, self.truth.class_names
        is_matched = self.predicted != UNMATCHED
        predicted_counts = np.bincount(self.predicted[is_matched], minlength=len(names)).tolist()
        # All unmatched clusters count as one more label, after the classes.
        predicted, predicted_names = np.where(is_matched, self.predicted, len(names)), [*names, UNMATCHED_CLUSTERS_NAME]
        confusions = Counter(zip(truth.labels[~self.correct].tolist(), predicted[~self.correct].tolist(), strict=True))
        # The last pair for each true label is its most frequent confusion. Ties go to the lowest predicted label.
        confused_with = dict(sorted(confusions, key=lambda pair: (confusions[pair], -pair[1])))
        return [
            {
                "name": names[label],
                "known": bool(truth.known_mask[label]),
                "images": size,
                "hits": hits,
                "recall": 100 * hits / size if size else None,
                "precision": 100 * hits / predicted_counts[label] if predicted_counts[label] else None,
                "confused_with": predicted_names[confused_with[label]] if label in confused_with else None,
                "confused": 100 * confusions[label, confused_with[label]] / size if label in confused_with else None,
            }
            for label, (size, hits) in enumerate(zip(truth.class_sizes.tolist(), self.hits.tolist(), strict=True))
        ]


def _convert_to_json(metrics: Mapping[str, Any]) -> dict[str, Any]:
    return {key: None if np.isnan(value) else float(value) for key, value in metrics.items()}
