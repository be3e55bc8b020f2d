from pathlib import Path

from gbd_bench.images.image_set import ImageSet
from gbd_bench.labels.merge import merge_tables
from gbd_bench.labels.options import TableOptions
from gbd_bench.labels.sources.tables import parse_tables, read_tables

IMAGE_NAMES = ["a.png", "b.png", "c.png", "d.png"]


def write_table(text, name="labels.csv"):
    Path(name).write_text(text.replace(" | ", "\n"), encoding="utf-8")
    return name


def read_labels(directory, *texts, **overrides):
    """Merge `texts` for the images in `directory`. A text is a CSV table with ` | ` between its lines."""
    sources = [write_table(text, f"{n}.csv") if isinstance(text, str) else text for n, text in enumerate(texts, 1)]
    options = TableOptions(**overrides)
    table = merge_tables(parse_tables(read_tables(sources, options), ImageSet.scan(directory).files, options), options)
    return table.reindex(sorted(table.paths))


def get_labels(manifest):
    return manifest.images.set_index("key")["class"].to_dict()
