"""Test Scout's `turns` setting. The oracle is invariance: a rotated image gets the same novelty score."""

from itertools import compress

import numpy as np
import pytest
from PIL import Image

from gbd_bench import assign, discover
from gbd_bench.core.errors import GbdError

TRANSFORMS = {
    "original": np.array,
    "rotated_90": np.rot90,
    "rotated_180": lambda pixels: np.rot90(pixels, 2),
    "mirrored": np.fliplr,
}


@pytest.fixture
def image_root(tmp_path):
    """Write twelve images, with one subdirectory for each of `TRANSFORMS`."""
    coarse_pixels = np.random.default_rng(0).integers(0, 256, (12, 4, 4, 3), dtype=np.uint8)
    for name, transform in TRANSFORMS.items():
        (tmp_path / name).mkdir()
        for index, pixels in enumerate(coarse_pixels):
            Image.fromarray(transform(pixels).repeat(64, 0).repeat(64, 1)).save(tmp_path / name / f"{index}.png")
    return tmp_path


@pytest.mark.parametrize(
    ("command", "rotation_count", "expected_invariances"),
    [("discover", 1, []), ("discover", 4, ["rotated_90", "rotated_180"]), ("run", 2, ["rotated_180"])],
)
def test_a_model_is_invariant_to_its_rotations_but_not_to_mirroring(
    cli, image_root, toy, tiny_backbone, command, rotation_count, expected_invariances
):
    source = [toy] if command == "run" else [image_root / "original", "--clusters", 3, "--no-validate"]
    cli(command, *source, "--backbone", tiny_backbone, "--set", f"turns={rotation_count}", "--out", "out")
    original, *transformed = (assign("out", image_root / name)["novelty"] for name in TRANSFORMS)
    is_equal = [np.allclose(original, novelty, atol=2e-4) for novelty in transformed]
    assert list(compress(list(TRANSFORMS)[1:], is_equal)) == expected_invariances


def test_precomputed_features_cannot_be_rotated(image_root):
    with pytest.raises(GbdError, match=r"no images to (turn|rotate)"):
        discover(image_root / "original", out=image_root / "out", features=np.eye(12), settings={"turns": 2})
