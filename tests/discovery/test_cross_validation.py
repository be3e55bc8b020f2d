import numpy as np
import pytest

from gbd_bench.discovery.validation.cross_validation import MAX_TRIAL_ROWS, cross_validate, find_linked_groups

NAMES = ["a", "b", "c", "d"]
TRUTH = np.repeat(np.arange(4), [48, 24, 12, 12])
LABELS = np.where(np.arange(len(TRUTH)) % 2, TRUTH, -1)
SINGLETON_GROUPS = np.arange(len(TRUTH))


def make_cluster_function(appearances):
    """Cluster by `appearances`: into the class of a labelled row with the same value, or else a novel cluster."""

    def cluster_rows(rows, visible_labels):
        assert set(visible_labels) - {-1} == set(range(visible_labels.max() + 1))
        label_by_appearance = {
            appearance: label
            for appearance, label in zip(appearances[rows][::-1], visible_labels[::-1], strict=True)
            if label >= 0
        }
        guesses = [
            label_by_appearance.get(appearance, visible_labels.max() + 1 + appearance)
            for appearance in appearances[rows]
        ]
        return np.where(visible_labels >= 0, visible_labels, guesses)

    return cluster_rows


def test_perfect_clustering_scores_100_percent():
    report = cross_validate(make_cluster_function(TRUTH), LABELS, NAMES, SINGLETON_GROUPS)
    assert (report.held_out, report.accuracy, report.balanced, report.rediscovery) == (48, 100, 100, 100)


def test_confusing_two_classes_lowers_the_scores_in_proportion():
    report = cross_validate(make_cluster_function(np.where(TRUTH == 2, 1, TRUTH)), LABELS, NAMES, SINGLETON_GROUPS)
    assert report.accuracy == pytest.approx(100 * 42 / 48)
    assert report.balanced == 75
    assert [row.rediscovered for row in report.classes] == [100, 0, 0, 100]


def test_two_hidden_classes_cannot_match_the_same_cohort():
    # The largest class and the fourth are hidden in the same trial.
    report = cross_validate(make_cluster_function(np.where(TRUTH == 3, 0, TRUTH)), LABELS, NAMES, SINGLETON_GROUPS)
    assert [row.rediscovered for row in report.classes] == [100, 100, 100, 0]


def test_clustering_by_patient_scores_zero_with_patient_groups():
    patients = np.arange(len(TRUTH)) // 4
    assert cross_validate(make_cluster_function(patients), LABELS, NAMES, SINGLETON_GROUPS).accuracy > 50
    assert cross_validate(make_cluster_function(patients), LABELS, NAMES, patients).accuracy == 0


def test_a_class_with_one_label_cannot_be_held_out():
    labels = np.where((TRUTH == 3) & (len(TRUTH) - 1 > SINGLETON_GROUPS), -1, LABELS)
    report = cross_validate(make_cluster_function(TRUTH), labels, NAMES, SINGLETON_GROUPS)
    assert (report.classes[-1].recall, report.accuracy) == (None, 100)


def test_one_known_class_can_be_held_out_but_not_rediscovered():
    report = cross_validate(make_cluster_function(TRUTH), np.where(TRUTH == 0, LABELS, -1), NAMES, SINGLETON_GROUPS)
    assert (report.accuracy, report.rediscovery) == (100, None)


def test_a_large_collection_is_sampled_with_its_rare_classes():
    truth = np.repeat([0, 1], [10 * MAX_TRIAL_ROWS, 6])
    sizes = []

    def record_size(rows, visible_labels):
        sizes.append(len(rows))
        return make_cluster_function(truth)(rows, visible_labels)

    report = cross_validate(record_size, truth, NAMES[:2], np.arange(len(truth)))
    assert max(sizes) < 1.1 * MAX_TRIAL_ROWS
    assert [row.recall for row in report.classes] == [100, 100]


def test_groups_are_linked_transitively_across_columns():
    groups = find_linked_groups(np.array([0, 0, 1, 2, 3]), np.array([-1, 0, 0, -1, -1]))
    assert groups[0] == groups[1] == groups[2]
    assert len(set(groups)) == 3
