from types import SimpleNamespace

import torch

from gbd_bench.methods.base import Problem
from gbd_bench.methods.scout import Scout, ScoutModel
from tests.methods.scout.helpers import FAST_SETTINGS, WIDTH, make_gaussian_features


def test_method_uses_the_run_seed_and_saves_its_model(tmp_path):
    features, labels, _ = make_gaussian_features([200], [])  # One Gaussian, which each seed partitions differently.

    def predict_clusters(seed):
        method = Scout(FAST_SETTINGS, Problem(WIDTH, known_classes=0, classes=4))
        prediction = method.predict(SimpleNamespace(seed=seed, labels=labels, probe=lambda _: features))
        method.save(tmp_path)
        return prediction.clusters

    first, other_seed, repeated = map(predict_clusters, (0, 1, 0))
    assert torch.equal(first, repeated)
    assert not torch.equal(first, other_seed)
    assert torch.equal(ScoutModel.load(tmp_path / "scout.safetensors").assign(features).clusters, repeated)
