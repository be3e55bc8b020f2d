"""Read the images and labels of a Hugging Face dataset from its Parquet shards."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unicodedata import normalize

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.progress import track_progress
from gbd_bench.images.scan import find_common_directory, find_export_directories
from gbd_bench.io.archives import ensure_derived_directory, require_data_disk_space
from gbd_bench.io.filesystem import walk_files
from gbd_bench.io.images.reader import is_image
from gbd_bench.io.tables.cells import normalise_column_name, normalise_path
from gbd_bench.labels.columns import LABEL_COLUMNS, list_column_names
from gbd_bench.labels.label_table import SourceTable
from gbd_bench.labels.options import TableOptions
from gbd_bench.labels.sources.tables import parse_table, read_cells

_MAX_FIGURE_COUNT = 100  # With more images than a dataset card could show, a source is an image directory.
_INDEX_FILE = "index.json"
_SHARD_SUFFIX = re.compile(r"(-\d+-of-\d+.*)?\.parquet$")


def find_image_shards(source: Path) -> list[Path]:
    """Return the Parquet files under `source` that have an image column, or none if it is an image directory."""
    if source.is_file():
        return [source] if source.suffix.lower() == ".parquet" else []
    other_files, image_names = [], []
    for name, file in walk_files(source) if source.is_dir() else ():
        if name.lower().endswith((".parquet", ".md")):
            other_files.append((name, file))
        elif is_image(name, file):
            image_names.append(name)
            if len(image_names) > _MAX_FIGURE_COUNT:
                return []
    shards = {name: Path(file) for name, file in other_files if name.lower().endswith(".parquet")}
    exports = find_export_directories(other_files)
    if not all(name.startswith(exports) for name in [*image_names, *shards]):
        shards = {name: shard for name, shard in shards.items() if not name.startswith(exports)}
    return sorted(filter(_find_image_column, shards.values()))


def extract_parquet_images(shards: Sequence[Path], extraction_directory: Path) -> dict[str, str]:
    """Extract the images of `shards` unless that was done before, and return each one's file by key, in row order."""
    directory = ensure_derived_directory(shards, extraction_directory, lambda target: _write_images(shards, target))
    return {key: f"{directory}{os.sep}{file}" for key, file, *_ in json.loads((directory / _INDEX_FILE).read_bytes())}


def read_parquet_labels(shards: Sequence[Path], images: dict[str, str], options: TableOptions) -> SourceTable:
    """Read the other columns of `shards` as a label table of their `images`."""
    cells = pd.concat(map(_read_scalar_columns, shards), ignore_index=True)
    cells = cells.rename(columns=lambda name: "lab_path" if name.lower() == "path" else name)
    options = replace(options, path_column="path")
    source = format_items((shard.name for shard in shards), 1)
    cells = read_cells(cells.assign(path=list(images)), source, options)
    return parse_table(cells, source, images, options, root=None, embedded=True)


@contextmanager
def _open_shard(shard: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(shard) as file:
            yield file
    except pa.ArrowException as error:
        raise GbdError(f"{shard} is a damaged Parquet file ({error}). Download it again.") from None


def _find_image_column(shard: Path) -> str | None:
    with _open_shard(shard) as file:
        structs = [field for field in file.schema_arrow if pa.types.is_struct(field.type)]
    names = [field.name for field in structs if field.type.get_field_index("bytes") >= 0]
    return "image" if "image" in names else next(iter(names), None)


def _write_images(shards: Sequence[Path], directory: Path) -> None:
    """Write numbered files and their index. Keys are the stored paths if those are unique, else `<split>/<row>`."""
    byte_count = sum(shard.stat().st_size for shard in shards)
    require_data_disk_space(directory, byte_count)
    prefix_length = len(find_common_directory([shard.as_posix() for shard in shards]))
    row_counts: Counter[str] = Counter()
    paths, positions = [], []
    with track_progress("Unpacking", byte_count) as advance:
        for shard in shards:
            split = normalize("NFC", _SHARD_SUFFIX.sub("", shard.as_posix()[prefix_length:]))
            for image in _iterate_images(shard):
                if not (image and image["bytes"]):
                    raise GbdError(f"{shard} has rows without the bytes of an image. Give the images' directory.")
                row_counts[split] += 1
                positions.append(f"{split}/{row_counts[split]}")
                paths.append(normalise_path(image.get("path") or ""))
                (directory / str(len(paths))).write_bytes(image["bytes"])
            advance(shard.stat().st_size)
    if not paths:
        raise GbdError(f"{format_items(shards)} holds no rows.")
    keys = paths if all(paths) and len(set(paths)) == len(paths) else positions
    (directory / _INDEX_FILE).write_text(json.dumps([(key, str(number)) for number, key in enumerate(keys, 1)]))


def _iterate_images(shard: Path) -> Iterator[dict[str, Any] | None]:
    if (column := _find_image_column(shard)) is None:
        raise GbdError(f"{shard} has no image column. If it lists labels, give it with --labels.")
    with _open_shard(shard) as file:
        for batch in file.iter_batches(64, columns=[column]):
            yield from batch[column].to_pylist()


def _read_scalar_columns(shard: Path) -> pd.DataFrame:
    """Read the columns that could be labels or patients, with the integers of a `ClassLabel` replaced by its names."""
    with _open_shard(shard) as file:
        schema = file.schema_arrow
        labels = set(map(normalise_column_name, list_column_names(LABEL_COLUMNS)))
        names = [
            field.name
            for field in schema
            if normalise_column_name(field.name) in labels or not (field.type.num_fields or "binary" in str(field.type))
        ]
        columns, rows = file.read(names).to_pydict(), range(file.metadata.num_rows)
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    for name, values in columns.items():
        classes = features[name].get("names") if isinstance(features.get(name), dict) else None
        if (classes or normalise_column_name(name) in labels) and pa.types.is_integer(schema.field(name).type):
            names_by_code = {-1: None, **dict(enumerate(classes or ()))}
            columns[name] = [names_by_code.get(value, value) for value in values]
    return pd.DataFrame(columns, rows, dtype=object)
