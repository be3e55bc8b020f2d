"""Synthetic features with known classes and sites, for the tests of Scout."""

import torch
from scipy.optimize import linear_sum_assignment

from gbd_bench.methods.scout import ScoutSettings

FAST_SETTINGS = ScoutSettings(restarts=4, iterations=6)
WIDTH = 60
FIRST_SITE_SIZES = [100, 80, 60, 40, 30]
SECOND_SITE_SIZES = [60, 50, 40, 30, 20]


def make_gaussian_features(sizes, labelled, *, seed=0, gap=1.2, stain=0.0):
    """Return the features, labels and true classes of Gaussian classes whose centres are scaled by `gap`.

    The first `labelled[k]` images of class k are labelled. `stain` scales a binary factor independent of the class.
    """
    centres = gap * torch.randn(len(sizes), WIDTH, generator=torch.Generator().manual_seed(99))
    generator = torch.Generator().manual_seed(seed)
    truth = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    features = centres[truth] + torch.randn(len(truth), WIDTH, generator=generator)
    features += stain * torch.randn(len(truth), 1, generator=generator).sign() * torch.randn(WIDTH, generator=generator)
    labels = torch.full_like(truth, -1)
    for index, count in enumerate(labelled):
        labels[(truth == index).nonzero()[:count, 0]] = index
    return features, labels, truth


def apply_site_shift(features, site=1, strength=3.0):
    """Scale and shift every feature, to simulate another scanner."""
    generator = torch.Generator().manual_seed(site)
    gain = (0.2 * torch.randn(WIDTH, generator=generator)).exp()
    return features * gain + strength * torch.randn(WIDTH, generator=generator)


def make_site_features(first_sizes, *other_sizes, labelled=(50, 40, 30), strength=3.0):
    """Return features, labels, true classes and sites from each site's class sizes. Only site 0 has labels."""
    parts = [make_gaussian_features(first_sizes, labelled)]
    for site, sizes in enumerate(other_sizes, 1):
        features, labels, truth = make_gaussian_features(sizes, [], seed=site)
        parts.append((apply_site_shift(features, site, strength), labels, truth))
    sites = torch.cat([torch.full_like(truth, site) for site, (_, _, truth) in enumerate(parts)])
    features, labels, truth = (torch.cat(column) for column in zip(*parts, strict=True))
    return features, labels, truth, sites


def compute_recalls(truth, clusters):
    """Return each class's recall under the best matching of clusters to classes."""
    table = torch.zeros(int(truth.max()) + 1, 50).index_put_((truth, clusters), torch.tensor(1.0), True)
    return table[linear_sum_assignment(table, maximize=True)] / table.sum(1)
