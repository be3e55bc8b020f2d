"""Read a `--classes` table, which declares the taxonomy and normal status of a user's classes."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.logging import logger
from gbd_bench.io.tables.cells import clean_cell
from gbd_bench.io.tables.reader import read_table
from gbd_bench.labels.taxonomy import ClassInfo

_NORMAL_FLAGS: dict[str, bool | None] = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "normal"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n", "abnormal"], False),
    "": None,
}
_SCIENTIFIC_FLAG = re.compile(r"^([01])(?:[.,]0+)?e[+-]?0+$")  # Spreadsheets and NumPy may write 1 as `1.0e+00`.
_MISSING_VALUE_NAMES = {"na", "n/a", "nan", "none", "null", "-1", "?", "unknown", "unlabelled", "unlabeled"}


def read_classes(path: str | Path) -> dict[str, ClassInfo]:
    """Return the declared classes by name. The row order determines the order of siblings."""
    table = read_table(path, ["class", ("parent", "normal")])
    classes: dict[str, ClassInfo] = {}
    child_counts: Counter[str] = Counter()
    for line, name, parent, normal in table.reindex(columns=["class", "parent", "normal"], fill_value="").itertuples():
        if not name:
            raise GbdError(f"{path}, line {line}, names no class. Fill it in or remove the row.")
        if name in classes:
            raise GbdError(f"{path}, line {line}, repeats the class {name!r}. Keep one row for each class.")
        if (flag := _SCIENTIFIC_FLAG.sub(r"\1", normal.lower())) not in _NORMAL_FLAGS:
            raise GbdError(f"{path}, line {line}, has {normal!r} under `normal`. Write 1 or 0, or yes or no.")
        parent = "/".join(filter(None, map(str.strip, parent.replace("\\", "/").split("/"))))
        classes[name] = ClassInfo(name=name, parent=parent, order=child_counts[parent], normal=_NORMAL_FLAGS[flag])
        child_counts[parent] += 1
    return classes


def resolve_classes(labels: Collection[str], declared: dict[str, ClassInfo] | None) -> list[ClassInfo]:
    """Return the `ClassInfo` of each of `labels`, and warn of labels that are probably mistakes."""
    spelling_counts = Counter(label.casefold() for label in labels)
    if variants := sorted((label for label in labels if spelling_counts[label.casefold()] > 1), key=str.casefold):
        logger.warning(f"These classes differ only in case, and are kept apart: {format_items(variants, 10)}.")
    if declared is None:
        if suspects := format_items(repr(label) for label in sorted(labels) if label.lower() in _MISSING_VALUE_NAMES):
            logger.warning(f"Reading {suspects} as a class. Only a blank label means unlabelled.")
        return [ClassInfo(name=label, order=order) for order, label in enumerate(sorted(labels))]

    cells = {label: clean_cell(label) for label in sorted(labels)}  # A directory `3.0` is `3` in a table.
    unused = sorted(declared.keys() - cells.values())
    if missing := [repr(label) for label, cell in cells.items() if cell not in declared]:
        hint = f" Its rows without images are {format_items(map(repr, unused))}." if unused else ""
        raise GbdError(f"The --classes table has no row for {format_items(missing, 10)}. Add or correct them.{hint}")
    if unused:
        logger.warning(f"Left out classes that have no images: {format_items(unused, 10)}.")
    return [declared[cell].model_copy(update={"name": label}) for label, cell in cells.items()]
