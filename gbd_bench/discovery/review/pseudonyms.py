"""Select the label columns that the review page may contain, and replace their values with pseudonyms."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import pandas as pd

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.discovery.collection import Collection
from gbd_bench.io.tables.cells import normalise_column_name
from gbd_bench.labels.label_table import PSEUDONYM_PATTERN, LabelTable

# Columns that describe where or how an image was acquired. Any other could leak information even under pseudonyms,
# such as which images share a test result.
_ACQUISITION_COLUMN_PATTERN = re.compile(
    "(patient|site|slide|scanner|microscope|endoscope|camera|device|instrument|machine|manufacturer|vendor"
    "|stain|batch|plate|protocol|magnification|lab|source|operator|video)(id|name|model|type|no|number)?"
)


@dataclass(frozen=True)
class PageColumn:
    """A label column in the review page.

    Attributes:
        codes: Each image's index in `values`, or -1.
        values: The `real_values` if the column `is_shown`, otherwise their pseudonyms.
        is_grouping: Whether any value repeats.
    """

    name: str
    codes: list[int]
    values: list[str]
    real_values: list[str]
    is_shown: bool
    is_grouping: bool

    def to_page_data(self) -> dict[str, Any]:
        flags = {"shown": self.is_shown, "groups": self.is_grouping}
        return {"column": self.name, "codes": self.codes, "values": self.values} | flags


def require_columns(table: LabelTable, shown_names: Sequence[str]) -> None:
    """Raise unless `table` has values in each of the columns `shown_names`."""
    names = [name for name, column in table.extra_columns.items() if column.any()]
    keys = set(map(normalise_column_name, names))
    if unknown_names := [repr(name) for name in shown_names if normalise_column_name(name) not in keys]:
        raise GbdError(
            f"--show-column names {format_items(unknown_names)}, which the labels lack. "
            f"Their other columns are read as: {format_items(map(repr, names), 20) or 'none'}."
        )


def select_page_columns(collection: Collection, shown_names: Sequence[str]) -> list[PageColumn]:
    """Return the columns `shown_names`, and under pseudonyms the acquisition columns that may explain a cohort."""
    shown_keys = set(map(normalise_column_name, shown_names))
    page_columns: list[PageColumn] = []
    for name, column in collection.extra_columns.items():
        key = normalise_column_name(name)
        is_shown, is_grouping = key in shown_keys, name in collection.grouping_columns
        if not (is_shown or (is_grouping and _ACQUISITION_COLUMN_PATTERN.fullmatch(key))):
            continue
        codes, real_values = (array.tolist() for array in pd.factorize(column.mask(column == "")))
        # Skip a column that duplicates another, as `patient_name` may `patient`. The site filter needs its column.
        if is_shown or key == "site" or all(codes != other.codes for other in page_columns):
            values = real_values if is_shown else _create_pseudonyms(name, column, collection.images["alias"])
            page_columns.append(PageColumn(name, codes, values, real_values, is_shown, is_grouping))
    return page_columns


def _create_pseudonyms(name: str, column: pd.Series[str], aliases: pd.Series[str]) -> list[str]:
    """Derive each value's pseudonym from its first image, so that it reveals nothing and is stable across runs."""
    first_aliases = aliases[column != ""].groupby(column, sort=False).first()
    digests = [hashlib.sha256(f"{name} {alias}".encode()).hexdigest() for alias in first_aliases]
    prefix_length = next(length for length in count(5) if len({digest[:length] for digest in digests}) == len(digests))
    return [
        value if PSEUDONYM_PATTERN.fullmatch(value) else f"hidden-{digest[:prefix_length]}"
        for value, digest in zip(first_aliases.index, digests, strict=True)
    ]


def build_pseudonym_table(collection: Collection, page_columns: list[PageColumn], hide_names: bool) -> pd.DataFrame:
    """Return the real value of each pseudonym in the page or in its export."""
    rows = [
        (value, column.name, real_value)
        for column in page_columns
        for value, real_value in zip(column.values, column.real_values, strict=True)
        if value != real_value
    ]
    if hide_names:
        rows += [(f"Image {number}", "path", path) for number, path in enumerate(collection.images["path"], 1)]
        rows += [(alias, "path", path) for alias, path in collection.all_files[["alias", "path"]].to_numpy()]
    return pd.DataFrame(rows, columns=["stand_in", "column", "value"])
