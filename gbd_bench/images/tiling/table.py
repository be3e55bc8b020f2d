"""Define and read `tiles.csv`, the table that `tile` writes next to its tiles."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from gbd_bench.core.ownership import OutputKind
from gbd_bench.images.tiling.directories import find_tile_outputs
from gbd_bench.io.tables.reader import MissingColumnError, read_table

TILES_FILE = "tiles.csv"
COORDINATE_COLUMNS = ["x", "y", "width", "height"]
COLUMNS = ["path", "slide", *COORDINATE_COLUMNS]
TILE_TABLE = OutputKind.from_table_header("a table of tiles", "(\ufeff)?" + ",".join(COLUMNS))


def read_tile_tables(root: Path, images: Mapping[str, str], excluded: Sequence[object]) -> dict[str, pd.DataFrame]:
    """Return the tables under `root` by path, except those in `excluded`, without the rows of deleted `images`."""
    excluded_paths = {Path(source).resolve() for source in excluded if isinstance(source, str | Path)}
    outputs = find_tile_outputs(images.items())
    tables = {}
    for output in sorted(outputs | {""}):
        path = root / output / TILES_FILE
        if not path.is_file() or path.resolve() in excluded_paths:
            continue
        try:
            table = read_table(path, COLUMNS[:4], all_columns=True, verbatim=True)
        except MissingColumnError:
            continue
        if output:
            table["path"] = output + table["path"]
        if output and len(outputs) > 1:  # Slides in different outputs may share a name.
            table["slide"] = output.replace("/", "_") + table["slide"]
        table = table[table["path"].isin(images.keys())]
        if not table.empty:
            tables[str(path)] = table
    return tables
