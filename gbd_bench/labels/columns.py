"""Find the columns of a label table that hold the image path, the label, the patient and the site."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.io.tables.cells import normalise_column_name
from gbd_bench.io.tables.excel import require_calculated_cells
from gbd_bench.labels.options import NO_COLUMN, TableOptions

# Column names in descending priority. Two columns in one tier are ambiguous, unless their values are equivalent.
type Tiers = Sequence[Sequence[str]]


def _add_id_suffixes(*names: str) -> list[str]:
    return [f"{name}{suffix}" for name in names for suffix in ("", "_id", "_no", "_number", "_code")]


_UNCOMMON_PATIENT_NAMES = [
    *(f"{name}_{suffix}" for suffix in ("uid", "nr", "num", "identifier") for name in ("patient", "subject")),
    *("subj", "subj_id", "pt_id", "individual", "individual_id", "bcr_patient_barcode", "case_submitter_id"),
    *("patient_name", "subject_name"),
]
PATH_COLUMNS: Tiers = (
    ["path"],
    [
        *("file_name", "file", "image", "image_id", "image_name", "image_path", "image_file", "file_path"),
        *("image_file_name", "image_file_path", "image_index", "img", "img_id", "img_name", "img_path"),
        *("file_id", "isic_id", "id_code", "picture", "photo", "sop_instance_uid"),
    ],
    ["id", "name"],
)
LABEL_COLUMNS: Tiers = (
    ["label"],
    ["class"],
    [
        *("dx", "diagnosis", "diagnostic", "labels", "class_name", "label_name", "class_label", "category"),
        *("finding", "finding_labels", "cell_type", "ground_truth"),
    ],
    ["target", "grade", "level", "class_id"],
)
PATIENT_COLUMNS: Tiers = (
    ["patient"],
    ["patient_id"],
    [*_add_id_suffixes("patient", "subject", "participant", "person", "donor", "animal", "mouse"), "pid", "pat_id"],
    ["mrn", "medical_record_number"],
    *([name] for name in _UNCOMMON_PATIENT_NAMES),
    _add_id_suffixes("case"),
    ["group"],
    ["lesion_id"],
)
_SITE_NAMES = ("site", "centre", "center", "hospital", "institution", "clinic")
SITE_COLUMNS: Tiers = [[name] for name in (*_add_id_suffixes(*_SITE_NAMES), *(f"{name}_name" for name in _SITE_NAMES))]
_SLIDE_COLUMNS: Tiers = [[name] for name in ("slide", "slide_id", "slide_name", "wsi", "wsi_id")]
_RESERVED_NAMES = ("path", "rejected", "conflict")
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False, "": False}


@dataclass(frozen=True)
class ColumnMapping:
    """The column that has each role in one table. `one_hot` columns are the alternative to a `label` column."""

    label: str | None
    one_hot: list[str]
    patient: str | None
    site: str | None
    slide: str | None

    def __str__(self) -> str:
        labels = f"labels from {self.label!r}" if self.label else "no labels"
        if self.one_hot:
            labels = f"labels from the one-hot columns {format_items(self.one_hot, 10)}"
        patients = f"patients from {self.patient!r}" if self.patient else "no patients (see --patient-column)"
        return f"{labels}, {patients}, sites from {self.site!r}" if self.site else f"{labels}, {patients}"

    def rename_columns(self, table: pd.DataFrame, source: str) -> pd.DataFrame:
        """Return `label`, `patient` and the other columns in lower case, with `lab_` before a name already in use."""
        labels = table[self.label] if self.label else ""
        if self.one_hot:
            labels = _decode_one_hot(table[self.one_hot], source)
        patients = table[self.patient] if self.patient else ""
        renamed = pd.DataFrame({"label": labels, "patient": patients}, table.index, dtype=object)
        for column in table:
            if column not in (self.label, self.patient, *self.one_hot) or column == self.slide:
                name = {self.slide: "slide", self.site: "site"}.get(column, column.lower())
                renamed[f"lab_{name}" if name in renamed or name in _RESERVED_NAMES else name] = table[column]
        return renamed


def resolve_column_mapping(table: pd.DataFrame, source: str, options: TableOptions, need_labels: bool) -> ColumnMapping:
    """Assign roles to the columns of `table`, which excludes the path column."""

    def get_grouping(name: str) -> object:
        return pd.factorize(table[name])[0].tolist()

    slide = select_column(table, source, "patient", _SLIDE_COLUMNS)
    site = select_column(table, source, "site", SITE_COLUMNS)
    is_tile_table = bool(slide) and {"x", "y"} <= set(map(str.lower, table))
    candidates = table.drop(columns=find_columns(table, [options.label_column or ""]))
    non_empty = [name for name in find_columns(candidates, list_column_names(PATIENT_COLUMNS)) if table[name].any()]
    if non_empty and not options.patient_column:  # A template's empty `patient` must not hide `subject_id`.
        candidates = table[non_empty]
    patient = select_column(candidates, source, "patient", PATIENT_COLUMNS, options.patient_column, get_grouping)
    if not (patient or options.patient_column):
        patient = slide
    tiers = LABEL_COLUMNS[:-1] if is_tile_table else LABEL_COLUMNS  # A tile's `level` is its pyramid level.
    label = select_column(table.drop(columns=patient or []), source, "label", tiers, options.label_column)
    if label or options.label_column or is_tile_table:
        return ColumnMapping(label, [], patient, site, slide)

    unassigned = [name for name in table if name not in (patient, site, slide)]
    if one_hot := _find_one_hot_columns(table[unassigned]):
        for name in unassigned:  # Any of them may be a class.
            require_calculated_cells(table[name].items(), f"column {name!r}", source)
    elif need_labels and unassigned:
        raise GbdError(
            f"{source} has no column 'label', nor one with another common name. {_describe_header(table)} "
            f"Choose one with --label-column, or pass `--label-column {NO_COLUMN}`."
        )
    return ColumnMapping(None, one_hot, patient, site, slide)


def list_column_names(tiers: Tiers, requested: str | None = None) -> tuple[str, ...]:
    return (requested,) if requested else tuple(chain.from_iterable(tiers))


def find_columns(header: Iterable[str], names: Iterable[str]) -> list[str]:
    """Return the columns in `header` that match one of `names`, ignoring case and separators."""
    keys = set(map(normalise_column_name, names))
    return [column for column in header if normalise_column_name(column) in keys]


def select_column(
    table: pd.DataFrame,
    source: str,
    role: str,
    tiers: Tiers,
    requested: str | None = None,
    key: Callable[[str], object] | None = None,
) -> str | None:
    """Return the `requested` column, or the best in `tiers`. Columns with equal values, or `key`, are equivalent."""
    key = key or (lambda name: table[name].tolist())
    for names in [[requested]] if requested else tiers:
        columns = [requested] if requested and requested in table else find_columns(table, names)
        if not requested and len(columns) > 1:
            columns = [name for name in columns if table[name].any()] or columns
        if any(key(name) != key(columns[0]) for name in columns[1:]):
            raise GbdError(
                f"{source} has several columns that could hold the {role}: {format_items(map(repr, columns))}. "
                f"Choose one with --{role}-column."
            )
        if columns:
            return columns[0]
    if requested and requested.lower() != NO_COLUMN:
        raise GbdError(f"{source} has no column {requested!r}. {_describe_header(table)} Correct --{role}-column.")
    return None


def _describe_header(table: pd.DataFrame) -> str:
    return f"Its other columns are {format_items((repr(name[:40]) for name in table), 20) or 'none'}."


def _parse_boolean(cell: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(cell.replace(",", ".")))
    except ValueError:
        return _BOOLEANS.get(cell.lower())


def _find_one_hot_columns(table: pd.DataFrame) -> list[str]:
    """Return the mostly Boolean columns, if there are several. One invalid cell must not drop a class silently."""
    columns = []
    for name in table:
        counts = table[name][table[name] != ""].value_counts()
        if 2 * sum(count for cell, count in counts.items() if _parse_boolean(cell) is not None) > counts.sum():
            columns.append(name)
    return columns if len(columns) > 1 else []


def _decode_one_hot(table: pd.DataFrame, source: str) -> pd.Series[str]:
    flags = table.apply(lambda cells: cells.map({cell: _parse_boolean(cell) for cell in cells.unique()}))
    if len(invalid_cells := np.argwhere(flags.isna().to_numpy())):
        row, column = invalid_cells[0]
        raise GbdError(
            f"{source}, line {table.index[row]}, has {table.iat[row, column]!r} under the one-hot column "
            f"{table.columns[column]!r}. Write 1 or 0, or choose the labels with --label-column."
        )
    flags = flags.astype(bool)
    class_counts = flags.sum(axis=1)
    if len(lines := class_counts.index[class_counts > 1]):
        raise GbdError(
            f"{source}, line {lines[0]}, marks several classes: {format_items(flags.columns[flags.loc[lines[0]]])}. "
            "An image has one label. Add a column with it, or choose one with --label-column."
        )
    return flags.idxmax(axis=1).astype(object).where(class_counts == 1, "")
