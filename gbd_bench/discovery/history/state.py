"""Define `DiscoveryState`, which a discovery run passes to the next but must keep out of its shareable page."""

from pathlib import Path
from typing import Literal

import pandas as pd
from pydantic import BaseModel

from gbd_bench.core.errors import GbdError
from gbd_bench.core.formats import NewerFormatError, parse_stored_json

# Columns of a review export: the id of its discovery run, and the label that an image had before its rejection.
RUN_ID_COLUMN = "gbd_round"
FORMER_LABEL_COLUMN = "label_before_rejection"

type LabelRecord = tuple[str, str, str]  # Path, label, status.


class DiscoveryState(BaseModel):
    """What the next discovery run needs to know of this one. The field names are stored JSON keys.

    Attributes:
        last_number: The highest N of any cohort `novel-N`, in this run or a previous one.
        files: The columns path, alias, cohort, label and status, with a row for every file, readable or not.
        columns: The other columns of the label tables, in the same rows.
        prototypes: The paths of the most typical images of each unnamed cohort.
        superseded: The rows of label tables that a review has since changed.
    """

    format: Literal[1] = 1
    id: str
    last_number: int
    files: dict[str, list[str]]
    columns: dict[str, list[str]]
    prototypes: dict[str, list[str]]
    superseded: list[LabelRecord]

    def get_column(self, name: str) -> pd.Series[str]:
        """Return the column `name` of `files`, indexed by path."""
        return pd.Series(self.files[name], self.files["path"], dtype=object)


def read_state_file(path: Path) -> DiscoveryState | None:
    """Return None if `path` is absent or invalid. Raise if it has a newer format."""
    try:
        return parse_stored_json(DiscoveryState, path.read_bytes(), path)
    except NewerFormatError:
        raise
    except OSError, GbdError:
        return None
