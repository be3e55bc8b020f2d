"""Read predictions, and validate them against a split before they are scored."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.logging import logger
from gbd_bench.io.tables.reader import clean_table, read_table
from gbd_bench.scoring.novelty import parse_novelty
from gbd_bench.scoring.score import Score
from gbd_bench.scoring.truth import GroundTruth

MAX_CLUSTER_COUNT = 100_000
_REQUIRED_COLUMNS = (("id", "path"), "prediction")
_NO_NOVELTY_METRICS = "AUROC, AUPR and FPR95 are not computed."

type PredictionSource = str | Path | pd.DataFrame | pd.Series | Mapping[str, object]


@dataclass(frozen=True)
class Predictions:
    """The rows of a predictions table. `images` holds paths if `has_paths`, and otherwise ids.

    `novelty` holds the unparsed cells of that column, or None if the table has none.
    """

    source: str
    images: list[str]
    clusters: list[str]
    row_numbers: list[int]
    has_paths: bool
    novelty: list[str] | None = None

    def resolve_ids(self, dataset: str) -> list[str]:
        """Return the id of each row. A path that matches no image of the prepared `dataset` is returned unchanged."""
        if not self.has_paths:
            return self.images
        from gbd_bench.datasets.manifest import load_manifest  # Lazy, since these import the image libraries.
        from gbd_bench.datasets.path_lookup import resolve_image_ids

        ids = resolve_image_ids(load_manifest(dataset), self.images)
        return [image_id or path for image_id, path in zip(ids, self.images, strict=True)]

    def score(self, truth: GroundTruth) -> Score:
        """Validate the rows against `truth` and score them, with the novelty and the test rows if there are any."""
        rows, test_rows = self._find_rows(truth)
        clusters = np.array(self.clusters, dtype=object)
        return Score(truth, clusters[rows], self._parse_novelty(rows), clusters[test_rows] if test_rows else None)

    def align_clusters(self, truth: GroundTruth) -> np.ndarray:
        """Validate the rows against `truth`, and return the cluster name [n] for each of `truth.ids`."""
        return np.array(self.clusters, dtype=object)[self._find_rows(truth)[0]]

    def _find_rows(self, truth: GroundTruth) -> tuple[list[int], list[int]]:
        """Return the row indices for `truth.ids` and for `truth.test_ids`, of which the table has all or none.

        All invalid rows are reported in one error.
        """
        split = truth.split
        labelled_ids = set(split.labelled_ids)
        ignored_ids = labelled_ids.union(split.unscored, split.left_out)
        ids = self.resolve_ids(split.dataset)
        rows = [row for row, image_id in enumerate(ids) if image_id not in ignored_ids]
        row_by_id = {ids[row]: row for row in rows}
        test_ids = [] if row_by_id.keys().isdisjoint(truth.test_ids) else truth.test_ids
        scored_ids = {*truth.ids, *test_ids}
        id_counts = Counter(ids[row] for row in rows) if len(row_by_id) < len(rows) else Counter()
        errors = {
            "missing": [image_id for image_id in truth.ids if image_id not in row_by_id],
            "missing from the test images": [image_id for image_id in test_ids if image_id not in row_by_id],
            "unknown": [self._describe_row(row) for row in rows if ids[row] not in scored_ids],
            "repeated": [repr(image_id[:80]) for image_id, count in id_counts.items() if count > 1],
            "with an empty prediction": [self._describe_row(row) for row in rows if not self.clusters[row]],
        }
        details = "".join(
            f"\n  {len(items):,} {'id' if len(items) == 1 else 'ids'} {kind}: {format_items(items, 3)}"
            for kind, items in errors.items()
            if items
        )
        if details:
            test_hint = f" and for all or none of its {len(truth.test_ids):,} test images" if truth.test_ids else ""
            raise GbdError(
                f"{self.source} does not fit the split {split.name}, so nothing was scored.{details}\n"
                f"Give one prediction for each of its {len(truth.ids):,} unlabelled images{test_hint}, "
                "or check --split."
            )
        cluster_names = {self.clusters[row] for row in rows}
        if len(cluster_names) > MAX_CLUSTER_COUNT:
            raise GbdError(
                f"{self.source} names {len(cluster_names):,} clusters, and the limit is {MAX_CLUSTER_COUNT:,}. "
                "Check that the prediction column holds clusters, not scores."
            )
        non_integers = sorted(repr(name[:80]) for name in cluster_names if not name.removeprefix("-").isdecimal())
        if 0 < len(non_integers) < len(cluster_names) / 2:
            examples = format_items(non_integers)
            logger.warning(f"Most predictions are integers. The others also count as clusters: {examples}.")
        if ignored_count := len(labelled_ids.intersection(ids)):
            logger.warning(f"Ignored the rows of {ignored_count:,} labelled images: only unlabelled images are scored.")
        return [row_by_id[image_id] for image_id in truth.ids], [row_by_id[image_id] for image_id in test_ids]

    def _parse_novelty(self, rows: list[int]) -> np.ndarray | None:
        """Return the novelty [n] of `rows`. Return None, with a warning, unless every value is a finite number."""
        if (cells := self.novelty) is None:
            return None
        novelty = parse_novelty([cells[row] for row in rows])
        if invalid_rows := sorted(rows[index] for index in np.flatnonzero(~np.isfinite(novelty))):
            examples = ", ".join(f"{cells[row][:80]!r} in row {self.row_numbers[row]}" for row in invalid_rows[:3])
            logger.warning(
                f"{_NO_NOVELTY_METRICS} {self.source} has no finite number under `novelty` for {len(invalid_rows):,} "
                f"of {len(rows):,} unlabelled images, such as {examples}. Write plain numbers such as 1234.5."
            )
            return None
        return novelty

    def _describe_row(self, row: int) -> str:
        return f"{self.images[row][:80]!r} in row {self.row_numbers[row]}"


def read_predictions(source: PredictionSource, name: str = "The predictions table") -> Predictions:
    """Read `source`: a table file, a DataFrame with the same columns, or a mapping from id to cluster.

    Messages refer to a file by its path, and to any other source by `name`.
    """
    if isinstance(source, str | Path):
        name, table = str(source), _read_columns(partial(read_table, source, _REQUIRED_COLUMNS))
    else:
        if not isinstance(source, pd.DataFrame):
            pairs = [(key, convert_to_builtin(value)) for key, value in source.items()]
            source = pd.DataFrame(pairs, columns=["id", "prediction"], dtype=object)
        table = _read_columns(partial(clean_table, source, name, _REQUIRED_COLUMNS))
    image_column = "id" if "id" in table else "path"
    if "novelty" in table:
        table = table[(table[image_column] != "") | (table["prediction"] != "")]  # Drops a row with only a novelty.
    if table.empty:
        raise GbdError(f"{name} has no rows. Give one prediction for each unlabelled image.")
    images, clusters = table[image_column].tolist(), table["prediction"].tolist()
    novelty = table["novelty"].tolist() if "novelty" in table else None
    return Predictions(name, images, clusters, table.index.tolist(), image_column == "path", novelty)


def convert_to_builtin(value: object) -> object:
    """Convert an array or a tensor to a list or a scalar. Its string form would otherwise become a cluster name."""
    return value.tolist() if hasattr(value, "tolist") else value


def _read_columns(read: Callable[[list[str]], pd.DataFrame]) -> pd.DataFrame:
    """Call `read` with the optional columns. Omit an unreadable `novelty` column, such as a repeated one."""
    try:
        return read(["novelty"])
    except GbdError as error:
        table = read([])
        logger.warning(f"{_NO_NOVELTY_METRICS} {error}")
        return table
