"""Recognise the directories that `tile` wrote, one for each slide."""

import re
from collections.abc import Iterable
from pathlib import Path

GRID_FILE = ".tiles.json"
_TILE_NAME = re.compile(r"x\d+_y\d+\.\w+")


def find_slide_directories(images: Iterable[tuple[str, str]]) -> set[str]:
    """Return the directories in the names of `images`, which are (name, file) pairs, that contain a slide's tiles."""
    first_tiles: dict[str, str] = {}
    for name, file in images:
        directory, _, file_name = name.rpartition("/")
        if directory not in first_tiles and _TILE_NAME.fullmatch(file_name):
            first_tiles[directory] = file
    return {directory for directory, file in first_tiles.items() if Path(file).with_name(GRID_FILE).is_file()}


def find_tile_outputs(images: Iterable[tuple[str, str]]) -> set[str]:
    """Return the directories that were an `--out` of `tile`, each with a trailing `/`. The root is ""."""
    return {directory[: directory.rfind("/") + 1] for directory in find_slide_directories(images) if directory}
