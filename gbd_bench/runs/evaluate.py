"""Score predictions on a split, which is inferred from the ids if it is not specified."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import cast

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.datasets.directory import list_prepared_datasets
from gbd_bench.runs.result import PREDICTIONS_FILE, SPLIT_FILE, Result, read_result
from gbd_bench.scoring.arrays import Array, is_array, read_arrays
from gbd_bench.scoring.predictions import Predictions, PredictionSource, read_predictions
from gbd_bench.scoring.score import Score
from gbd_bench.scoring.truth import GroundTruth
from gbd_bench.splits.catalogue import attach_integrity_mismatches, find_local_splits, load_split
from gbd_bench.splits.split import Split, read_split
from gbd_bench.splits.suite import is_frozen, list_frozen_names, load_frozen_splits


def evaluate(
    predictions: PredictionSource | Array,
    split: str | Path | Split | None = None,
    *,
    novelty: Array | None = None,
    test_predictions: Array | None = None,
) -> Score:
    """Score predictions under the protocol's single matching.

    Args:
        predictions: A CSV, TSV or Parquet file or a DataFrame with the columns `id` (or `path`) and
            `prediction`, and optionally `novelty`; a mapping from id to cluster; the directory of a finished run; or
            an array, list or tensor in the order of `split.ids` or of `split.unlabelled_ids`. A table or a mapping
            has all test images or none.
        split: A split, its file, or a name such as `gastrovision/longtail`. Without it, the ids must be the
            unlabelled set of exactly one split among the frozen ones and those under `./splits`.
        novelty: With an array of predictions, a score in either order that is higher for novel images.
        test_predictions: With an array of predictions, the clusters in the order of `split.test_ids`.

    Raises:
        GbdError: If an id is missing, unknown or repeated, or a prediction is empty.

    Example:
        >>> score = evaluate("predictions.csv", "gastrovision/longtail")
        >>> score.all, score.old, score.new, score.metrics["intervals"]
    """
    if is_array(predictions):
        if split is None:
            raise GbdError("An array has no ids from which to infer the split. Pass `split`.")
        split = load_split(split)
        return read_arrays(split, predictions, novelty, test_predictions).score(GroundTruth.from_split(split))
    if novelty is not None or test_predictions is not None:
        raise GbdError(
            "`novelty` and `test_predictions` need an array of predictions. "
            "In a table, add a column `novelty` and a row for each test image."
        )
    if isinstance(predictions, str | Path) and (directory := Path(predictions)).is_dir():
        return score_run(directory, load_split(split) if split else find_run_split(directory, read_result(directory)))
    table = read_predictions(cast(PredictionSource, predictions))
    truth = GroundTruth.from_split(_infer_split(table) if split is None else load_split(split))
    return table.score(truth)


def score_run(run_directory: Path, split: Split) -> Score:
    return read_predictions(run_directory / PREDICTIONS_FILE).score(GroundTruth.from_split(split))


def find_run_split(run_directory: Path, result: Result, candidate: Split | None = None) -> Split:
    """Return the split that `result` records: the copy in `run_directory`, `candidate`, or a frozen or local one."""
    record = result.split
    if (copy_path := run_directory / SPLIT_FILE).is_file():
        candidates = [read_split(copy_path)]
    else:
        candidates = ([candidate] if candidate else []) + _list_splits(record.dataset)
    for split in candidates:
        if record.identity == split.identity:
            return split
        if record.identity is None and record.fingerprint == split.fingerprint:
            # Format 1 did not store the integrity mismatches of a split with the right ids, only `frozen`.
            if is_frozen(split) and not record.frozen:
                return split.model_copy(update={"departures": ["The run's images differed from our pins."]})
            return split if record.frozen or not record.content else attach_integrity_mismatches(split)
    raise GbdError(
        f"The split of the run in {run_directory} ({record.dataset}/{record.setting}, {record.fingerprint[:12]}) "
        "is neither frozen nor under ./splits. Give its file with --split."
    )


def _list_splits(dataset: str) -> list[Split]:
    """Return the distinct splits of `dataset`, the frozen ones first."""
    splits_by_identity: dict[str, Split] = {}
    for split in (*load_frozen_splits(dataset), *find_local_splits(dataset).values()):
        splits_by_identity.setdefault(split.identity, split)
    return list(splits_by_identity.values())


def _infer_split(table: Predictions) -> Split:
    """Return the only split whose unlabelled set `table` covers. An id names its dataset, so few files are read."""
    if table.has_paths:
        datasets = list_prepared_datasets()
    else:
        datasets = [Counter(image.rpartition("-")[0] for image in table.images).most_common(1)[0][0]]
    comparisons = []  # Per split: the numbers of missing and of extra ids, and the split.
    for dataset in datasets:
        with suppress(GbdError):  # Paths can be ambiguous in a dataset that they do not belong to.
            ids = set(table.resolve_ids(dataset))
            for split in _list_splits(dataset):
                scored_ids = set(split.unlabelled_ids)
                extra_ids = ids.difference(scored_ids, split.unscored, split.test_ids)
                comparisons.append((len(scored_ids - ids), len(extra_ids), split))
    matches: dict[str, Split] = {}
    for missing_count, extra_count, split in comparisons:
        if missing_count == extra_count == 0:
            matches.setdefault(split.fingerprint, split)  # Splits with equal fingerprints give equal scores.
    if len(matches) == 1:
        return attach_integrity_mismatches(*matches.values())
    if matches:
        names = format_items((f"{split.name} ({split.fingerprint[:12]})" for split in matches.values()), 20)
        raise GbdError(f"The ids in {table.source} fit {len(matches)} splits: {names}. Choose with --split.")
    if not comparisons:
        names = format_items([*map(str, find_local_splits()), *list_frozen_names()], 30)
        hint = "Paths need the dataset to be prepared" if table.has_paths else "Use the ids of the split file"
        raise GbdError(
            f"No split holds the images in {table.source}, such as {table.images[0][:80]!r}. "
            f"{hint}, and give that file with --split if it is none of these candidates: {names}."
        )
    lines = "".join(
        f"\n  {split.name}: {missing_count:,} missing, {extra_count:,} labelled or unknown"
        for missing_count, extra_count, split in sorted(comparisons, key=lambda counts: counts[0] + counts[1])
    )
    raise GbdError(
        f"The ids in {table.source} are not the unlabelled set of any split. The candidates:{lines}\n"
        "Name the split with --split, which ignores rows for labelled images and lists the invalid ids."
    )
