import shutil

import pytest

from gbd_bench.discovery.discover import discover
from tests.discovery.helpers import make_label_rows, write_colour_images, write_rows


@pytest.fixture
def image_directory(tmp_path):
    yield write_colour_images(tmp_path / "archive")
    shutil.rmtree(tmp_path / "archive")


@pytest.fixture
def labels_path(tmp_path):
    """A table that labels half of the red and half of the green images."""
    rows = [{"path": f"{name}/{name} {n}.png", "label": name} for name in ("red", "green") for n in range(6)]
    return write_rows(tmp_path / "labels.csv", rows)


@pytest.fixture(scope="session")
def first_run(tmp_path_factory, tiny_backbone):
    """A discovery run on `make_label_rows`, for tests that only read it. `image_directory` has the same images."""
    root = tmp_path_factory.mktemp("first")
    directory, labels = write_colour_images(root / "archive"), write_rows(root / "lab.csv", make_label_rows())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GBD_HOME", str(root / "home"))
        return discover(directory, labels, out=root / "out", clusters=5, validate=False, backbone=tiny_backbone)


@pytest.fixture
def run_discovery(image_directory, labels_path, tiny_backbone, tmp_path):
    """Run `discover` on `image_directory`, by default with five clusters and without validation."""

    def run(labels=labels_path, out="out", **options):
        options = {"clusters": 5, "validate": False, "backbone": tiny_backbone} | options
        return discover(image_directory, labels, out=tmp_path / out, **options)

    return run
