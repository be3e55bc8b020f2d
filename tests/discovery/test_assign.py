import json

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file, save_file

from gbd_bench.core.errors import GbdError
from gbd_bench.discovery.assign import assign
from tests.discovery.helpers import COLOURS, get_cohort_by_path, make_colour_pixels


@pytest.fixture
def new_images(tmp_path):
    directory, rng = tmp_path / "new", np.random.default_rng(7)
    directory.mkdir()
    for name in COLOURS:
        Image.fromarray(make_colour_pixels(name, rng)).save(directory / f"{name}.png")
    Image.new("RGB", (32, 32), "white").save(directory / "blank.png")
    return directory


def test_new_images_are_assigned_to_their_cohorts_and_an_outlier_is_flagged(cli, run_discovery, new_images):
    result = run_discovery()
    rows = {row["path"]: row for row in cli("assign", result.report.parent, new_images, "--json").json}
    for name in COLOURS:
        assert rows[f"{name}.png"]["cohort"] == get_cohort_by_path(result)[f"{name}/{name} 0.png"]
    assert [path for path, row in rows.items() if row["fits_none"]] == ["blank.png"]


def test_only_previous_assignments_are_overwritten(cli, run_discovery, new_images, labels_path, tmp_path):
    model = run_discovery().report.parent
    for _ in range(2):
        cli("assign", model, new_images, "--out", tmp_path / "new.csv")
    assert (tmp_path / "new.csv").read_text() == cli("assign", model, new_images).stdout
    before = labels_path.read_text()
    assert "left alone" in cli("assign", model, new_images, "--out", labels_path, code=2).stderr
    assert labels_path.read_text() == before


def test_different_weights_and_invalid_model_cards_are_rejected(run_discovery, new_images, tiny_backbone, tmp_path):
    model = run_discovery().report.parent
    weights = {name: 1.01 * value for name, value in load_file(tiny_backbone).items()}
    save_file(weights, tmp_path / "other.safetensors", metadata={"num_heads": "2"})
    with pytest.raises(GbdError, match="weights"):
        assign(model, new_images, backbone=tmp_path / "other.safetensors")

    card = json.loads((model / "model.json").read_text())
    moved = {"backbone": str(tmp_path / "gone.safetensors")}
    cases = [({"format": 2}, "newer"), ({"cohorts": ["red"]}, "one discovery run"), (moved, "--backbone")]
    for change, message in cases:
        (model / "model.json").write_text(json.dumps(card | change))
        with pytest.raises(GbdError, match=message):
            assign(model, new_images)
    with pytest.raises(GbdError, match=r"no model\.json"):
        assign(new_images, new_images)
