"""Define `Trial`, which varies the labels and rows of a real split to test Scout beyond the three settings."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import Tensor
from torch.nn.functional import normalize

from gbd_bench import Split
from gbd_bench.clustering.kmeans import fit_kmeans
from gbd_bench.clustering.linear import Projection, encode_one_hot
from gbd_bench.features.extractor import FeatureExtractor
from gbd_bench.features.probes import PooledProbe
from gbd_bench.features.rotations import RotatedProbe, average_over_rotations
from gbd_bench.methods.kmeans import KMeansSettings
from gbd_bench.methods.scout import PROBE, ScoutSettings, fit
from gbd_bench.methods.scout.mixture import Mixture
from gbd_bench.methods.scout.priors import estimate_class_priors
from gbd_bench.scoring.score import Score
from gbd_bench.scoring.truth import GroundTruth
from gbd_bench.splits.masking import build_task


def _bind_extractor(task, backbone, precision):
    """Return a function from a probe to its cached features of the images of `task`."""
    extractor = FeatureExtractor.from_backbone_name(backbone, precision=precision)
    return partial(extractor.extract_features, task.read_image, task.content_hashes)


@dataclass(frozen=True)
class Trial:
    """Scout's `features` [n, F], the `pooled_features` [n, D], the true `classes` [n] and the `labelled_mask` [n]."""

    split: Split
    features: Tensor
    pooled_features: Tensor
    classes: np.ndarray
    labelled_mask: np.ndarray

    @classmethod
    def from_split(cls, split, backbone, precision):
        task, image_ids = build_task(split)
        class_by_id = {
            image_id: class_index
            for class_index, split_class in enumerate(split.classes)
            for image_id in split_class.labelled + split_class.unlabelled
        }
        classes = np.array([class_by_id[image_id] for image_id in image_ids])
        extract_features = _bind_extractor(task, backbone, precision)
        return cls(split, extract_features(PROBE), extract_features(PooledProbe()), classes, task.labels >= 0)

    @property
    def class_count(self):
        return len(self.split.classes)

    @property
    def known_classes(self):
        return np.unique(self.classes[self.labelled_mask])

    @property
    def labels(self):
        return torch.from_numpy(np.where(self.labelled_mask, self.known_classes.searchsorted(self.classes), -1))

    def average_rotations(self, backbone, precision):
        """Return the trial with the features of `--set turns=4`. It must have all of the split's rows."""
        extract_features = _bind_extractor(build_task(self.split)[0], backbone, precision)

        def extract_rotation(quarter_turns):
            return extract_features(RotatedProbe(quarter_turns)) if quarter_turns else self.features

        return replace(self, features=average_over_rotations(4, extract_rotation))

    def relabel_classes(self, known_classes, rng, get_label_count=lambda class_size: class_size / 2):
        """Label `get_label_count(class_size)` random images, and at least one, of each of `known_classes`."""
        labelled_mask = np.zeros_like(self.labelled_mask)
        for class_index in known_classes:
            rows = self._shuffle_class_rows(class_index, rng)
            labelled_mask[rows[: max(1, int(get_label_count(len(rows))))]] = True
        return replace(self, labelled_mask=labelled_mask)

    def redraw_known_classes(self, rng):
        """Make a random half of the classes known, with half of their images labelled."""
        return self.relabel_classes(rng.permutation(self.class_count)[: (self.class_count + 1) // 2], rng)

    def subsample_tail(self, rng):
        """Subsample the classes, in random order, to sizes from at most 300 down to 8. The larger half is known."""
        order = rng.permutation(self.class_count)
        sizes = np.geomspace(300, 8, self.class_count).round().astype(int)
        class_rows = [self._shuffle_class_rows(index, rng)[:size] for index, size in zip(order, sizes, strict=True)]
        subsample = self._select_rows(np.sort(np.concatenate(class_rows)))
        return subsample.relabel_classes(order[: (self.class_count + 1) // 2], rng)

    def sample_rows(self, row_count, rng):
        return self._select_rows(rng.permutation(len(self.classes))[:row_count])

    def score_clusters(self, clusters):
        """Return the protocol's score of `clusters` [n] on the unlabelled images."""
        rows = np.flatnonzero(~self.labelled_mask)
        class_names = [split_class.name for split_class in self.split.classes]
        known_mask = np.isin(range(self.class_count), self.known_classes)
        truth = GroundTruth(self.split, list(map(str, rows)), self.classes[rows], class_names, known_mask)
        return Score(truth, np.asarray(clusters)[rows])

    def evaluate_scout(self, **settings):
        result = fit(self.features, self.labels, self.class_count, settings=ScoutSettings(**settings))
        return self.score_clusters(result.clusters)

    def evaluate_oracle(self):
        """Score the mixture initialised from the hidden classes, which approximates a perfect search."""
        settings, known_count = ScoutSettings(), len(self.known_classes)
        points = Projection.fit(self.features, settings.dimensions)(self.features)
        mixture = Mixture(points, self.labels, known_count, estimate_class_priors(points, self.labels, known_count))
        cluster_by_class = np.argsort([*self.known_classes, *np.setdiff1d(range(self.class_count), self.known_classes)])
        one_hot = encode_one_hot(torch.from_numpy(cluster_by_class[self.classes]), self.class_count)
        return self.score_clusters(mixture.refine(one_hot, settings.iterations).responsibilities.argmax(1))

    def evaluate_kmeans(self):
        """Score the `kmeans` method with its default settings."""
        generator, settings = torch.Generator().manual_seed(0), KMeansSettings().model_dump()
        result = fit_kmeans(normalize(self.pooled_features), self.labels, self.class_count, generator, **settings)
        return self.score_clusters(result.clusters)

    def evaluate_logistic_regression(self):
        """Score logistic regression on Scout's features, trained on the labelled images."""
        features = StandardScaler().fit_transform(self.features.numpy())
        model = LogisticRegression(C=0.1, max_iter=1000)
        model.fit(features[self.labelled_mask], self.classes[self.labelled_mask])
        return self.score_clusters(model.predict(features))

    def _shuffle_class_rows(self, class_index, rng):
        return rng.permutation(np.flatnonzero(self.classes == class_index))

    def _select_rows(self, rows):
        columns = (self.features, self.pooled_features, self.classes, self.labelled_mask)
        return Trial(self.split, *(column[rows] for column in columns))
