"""Convert arrays of predictions, which have no ids, to a predictions table."""

from typing import Any, Protocol

import pandas as pd

from gbd_bench.core.errors import GbdError
from gbd_bench.scoring.predictions import Predictions, convert_to_builtin, read_predictions
from gbd_bench.splits.split import Split


class SupportsToList(Protocol):
    """A NumPy array or a tensor. Matching it by this method avoids importing torch."""

    def tolist(self) -> Any: ...


type Array = SupportsToList | list[Any] | tuple[Any, ...]


def is_array(source: object) -> bool:
    """Return whether `source` holds values without ids. A Series has ids unless its index holds integers."""
    if isinstance(source, pd.Series):
        return pd.api.types.is_integer_dtype(source.index)
    return isinstance(source, list | tuple) or (hasattr(source, "tolist") and not isinstance(source, pd.DataFrame))


def read_arrays(split: Split, predictions: Any, novelty: Array | None, test_predictions: Array | None) -> Predictions:
    """Pair the arrays with the ids of `split`. Messages number the rows from 1, in the order of `unlabelled_ids`."""
    ids = split.unlabelled_ids
    columns = {"id": ids, "prediction": _select_unlabelled(predictions, "predictions", split)}
    if novelty is not None:
        columns["novelty"] = _select_unlabelled(novelty, "novelty", split)
    frame = pd.DataFrame(columns, dtype=object)
    if test_predictions is not None:
        values, test_ids = _convert_to_list(test_predictions, "test_predictions"), split.test_ids
        if len(values) != len(test_ids):
            raise GbdError(
                f"`test_predictions` has {len(values):,} values, but the split {split.name} has {len(test_ids):,} test "
                "images. Give one value for each of `split.test_ids`, in that order."
            )
        frame = pd.concat([frame, pd.DataFrame({"id": test_ids, "prediction": values}, dtype=object)])
    return read_predictions(frame, "The array")


def _select_unlabelled(array: Array, parameter: str, split: Split) -> list[Any]:
    """Return the values for `split.unlabelled_ids`. The length of `array` shows whether it covers all `split.ids`."""
    values, unlabelled_ids = _convert_to_list(array, parameter), split.unlabelled_ids
    if len(values) == len(unlabelled_ids):
        return values
    if len(values) != len(ids := split.ids):
        hint = " Pass the clusters of the test images as `test_predictions`." if split.test_ids else ""
        raise GbdError(
            f"`{parameter}` has {len(values):,} values, but the split {split.name} needs {len(ids):,} in the order of "
            f"`split.ids`, or {len(unlabelled_ids):,} in the order of `split.unlabelled_ids`.{hint}"
        )
    value_by_id = dict(zip(ids, values, strict=True))
    return [value_by_id[image_id] for image_id in unlabelled_ids]


def _convert_to_list(array: Array, parameter: str) -> list[Any]:
    values = convert_to_builtin(array)
    if isinstance(values, list | tuple):
        values = [convert_to_builtin(value) for value in values]
        if not any(isinstance(value, list | tuple) for value in values):
            return values
    raise GbdError(
        f"`{parameter}` must be a one-dimensional array, list or tensor, with one value for each image. "
        "Concatenate batches, and reduce per-cluster scores, for example with `argmax(1)`."
    )
