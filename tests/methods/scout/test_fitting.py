"""`fit` on synthetic features with known classes."""

import pytest
import torch

from gbd_bench.core.errors import GbdError
from gbd_bench.methods.scout import fit
from tests.methods.scout.helpers import FAST_SETTINGS, compute_recalls, make_gaussian_features


def test_long_tail_is_recovered_and_numbered_by_size(long_tail):
    *_, truth, result = long_tail
    assert torch.equal(result.clusters, truth)


def test_novelty_is_higher_for_novel_images(long_tail):
    *_, truth, result = long_tail
    assert 0 <= result.novelty.min() < result.novelty[truth < 3].max() < 0.5 < result.novelty[truth >= 3].min()
    assert result.novelty.max() <= 1


@pytest.mark.parametrize("labelled", [[1, 1, 1], [5, 5, 5], [180, 10, 60], []])
def test_classes_are_recovered_with_sparse_biased_or_no_labels(labelled):
    features, labels, truth = make_gaussian_features([200, 150, 80, 60, 30], labelled)
    assert compute_recalls(truth, fit(features, labels, 5, settings=FAST_SETTINGS).clusters).min() > 0.95


def test_labels_suppress_a_nuisance_factor_stronger_than_the_classes():
    features, labels, truth = make_gaussian_features([200, 150, 100, 60], [100, 75], stain=2)
    assert compute_recalls(truth, fit(features, labels, 4, settings=FAST_SETTINGS).clusters).min() > 0.95
    assert compute_recalls(truth, fit(features, labels * 0 - 1, 4, settings=FAST_SETTINGS).clusters).min() < 0.7


@pytest.mark.parametrize(("classes", "known"), [(3, 3), (5, 3), (12, 4), (5, 0)])
def test_estimates_the_number_of_classes(classes, known):
    features, labels, _ = make_gaussian_features([60] * classes, [30] * known)
    assert fit(features, labels, None, settings=FAST_SETTINGS).clusters.max() + 1 == classes


def test_wrong_label_is_preserved_with_low_confidence():
    features, labels, _ = make_gaussian_features([100, 100, 50], [50, 50])
    labels[0] = 1
    result = fit(features, labels, 3, settings=FAST_SETTINGS)
    assert result.clusters[0] == 1
    assert result.confidence[0] < 0.1 < 0.9 < result.confidence[1:].min()


def test_confidence_tracks_accuracy_where_classes_overlap():
    features, labels, truth = make_gaussian_features([300, 300, 300], [150, 150, 150], gap=0.2)
    result = fit(features, labels, 3, settings=FAST_SETTINGS)
    unlabelled = labels < 0
    accuracy = (result.clusters == truth)[unlabelled].float().mean()
    assert 0.6 < accuracy < 0.9
    assert abs(result.confidence[unlabelled].mean() - accuracy) < 0.05


@pytest.mark.parametrize("clusters", [None, 3, 40])
@pytest.mark.parametrize(
    ("sizes", "labelled"), [([1], []), ([1], [1]), ([1, 1], [1]), ([4, 4, 4], [1, 1]), ([3, 3], [3, 3])]
)
@pytest.mark.parametrize("identical", [False, True])
def test_tiny_and_degenerate_inputs_give_valid_outputs(sizes, labelled, clusters, identical):
    features, labels, _ = make_gaussian_features(sizes, labelled)
    features = features[:1].expand_as(features) if identical else features
    result = fit(features, labels, clusters, settings=FAST_SETTINGS)
    assert torch.equal(result.clusters[labels >= 0], labels[labels >= 0])
    assert result.clusters.unique().tolist() == list(range(result.clusters.max() + 1))
    assert result.embedding.isfinite().all()
    for values in (result.confidence, result.novelty, *result.model.assign(features)[1:3]):
        assert ((values >= 0) & (values <= 1)).all()


def test_twelve_images_are_sufficient():
    features, labels, truth = make_gaussian_features([4, 4, 4], [2, 2], gap=3)
    assert torch.equal(fit(features, labels, 3).clusters, truth)


def test_duplicates_share_a_cluster():
    features, labels, _ = make_gaussian_features([60, 60, 40], [30], gap=0.3)
    clusters = fit(features.repeat(2, 1), torch.cat([labels, labels]), 3, settings=FAST_SETTINGS).clusters
    assert torch.equal(*clusters.chunk(2))


def test_global_random_state_and_input_are_unchanged(long_tail):
    features, labels, _, result = long_tail
    before, state = features.clone(), torch.manual_seed(123).get_state()
    assert torch.equal(fit(features, labels, 6, settings=FAST_SETTINGS).novelty, result.novelty)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(features, before)


def test_invalid_arguments_are_reported(long_tail):
    features, labels, _, result = long_tail
    with pytest.raises(GbdError, match="Pass 3 or more"):
        fit(features, labels, 2)
    with pytest.raises(GbdError, match="without gaps"):
        fit(features, labels.where(labels != 1, -1), 6)
    with pytest.raises(GbdError, match="for each"):
        fit(features, labels[1:], 6)
    with pytest.raises(GbdError, match="not finite"):
        fit(features / 0, labels, 6)
    with pytest.raises(GbdError, match="backbone that it was fitted with"):
        result.model.assign(features[:, :10])
