import numpy as np

from gbd_bench.clustering.linear import Projection
from gbd_bench.discovery.validation.rare_classes import validate_rare_classes
from tests.discovery.indexes import label_every_fifth, make_features


def run_trials(features, classes, cluster_rows, labels=None):
    def fit_rows(rows, visible_labels):
        assert set(visible_labels) - {-1} == set(range(visible_labels.max() + 1))
        hidden = np.setdiff1d(classes[rows], classes[rows][visible_labels >= 0]).item()
        assert 5 <= (classes[rows] == hidden).sum() <= 10
        return cluster_rows(classes[rows] == hidden, visible_labels), Projection.fit(features[rows], 48)(features[rows])

    return validate_rare_classes(fit_rows, label_every_fifth(classes, 3) if labels is None else labels, classes)


def test_a_distinct_class_ranks_first_and_an_overlapping_class_does_not():
    distinct = run_trials(*make_features([300] * 3, separation=2), lambda rare, visible_labels: 2 * rare)
    assert (distinct.classes, distinct.images, distinct.among, distinct.looked_at) == (3, 6, 606, 50)
    assert (distinct.own_cohort, distinct.until_first, distinct.found) == (3, 1, 100)
    assert "a separate cohort in 3 of 3 trials" in str(distinct)

    overlapping = run_trials(*make_features([300] * 3, separation=0), lambda rare, visible_labels: None)
    assert overlapping.own_cohort is None
    assert overlapping.until_first > 5
    assert overlapping.found < 40


def test_a_known_cluster_or_an_impure_novel_cluster_is_not_a_separate_cohort():
    for cluster_rows in (lambda rare, visible_labels: 1 * rare, lambda rare, visible_labels: 2 * (visible_labels < 0)):
        assert run_trials(*make_features([100] * 3), cluster_rows).own_cohort == 0


def test_too_few_labels_or_images_allow_no_trial():
    features, classes = make_features([100] * 3)
    for labels in (np.where(np.arange(300) % 25, -1, classes), np.full(300, -1)):
        assert run_trials(features, classes, None, labels) is None
    assert run_trials(*make_features([24] * 3), None) is None
