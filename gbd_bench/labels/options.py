"""Define `TableOptions`, the user's options for reading label tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # A repeated `prepare` takes less time than importing pandas.
    from pandas import DataFrame

type LabelSource = str | Path | DataFrame | Sequence[str | Path | DataFrame]

NO_COLUMN = "none"


@dataclass(frozen=True)
class TableOptions:
    """How to read a label table. A column that is None is detected by its common names.

    Attributes:
        label_column, patient_column: `none` reads no labels, or groups no images.
        skip_missing: Whether to skip rows that match no image, as in the master table of a larger dataset.
        folder_labels: Whether `prepare` labels by directory even if a table exists or was used before.
    """

    path_column: str | None = None
    label_column: str | None = None
    patient_column: str | None = None
    skip_missing: bool = False
    folder_labels: bool = False


DEFAULT_TABLE_OPTIONS = TableOptions()


def list_label_sources(labels: LabelSource | None) -> list[str | Path | DataFrame]:
    """Return `labels` as a list of zero or more tables."""
    if labels is None or isinstance(labels, str | Path):
        return [labels] if labels else []
    return list(labels) if isinstance(labels, Sequence) else [labels]
