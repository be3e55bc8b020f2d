import pytest

from gbd_bench.datasets.custom import prepare_custom_dataset
from gbd_bench.splits.make import make_split
from tests.images.fixtures import CLASS_TABLE, write_class_directories


@pytest.fixture
def lab(tmp_path):
    """The prepared dataset `lab`: 24 images in 5 classes with a taxonomy."""
    (tmp_path / "classes.csv").write_text(CLASS_TABLE)
    return prepare_custom_dataset("lab", write_class_directories(tmp_path / "cells"), classes=tmp_path / "classes.csv")


@pytest.fixture
def split(lab):
    return make_split("lab", "longtail")
