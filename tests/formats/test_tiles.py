"""`.tiles.json` of an interrupted `tile`, which wrote one of six tiles."""

from pathlib import Path

import pytest

from gbd_bench import GbdError, tile
from tests.formats.helpers import assert_columns_match

pytestmark = pytest.mark.usefixtures("release_files")


def test_tiling_resumes_from_the_stored_grid(expected):
    first_tile = Path("tiles/slide/x0_y0.png")
    modification_time = first_tile.stat().st_mtime_ns
    table = tile("slide.png", "tiles", size=16, downsample=2, min_tissue=0)
    assert_columns_match(table, expected["tiles"])
    assert all(Path("tiles", path).is_file() for path in table["path"])
    assert first_tile.stat().st_mtime_ns == modification_time


def test_other_settings_are_refused_with_the_stored_ones():
    with pytest.raises(GbdError, match="--size 16 --downsample 2 --min-tissue 0"):
        tile("slide.png", "tiles", size=32, min_tissue=0)
