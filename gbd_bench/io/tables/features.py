"""Read feature matrices from Parquet, NumPy and HDF5 files, arrays and DataFrames, and write them as Parquet."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gbd_bench.core.errors import GbdError, format_items

_ORIGIN_METADATA_KEY = "gbd-bench origin"
_KEY_BY_COLUMN = {"path": "path", "paths": "path", "id": "id", "ids": "id"}
_LABEL_COLUMNS = ("label", "class", "target", "y")


@dataclass(frozen=True)
class FeatureMatrix:
    """One feature vector per image.

    Attributes:
        values: [image_count, feature_count].
        key: "path" or "id", whichever `names` contains for each row. None for a bare array, which has no names.
        origin: Identifies the extractor, if `embed` wrote the table.
    """

    values: NDArray[np.float32]
    key: str | None = None
    names: list[str] = field(default_factory=list)
    origin: str | None = None


def read_features(path: Path) -> FeatureMatrix:
    readers = {".parquet": _read_parquet, ".npz": _read_npz, ".h5": _read_hdf5, ".hdf5": _read_hdf5}
    if path.suffix.lower() not in readers:
        raise GbdError(f"{path} is not a table of features. Give a .parquet, .npz or .h5 file.")
    try:
        return readers[path.suffix.lower()](path)
    except GbdError:
        raise
    except Exception as error:  # The three libraries share no base class of errors.
        raise GbdError(f"{path} cannot be read as a table of features: {error}") from error


def convert_to_feature_matrix(table: Any) -> FeatureMatrix:
    """Copy `table`, which is a DataFrame or an array-like of shape [image_count, feature_count]."""
    try:
        if not isinstance(table, pd.DataFrame):
            return FeatureMatrix(_convert_values(np.asarray(table), "The array of features"))
        if str(table.index.name).lower() in _KEY_BY_COLUMN:
            table = table.reset_index(drop=table.index.name in table)
        key_columns = {name: table[name].map(str, "ignore") for name in table if str(name).lower() in _KEY_BY_COLUMN}
        arrow_table = pa.Table.from_pandas(table.assign(**key_columns).rename(columns=str), preserve_index=False)
        return _parse_arrow_table(arrow_table, "The DataFrame of features", table.attrs.get(_ORIGIN_METADATA_KEY))
    except (ValueError, TypeError, RuntimeError, pa.ArrowException) as error:
        raise GbdError(f"The features are not rows of numbers: {error}") from error


def convert_to_frame(features: FeatureMatrix) -> pd.DataFrame:
    """Return a DataFrame with the columns `path` and `features`, which has an array in each cell."""
    frame = pd.DataFrame({"path": features.names, "features": list(features.values)})
    frame.attrs[_ORIGIN_METADATA_KEY] = features.origin
    return frame


def encode_parquet(features: FeatureMatrix) -> bytes:
    """Return a Parquet file with the columns `path` and `features`, which has a list of floats in each cell."""
    row_count, feature_count = features.values.shape
    array_type = pa.ListArray if features.values.size < 2**31 else pa.LargeListArray
    lists = array_type.from_arrays(np.arange(row_count + 1) * feature_count, features.values.reshape(-1))
    columns = {"path": features.names, "features": lists}
    table = pa.table(columns, metadata={_ORIGIN_METADATA_KEY: features.origin or ""})
    pq.write_table(table, buffer := io.BytesIO(), use_dictionary=False, row_group_size=8192)
    return buffer.getvalue()


def _read_parquet(path: Path) -> FeatureMatrix:
    table = pq.read_table(path)
    origin = (table.schema.metadata or {}).get(_ORIGIN_METADATA_KEY.encode(), b"").decode()
    return _parse_arrow_table(table, str(path), origin or None)


def _read_npz(path: Path) -> FeatureMatrix:
    with np.load(path) as arrays:
        try:
            return _parse_arrays(arrays, str(path))
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
    raise GbdError(f"{path} has pickled objects, which are not safe to load. Save the names as `np.array(names, str)`.")


def _read_hdf5(path: Path) -> FeatureMatrix:
    import h5py

    with h5py.File(path, "r") as file:
        return _parse_arrays(file, str(path))


def _parse_arrays(arrays: Mapping[str, Any], source: str) -> FeatureMatrix:
    key, key_column, feature_column = _find_columns(list(arrays), source)
    if feature_column is None:
        raise GbdError(f"{source} has no array `features`. It has: {format_items(arrays, 10)}.")
    cells = np.asarray(arrays[key_column]).reshape(-1).tolist()
    names = [cell.decode() if isinstance(cell, bytes) else str(cell) for cell in cells]
    values = _convert_values(np.asarray(arrays[feature_column]), source)
    if len(names) != len(values):
        raise GbdError(f"{source} has {len(names):,} entries in `{key_column}` but {len(values):,} in `features`.")
    return FeatureMatrix(values, key, names)


def _parse_arrow_table(table: pa.Table, source: str, origin: str | None) -> FeatureMatrix:
    key, key_column, feature_column = _find_columns(table.column_names, source)
    names = pc.cast(table[key_column], pa.string()).fill_null("").to_pylist()
    if not names:
        raise GbdError(f"{source} has no rows.")
    if feature_column is None:
        return FeatureMatrix(_stack_float_columns(table.drop_columns(key_column), source), key, names, origin)
    cells = table[feature_column]
    if not hasattr(cells.type, "value_type"):
        raise GbdError(f"Each cell of `features` in {source} must be a list of numbers, not {cells.type}.")
    lengths = pc.list_value_length(cells).fill_null(0).to_numpy()
    modal_length = int(np.bincount(lengths).argmax())
    if invalid := [names[row] for row in np.flatnonzero(lengths != modal_length)]:
        raise GbdError(
            f"In {source}, most rows have {modal_length} features, but not those of {format_items(invalid)}."
        )
    values = pc.list_flatten(cells).to_numpy()
    return FeatureMatrix(_convert_values(values.reshape(len(names), -1), source), key, names, origin)


def _stack_float_columns(table: pa.Table, source: str) -> NDArray[np.float32]:
    """Read one column per feature. Reject columns that may be class indices, which a method must not see."""
    types = {column.name: column.type for column in table.schema if not column.name.startswith("__index_level_")}
    float_columns = [name for name in types if pa.types.is_floating(types[name])]
    label_columns = {name for name in float_columns if name.lower() in _LABEL_COLUMNS}
    suspect_columns = [name for name in types if pa.types.is_integer(types[name]) or name in label_columns]
    if suspect_columns or not float_columns:
        cause = f"{format_items(suspect_columns)} may not be features" if suspect_columns else "no columns of floats"
        raise GbdError(
            f"{source} has no column `features`, and {cause}. Give that column, with a list of numbers in each row, "
            "or only a column of floats for each feature."
        )
    return _convert_values(np.column_stack([table[name].to_numpy() for name in float_columns]), source)


def _find_columns(names: list[str], source: str) -> tuple[str, str, str | None]:
    """Return "path" or "id", the name of that column, and the name of the `features` column if there is one."""
    original_names = {name.strip().lower(): name for name in names}
    for column, key in _KEY_BY_COLUMN.items():
        if column in original_names:
            return key, original_names[column], original_names.get("features")
    raise GbdError(f"{source} needs `path` or `id` to identify the image of a row. It has: {format_items(names, 10)}.")


def _convert_values(values: NDArray, source: str) -> NDArray[np.float32]:
    if values.ndim != 2 or not values.size or values.dtype.kind not in "fiub":
        raise GbdError(f"{source} needs a row of numbers for each image, not {values.dtype} of shape {values.shape}.")
    with np.errstate(over="ignore"):  # Overflow is reported later, with the other rows that are not finite.
        return values.astype(np.float32, order="C")
