from dataclasses import fields

import pytest
import torch
from safetensors.torch import load_file, save_file

from gbd_bench.clustering.linear import Projection, SiteAlignment
from gbd_bench.clustering.outliers import OutlierDetector
from gbd_bench.core.errors import GbdError
from gbd_bench.methods.scout import ScoutModel
from gbd_bench.methods.scout import model as model_module
from tests.methods.scout.helpers import (
    make_gaussian_features,
)


def test_saved_model_assigns_new_images_and_flags_outliers(long_tail, tmp_path):
    features, _, _, result = long_tail
    result.model.save(tmp_path / "model.safetensors")
    model = ScoutModel.load(tmp_path / "model.safetensors")
    assert torch.equal(model.assign(features).clusters, result.clusters)
    assert torch.allclose(model.embed(features), result.embedding, atol=1e-5)
    new_features, _, truth = make_gaussian_features([20] * 7, [], seed=1)
    clusters, _, _, outlier = model.assign(new_features)
    assert torch.equal(clusters[truth < 6], truth[truth < 6])
    assert not outlier[truth < 6].any()
    assert outlier[truth == 6].float().mean() > 0.8


@pytest.mark.parametrize(
    ("metadata", "message"),
    [({"format": "3"}, "newer format"), ({"format": "1", "probe": "x"}, "another version"), (None, "not a")],
)
def test_incompatible_model_files_are_rejected(long_tail, tmp_path, metadata, message):
    path = tmp_path / "model.safetensors"
    long_tail[-1].model.save(path)
    save_file(load_file(path), tmp_path / "other.safetensors", metadata)
    with pytest.raises(GbdError, match=message):
        ScoutModel.load(tmp_path / "other.safetensors")


@pytest.mark.parametrize(
    ("dataclass_type", "keys"),
    [
        (ScoutModel, model_module._MODEL_KEYS),
        (Projection, model_module._PROJECTION_KEYS),
        (SiteAlignment, model_module._ALIGNMENT_KEYS),
        (OutlierDetector, model_module._DETECTOR_KEYS),
    ],
)
def test_every_tensor_field_has_a_safetensors_key(dataclass_type, keys):
    nested_fields = {"projection", "alignment", "outlier_detector"}
    assert {field.name for field in fields(dataclass_type)} - nested_fields == keys.keys()
