"""A second site among real images, with the features that `discover` uses."""

from functools import cache

import numpy as np
import pytest
import torch

from benchmarks.scout_sites import TwoSiteSample, compute_novel_f1
from gbd_bench.methods.scout import ScoutSettings, fit

pytestmark = pytest.mark.reference
FOUR_RESTARTS = ScoutSettings(restarts=4)


@cache
def load_sample(directory, image_count):
    """Return a sample that memoises its features, since each test has a separate data directory."""
    sample = TwoSiteSample(directory, image_count)
    sample.extract_features = cache(sample.extract_features)
    return sample


@pytest.fixture
def blood(shared):
    return load_sample(shared / "data/images/blood_pbc", 400)


def compute_accuracy(sample, shift, seed, **overrides):
    labels = sample.draw_labels(seed)
    result = fit(
        sample.extract_features(shift), labels, sample.class_count, seed, FOUR_RESTARTS.model_copy(update=overrides)
    )
    return sample.compute_accuracy(result.clusters, labels.numpy() < 0)


def test_alignment_recovers_the_accuracy_lost_to_a_second_site(blood):
    # With this few images, accuracy varies by several points between draws.
    before, after = (
        np.mean([compute_accuracy(blood, shift, seed) for seed in range(3)]) for shift in ("None", "Colour and blur")
    )
    assert compute_accuracy(blood, "Colour and blur", 0, sites=False) + 15 < before - 5 < after


def test_a_class_of_another_colour_stays_novel(blood):
    # Only the eosinophils of the second site are recoloured. They differ from the others in nothing else.
    tinted = torch.from_numpy(blood.second_site_mask & (blood.class_names[blood.classes] == "eosinophil"))
    features = torch.where(tinted[:, None], blood.extract_features("Colour and blur"), blood.extract_features("None"))
    result = fit(features, blood.draw_labels(0), settings=FOUR_RESTARTS)
    assert not result.site.any()
    cohort = result.clusters == result.clusters[tinted].mode().values
    assert (cohort & tinted).sum() / (cohort | tinted).sum() > 0.8


@pytest.mark.parametrize("seed", range(3))
def test_a_class_that_only_the_second_site_has_gets_a_cluster(blood, seed):
    assert compute_novel_f1(blood, "Colour and blur", blood.class_names.tolist().index("platelet"), seed) > 80


def test_weakly_separated_site_is_detected(shared):
    sample = load_sample(shared / "data/images/dermoscopy_ham10000", 600)
    for seed in range(3):
        site = fit(sample.extract_features("Contrast"), sample.draw_labels(seed), 7, settings=FOUR_RESTARTS).site
        assert (site.numpy() == sample.second_site_mask).mean() > 0.9


def test_groups_that_all_have_labels_are_not_aligned(shared):
    sample = load_sample(shared / "data/images/endoscopy_gastrovision", 400)
    for seed in range(3):
        labels = sample.draw_labels(seed)
        assert not fit(sample.extract_features("None"), labels, 4, settings=FOUR_RESTARTS).site.any()
