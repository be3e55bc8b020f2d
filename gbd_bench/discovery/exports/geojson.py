"""Export the cohorts of tiles as one GeoJSON document per slide, in the form that QuPath imports."""

import colorsys
import json
import re
from typing import Any

import numpy as np
import pandas as pd

from gbd_bench.core.logging import logger
from gbd_bench.discovery.collection import Collection

_BOUNDS_COLUMNS = ["x", "y", "width", "height"]


def build_slide_geojson(collection: Collection, cohort_table: pd.DataFrame) -> dict[str, str]:
    """Return each slide's GeoJSON by a unique, file-safe slide name. The result is empty if there are no tiles."""
    if not {"slide", "x", "y"} <= set(collection.extra_columns):
        return {}
    tiles = cohort_table[["path", "cohort", "confidence", "novelty", "status"]].join(_get_bounds(collection), on="path")
    tiles = tiles[tiles["slide"] != ""]
    has_bounds = np.isfinite(tiles[_BOUNDS_COLUMNS]).all(axis=1)
    if not has_bounds.all():
        logger.warning(f"{(~has_bounds).sum():,} tiles have no numeric x or y, and are in no GeoJSON file.")
    colours = {name: _generate_colour(index) for index, name in enumerate(sorted(set(cohort_table["cohort"])))}
    documents: dict[str, str] = {}
    used_names: set[str] = set()
    for slide, rows in tiles[has_bounds].groupby("slide"):
        name = re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", str(slide))[:200].strip(" .") or "slide"
        while name.casefold() in used_names:
            name += "_"
        used_names.add(name.casefold())
        features = ",\n".join(json.dumps(_build_feature(tile, colours[tile.cohort])) for tile in rows.itertuples())
        documents[name] = f'{{"type": "FeatureCollection", "features": [\n{features}\n]}}\n'
    return documents


def _get_bounds(collection: Collection) -> pd.DataFrame:
    """Return each tile's slide and bounds by path. A tile without a size in the table is at full resolution."""
    images, columns = collection.images, collection.extra_columns
    bounds = columns.reindex(columns=_BOUNDS_COLUMNS).apply(pd.to_numeric, errors="coerce")
    bounds = bounds.fillna(images[["width", "height"]]).astype(float)
    return bounds.assign(slide=columns["slide"]).set_axis(images["path"])


def _build_feature(tile: Any, colour: list[int]) -> dict[str, Any]:
    left, top, right, bottom = map(round, (tile.x, tile.y, tile.x + tile.width, tile.y + tile.height))
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    measurements = {"confidence": tile.confidence, "novelty": tile.novelty}
    properties = {
        "objectType": "tile",
        "classification": {"name": tile.cohort, "color": colour},  # QuPath rejects a classification without a colour.
        "measurements": {name: value for name, value in measurements.items() if np.isfinite(value)},
        "metadata": {"path": tile.path, "status": tile.status},
    }
    return {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}, "properties": properties}


def _generate_colour(index: int) -> list[int]:
    """Return an RGB colour. Hues advance by the golden angle, so consecutive indices are distinct."""
    return [round(255 * channel) for channel in colorsys.hsv_to_rgb((0.33 + 0.382 * index) % 1, 0.85, 0.9)]
