"""Read the `metadata.csv`, `.jsonl` or `.parquet` files that label the images of a Hugging Face imagefolder."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gbd_bench.io.tables.reader import MissingColumnError, read_table
from gbd_bench.labels.columns import find_columns
from gbd_bench.labels.label_table import SourceTable
from gbd_bench.labels.options import TableOptions
from gbd_bench.labels.sources.tables import parse_table

_FILE_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")


def read_metadata_tables(images: Mapping[str, str], options: TableOptions) -> list[SourceTable]:
    """Read the metadata files in the directories of the `images`. Each applies to the images below its directory."""
    names_by_directory: dict[str, list[str]] = {}
    for name in images:
        names_by_directory.setdefault(name.rpartition("/")[0], []).append(name)
    descendants: dict[Path, list[tuple[int, list[str]]]] = {}  # Image names, and the length of their prefix up to it.
    for names in names_by_directory.values():
        parts = names[0].split("/")
        for height, ancestor in enumerate(Path(images[names[0]]).parents[: len(parts)], 1):
            descendants.setdefault(ancestor, []).append((sum(len(part) + 1 for part in parts[:-height]), names))

    tables = []
    for path in filter(Path.is_file, (directory / name for directory in sorted(descendants) for name in _FILE_NAMES)):
        try:
            cells = read_table(path, [options.path_column or "file_name"], all_columns=True, verbatim=True)
        except MissingColumnError:
            continue  # The file belongs to another program.
        if not cells.empty:
            full_names = {name[start:]: name for start, names in descendants[path.parent] for name in names}
            files = {relative_name: images[name] for relative_name, name in full_names.items()}
            path_column = options.path_column or find_columns(cells, ["file_name"])[0]
            table_options = replace(options, path_column=path_column, skip_missing=True)
            table = parse_table(cells, str(path), files, table_options, root=None, embedded=True)
            tables.append(replace(table, rows=table.rows.rename(index=full_names, level="path")))
    return tables
