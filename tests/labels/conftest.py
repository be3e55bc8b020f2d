from pathlib import Path

import pytest

from tests.images.fixtures import write_images
from tests.labels.helpers import IMAGE_NAMES


@pytest.fixture
def directory():
    return write_images(Path("images").absolute(), IMAGE_NAMES)
