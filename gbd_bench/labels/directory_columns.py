"""Use the columns that name an image's directory separately from its file name: `0003.jpg` with `site_b`."""

import re
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path

import pandas as pd

from gbd_bench.io.tables.cells import normalise_path
from gbd_bench.labels.columns import PATIENT_COLUMNS, SITE_COLUMNS, find_columns, list_column_names
from gbd_bench.labels.path_matching import SUBSET_NAMES

type _Tokens = tuple[str, ...]

_DIRECTORY_COLUMNS = ["folder", "folder_name", "subfolder", "directory", "dir", "dir_name"]
_NUMBERED_COLUMNS = [*list_column_names(SITE_COLUMNS), *list_column_names(PATIENT_COLUMNS), "batch", "plate"]
_TOKEN = re.compile(r"[^\W\d_]+|\d+")


def filter_by_directory_columns(
    cells: pd.DataFrame, path_column: str, labels: Collection[str], matches: Sequence[list[str]], root: Path
) -> tuple[list[list[str]], dict[int, str]]:
    """Remove from each row's `matches` the images under `root` that are in another directory than the row states.

    Also return a message suffix, by line, for each row that loses all matches. A column states directories if it has
    a name such as `dir`, or if it holds an ancestor directory of the image or a sibling of one (`site_b` for `site_a`).
    """
    split_name = cache(_split_name)
    ancestors = {
        directory: {split_name(part) for part in [root.parent.name, root.name, *directory.split("/")]} - {()}
        for directory in {name.rpartition("/")[0] for match in matches for name in match}
    }
    all_ancestors = set().union(*ancestors.values())
    paths = cells[path_column].tolist()
    matches = list(matches)
    reasons = {}
    for column in cells.columns.drop(path_column):
        values = set(cells[column].tolist()) - {""}
        is_explicit = bool(find_columns([column], _DIRECTORY_COLUMNS))
        if not (is_explicit or values.isdisjoint(labels)):
            continue  # A label may correct the class directory that contains its image.
        names_by_value = _list_directory_names(column, values, is_explicit)
        stated_names = set().union(*names_by_value.values())
        prefixes = set(map(_get_series_prefix, stated_names)) - {None}
        alternatives = {name for name in all_ancestors if name in stated_names or _get_series_prefix(name) in prefixes}
        if cells[path_column].is_unique:  # Users redraw train and test subsets without moving the files.
            alternatives -= {(name,) for name in SUBSET_NAMES}
        if not (alternatives or is_explicit):
            continue
        for row, value in enumerate(cells[column].tolist()):
            if not (matches[row] and names_by_value.get(value)):
                continue
            path_directories = set(map(split_name, normalise_path(paths[row]).split("/")[:-1]))
            excluded = alternatives - path_directories  # The directories in the path itself take precedence.
            must_match = is_explicit and not path_directories
            matches[row] = [
                name
                for name in matches[row]
                if (directories := ancestors[name.rpartition("/")[0]]) & names_by_value[value]
                or (directories.isdisjoint(excluded) and not must_match)
            ]
            if not matches[row]:
                reasons[cells.index[row]] = f": its {column!r} is {value!r}"
    return matches, reasons


def _list_directory_names(column: str, values: set[str], is_explicit: bool) -> dict[str, set[_Tokens]]:
    """Return the directory names that each value may mean. A number means one only in a column such as `site`."""
    if is_explicit:
        return {value: {_split_name(normalise_path(value).rpartition("/")[2])} - {()} for value in values}
    if find_columns([column], _NUMBERED_COLUMNS):
        return {value: {_split_name(value), _split_name(column)[:1] + _split_name(value)} - {()} for value in values}
    return {value: {_split_name(value)} for value in values if value[0].isalpha() and "/" not in value}


def _split_name(name: str) -> _Tokens:
    """Split `name` so that `Site B`, `siteB` and `site_b` are equal, as are `P007` and `p7`."""
    tokens = _TOKEN.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return tuple(token.lstrip("0") or "0" for token in tokens)


def _get_series_prefix(tokens: _Tokens) -> _Tokens | None:
    """Return `site` for `site_b` or `site12`, and None for a name that ends in a year or long id, like `ham10000`."""
    return tokens[:-1] if len(tokens) > 1 and len(tokens[-1]) <= (2 if tokens[-1].isdecimal() else 1) else None
