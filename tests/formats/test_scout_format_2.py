"""A Scout model of format 2, with two sites and an outlier detector, fitted to five Gaussian classes."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file

from gbd_bench import assign
from gbd_bench.methods.scout import ScoutModel
from tests.formats.helpers import assert_columns_match

pytestmark = pytest.mark.usefixtures("release_files")

OPTIONAL_TENSORS = {
    *("site_weights", "site_bias", "stretch", "shift", "transport"),
    *("slopes", "intercepts", "sphering", "means", "references", "blend", "offset"),
    *("sample", "sample_clusters"),
}


@pytest.mark.parametrize("batch", ["fitted-sites", "new-site"])
def test_assignments_confidences_and_outlier_flags_are_unchanged(batch, expected):
    features = np.load(f"scout/{batch}.npy")
    Path("batch").mkdir()
    for index in range(len(features)):
        Image.new("RGB", (8, 8), (index, 0, 0)).save(f"batch/{index:03}.png")
    assert_columns_match(assign("scout", "batch", features=features), expected[batch])


def test_loading_and_saving_keeps_every_tensor_under_its_key():
    with safe_open("scout/scout.safetensors", "pt") as file:
        assert file.metadata()["format"] == "2"
    expected = load_file("scout/scout.safetensors")
    assert expected.keys() >= OPTIONAL_TENSORS
    ScoutModel.load("scout/scout.safetensors").save("copy.safetensors")
    torch.testing.assert_close(load_file("copy.safetensors"), expected, atol=0, rtol=0)
