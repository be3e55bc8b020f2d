"""Run `tile` and `discover` on a generated pyramidal slide, and check the coordinates in the GeoJSON export.

    python -m benchmarks.slide [--size 20000] [--backbone NAME_OR_FILE]

Peak memory is the sum over a command and its workers. Ten tiles of each of two stains are labelled.
"""

import argparse
import json
import tempfile
from pathlib import Path

import pandas as pd

from benchmarks.processes import profile_process
from tests.images.slides import get_dominant_stain, write_slide


def tabulate_regions(geojson_path: Path, slide_size: int) -> pd.DataFrame:
    """Cross-tabulate each exported tile's cohort with the slide's content at its coordinates."""
    cohorts, regions = [], []
    for feature in json.loads(geojson_path.read_text())["features"]:
        (left, top), (right, _), *_ = feature["geometry"]["coordinates"][0]
        stain, coverage = get_dominant_stain(slide_size, left, top, right - left)
        cohorts.append(feature["properties"]["classification"]["name"])
        if coverage == 1:
            regions.append(stain)
        else:
            regions.append("edge" if coverage else "background")
    return pd.crosstab(cohorts, regions, rownames=["cohort"], colnames=["region"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=20_000, help="The slide's width and height in pixels")
    parser.add_argument("--backbone")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        tile_directory, labels_path, run_directory = directory / "tiles", directory / "labels.csv", directory / "run"
        slide = write_slide(directory / "slide.svs", arguments.size, steps=(1, 4, 16))
        options = ["--home", directory / "home"]
        _, peak_bytes = profile_process("-m", "gbd_bench", "tile", slide, "--out", tile_directory, *options)
        tiles = pd.read_csv(tile_directory / "tiles.csv")
        print(f"tile      {len(tiles):,} tiles, peak {peak_bytes / 1e6:,.0f} MB")

        stains = [get_dominant_stain(arguments.size, tile.x, tile.y, tile.width) for tile in tiles.itertuples()]
        tiles[["label", "coverage"]] = stains
        labelled_tiles = tiles[tiles["coverage"] == 1].groupby("label").sample(10, random_state=0)
        labelled_tiles[["path", "label"]].to_csv(labels_path, index=False)
        options += ["--labels", labels_path, "--out", run_directory]
        if arguments.backbone:
            options += ["--backbone", arguments.backbone]
        _, peak_bytes = profile_process("-m", "gbd_bench", "discover", tile_directory, *options)
        print(f"discover  peak {peak_bytes / 1e6:,.0f} MB")
        print(tabulate_regions(run_directory / "geojson/slide.geojson", arguments.size))


if __name__ == "__main__":
    main()
