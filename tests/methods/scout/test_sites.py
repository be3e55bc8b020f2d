"""Site detection and alignment, on synthetic features with known classes and sites."""

import pytest
import torch

from gbd_bench.core.errors import GbdError
from gbd_bench.methods.scout import ScoutModel, fit
from tests.methods.scout.helpers import (
    FAST_SETTINGS,
    FIRST_SITE_SIZES,
    SECOND_SITE_SIZES,
    apply_site_shift,
    compute_recalls,
    make_gaussian_features,
    make_site_features,
)


@pytest.fixture(scope="module")
def two_sites():
    features, labels, truth, site = make_site_features(FIRST_SITE_SIZES, SECOND_SITE_SIZES)
    return features, labels, truth, site, fit(features, labels, None, settings=FAST_SETTINGS)


def test_unlabelled_site_is_aligned_by_default(two_sites):
    features, labels, truth, site, result = two_sites
    assert torch.equal(result.site, site)
    assert torch.equal(result.clusters, truth)
    unaligned = fit(features, labels, 5, settings=FAST_SETTINGS.model_copy(update={"sites": False}))
    assert (unaligned.clusters == truth)[site == 1].float().mean() < 0.6


@pytest.mark.parametrize("class_size", [8, 16, 24])
def test_small_site_is_detected(class_size):
    features, labels, _, site = make_site_features(FIRST_SITE_SIZES, [class_size] * 5)
    assert torch.equal(fit(features, labels, 5, settings=FAST_SETTINGS).site, site)


def test_three_sites_are_aligned():
    features, labels, truth, _ = make_site_features(FIRST_SITE_SIZES, SECOND_SITE_SIZES, SECOND_SITE_SIZES)
    assert compute_recalls(truth, fit(features, labels, 5, settings=FAST_SETTINGS).clusters).min() > 0.95


def test_site_specific_class_is_recovered():
    features, labels, truth, _ = make_site_features([100, 80, 60, 0], [60, 50, 40, 50])
    assert compute_recalls(truth, fit(features, labels, 4, settings=FAST_SETTINGS).clusters).min() > 0.95


@pytest.mark.parametrize("stated", [False, True])
@pytest.mark.parametrize("labelled", [(50, 40, 30), (50,)])
def test_single_shifted_class_stays_novel(stated, labelled):
    features, labels, _, site = make_site_features([100, 80, 60], [60], labelled=labelled)
    result = fit(features, labels, 4, settings=FAST_SETTINGS, sites=site if stated else None)
    assert not result.site.any()
    assert torch.equal(result.clusters == result.clusters[-1], site == 1)


def test_two_classes_are_not_two_sites():
    features, labels, truth = make_gaussian_features([150, 100], [60], gap=3)
    assert torch.equal(fit(features, labels, 2, settings=FAST_SETTINGS).clusters, truth)


def test_stated_site_is_aligned_despite_low_separability():
    features, labels, _, site = make_site_features(FIRST_SITE_SIZES, SECOND_SITE_SIZES, strength=0.5)
    assert not fit(features, labels, 5, settings=FAST_SETTINGS).site.any()
    assert torch.equal(fit(features, labels, 5, settings=FAST_SETTINGS, sites=site).site, site)


def test_many_small_stated_sites_do_not_prevent_detection(two_sites):
    features, labels, _, site, _ = two_sites
    clinics = torch.arange(len(labels)) % 20 + 20 * site
    assert torch.equal(fit(features, labels, 5, settings=FAST_SETTINGS, sites=clinics).site, site)


def test_indistinguishable_stated_sites_change_nothing():
    features, labels, _ = make_gaussian_features(FIRST_SITE_SIZES, [50, 40, 30])
    expected = fit(features, labels, 5, settings=FAST_SETTINGS)
    for stated in (torch.arange(len(labels)) % 3, labels.clamp_max(0)):
        assert torch.equal(fit(features, labels, 5, settings=FAST_SETTINGS, sites=stated).novelty, expected.novelty)
    with pytest.raises(GbdError, match="for each of the 310 images"):
        fit(features, labels, 5, sites=labels[1:])


def test_saved_model_recognises_both_sites_and_adapts_to_a_third(two_sites, tmp_path):
    two_sites[-1].model.save(tmp_path / "model.safetensors")
    model = ScoutModel.load(tmp_path / "model.safetensors")
    features, _, truth = make_gaussian_features([30] * 5, [], seed=9)
    for batch in (features, apply_site_shift(features)):
        assert model.for_new_site(batch) == (model, 0)
        assert torch.equal(model.assign(batch[::30]).clusters, truth[::30])

    third = apply_site_shift(features, site=2)
    assert model.assign(third).outlier.all()
    adapted, aligned_count = model.for_new_site(third)
    assert aligned_count == 150
    assert torch.equal(adapted.assign(third).clusters, truth)
    assert adapted.assign(third).outlier.float().mean() < 0.05


def test_batch_of_an_unseen_class_is_not_a_new_site(two_sites):
    model = two_sites[-1].model
    assert model.for_new_site(make_gaussian_features([0] * 5 + [80], [], seed=9)[0]) == (model, 0)
