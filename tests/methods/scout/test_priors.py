import numpy as np
import pytest
import torch

from gbd_bench.clustering.linear import Projection
from gbd_bench.methods.scout.priors import estimate_class_priors
from tests.methods.scout.helpers import (
    FIRST_SITE_SIZES,
    SECOND_SITE_SIZES,
    WIDTH,
    make_gaussian_features,
    make_site_features,
)


@pytest.mark.parametrize("labelled", [[200, 150, 100], [40, 30, 20], [320, 45, 100]])
def test_class_sizes_are_estimated_for_any_label_frequency(labelled):
    sizes = [400, 300, 200]
    features, labels, truth = make_gaussian_features([*sizes, 250], labelled)
    points = Projection.fit(features, 60)(features)
    priors = estimate_class_priors(points, labels, 3)
    assert priors.unlabelled_counts.numpy() == pytest.approx(np.subtract(sizes, labelled), rel=0.15)
    assert (priors.probabilities.argmax(1) == truth).float().mean() > 0.9


def test_class_sizes_include_images_that_were_not_eligible_for_labelling():
    features, labels, _, site = make_site_features(FIRST_SITE_SIZES, SECOND_SITE_SIZES, strength=0)
    priors = estimate_class_priors(features / WIDTH, labels, 3, site == 0)
    assert torch.allclose(priors.unlabelled_counts, torch.tensor([110.0, 90, 70]), rtol=0.2)
