"""Compare two methods, with a confidence interval that covers both seeds and images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gbd_bench.core.errors import GbdError, format_items, make_unknown_name_error
from gbd_bench.leaderboard.board import REFERENCE_BOARD_DIRECTORY, Board
from gbd_bench.leaderboard.entry import Entry, ScoreSummary
from gbd_bench.leaderboard.gather import gather_entries
from gbd_bench.leaderboard.intervals import Estimate, compute_estimates
from gbd_bench.leaderboard.submission import SUBMISSION_FILE, Run, find_differing_settings, list_warnings
from gbd_bench.leaderboard.variants import slugify
from gbd_bench.runs.result import COST
from gbd_bench.scoring.metrics import CLASS_COUNT_METRICS, LOWER_IS_BETTER, METRICS
from gbd_bench.splits.split import Split


@dataclass(frozen=True)
class Comparison:
    """The differences of method B from method A.

    Attributes:
        splits: For each common split: its `split` name and `fingerprint`; the number of `seeds` of A and of B, and
            the seeds of each that `collapsed`; an item for each key of `METRICS`; the `cost`; and the `classes`, in
            descending order of the absolute difference in recall. A metric is None unless every run has it. Otherwise
            it has the means `a` and `b` and the `difference` b - a; the 95% `interval`, what it `covers` and its
            `p_value`, or None for each; and the side that is `better` if the interval excludes 0. `cost` has the
            means `a` and `b` and their `difference` for each key of `COST`, with None for what is not recorded.
        cautions: Which runs collapsed or have warnings, what the intervals do not cover, and how the conditions differ.
    """

    a: str
    b: str
    splits: list[dict[str, Any]]
    cautions: list[str]


def compare(
    a: str | Path, b: str | Path, split: str | Path | Split | None = None, folder: str | Path = "leaderboard"
) -> Comparison:
    """Compare two methods on every split that both cover.

    Args:
        a, b: A run directory, a directory of one method's runs, a predictions file, a submission directory or an
            entry name. `DIRECTORY:METHOD` selects one method of a sweep, as in `runs:simgcd-scan`.
        split: The split of predictions files. By default, it is inferred from each file's ids.
        folder: The leaderboard in which to look up entry names, before the reference board.
    """
    entries = entry_a, entry_b = [_load_entry(str(source), split, folder) for source in (a, b)]
    indices_a, indices_b = (entry.run_indices_by_split for entry in entries)
    common_splits = [identity for identity in indices_a if identity in indices_b]
    if not common_splits:
        names = [format_items({f"{run.split} ({run.split_key[:8]})" for run in entry.runs}) for entry in entries]
        raise GbdError(f"{a} covers {names[0]} and {b} covers {names[1]}. Compare results on one split.")
    cautions = []
    if any(len(indices[identity]) == 1 for indices in (indices_a, indices_b) for identity in common_splits):
        cautions.append("Where a side has one seed, the interval leaves out how its seeds vary. Run three or more.")
    track_a, track_b = (entry.description.get_track({}) for entry in entries)
    if track_a != track_b:
        cautions.append(f"The conditions differ: {track_a.title} against {track_b.title}.")
    if grid_sides := [name for name, entry in zip("AB", entries, strict=True) if entry.description.selection == "grid"]:
        cautions.append(
            f"{' and '.join(grid_sides)} ran in a grid that was scored on hidden labels. "
            "The p-values do not allow for choosing its best point."
        )
    if setting_names := find_differing_settings(entry_a.runs, entry_b.runs):
        cautions.append(f"The runs also differ in {format_items(setting_names)}.")
    if excluded_count := len(indices_a.keys() ^ indices_b.keys()):
        cautions.append(f"Splits that only one side covers are left out ({excluded_count}).")
    splits = []
    for identity in common_splits:
        runs = [entry.get_runs(identity) for entry in entries]
        collapsed_seeds = [sorted(run.seed for run in side if run.collapse) for side in runs]
        scores = compare_on_split(entry_a.get_summaries(identity), entry_b.get_summaries(identity))
        splits.append(scores | {"collapsed": collapsed_seeds, "cost": _compare_costs(*runs)})
        cautions += [
            f"{name} collapsed on {run.split}, seed {run.seed}. {' '.join(run.collapse)} Do not rely on this result."
            for name, side in zip("AB", runs, strict=True)
            for run in side
            if run.collapse
        ]
        cautions += [
            f"{name} has a warning on {side[0].split}. {warning}"
            for name, side in zip("AB", runs, strict=True)
            for warning in list_warnings(side)
        ]
    return Comparison(str(a), str(b), splits, cautions)


def compare_on_split(runs_a: list[ScoreSummary], runs_b: list[ScoreSummary]) -> dict[str, Any]:
    """Return the scores in one item of `Comparison.splits` from the runs of A and of B on one split."""
    truth, estimates = runs_a[0].truth, compute_estimates(runs_b, runs_a)
    metrics: dict[str, Any] = {}
    for metric in METRICS:
        means = _compare_means(*([run.scalars.get(metric) for run in runs] for runs in (runs_a, runs_b)))
        is_common = means["difference"] is not None
        metrics[metric] = means | _describe_estimate(metric, estimates.get(metric)) if is_common else None
    mean_hits = [np.mean([run.hits for run in runs], axis=0) for runs in (runs_a, runs_b)]
    recalls = [(100 * hits / np.maximum(truth.class_sizes, 1)).tolist() for hits in mean_hits]
    rows = zip(truth.class_names, truth.known_mask.tolist(), truth.class_sizes.tolist(), *recalls, strict=True)
    classes = [
        {"name": name, "known": is_known, "images": image_count, "a": a, "b": b, "difference": b - a}
        for name, is_known, image_count, a, b in rows
        if image_count
    ]
    classes.sort(key=lambda row: -abs(row["difference"]))
    metadata = {"split": truth.split.name, "fingerprint": truth.split.fingerprint, "seeds": [len(runs_a), len(runs_b)]}
    return {**metadata, **metrics, "classes": classes}


def _compare_means(values_a: list[float | None], values_b: list[float | None]) -> dict[str, Any]:
    """Return the means `a` and `b` and their `difference`. A side with a missing value has the mean None."""
    a, b = (None if None in values else float(np.array(values).mean()) for values in (values_a, values_b))
    return {"a": a, "b": b, "difference": None if a is None or b is None else b - a}


def _describe_estimate(metric: str, estimate: Estimate | None) -> dict[str, Any]:
    if estimate is None:
        return dict.fromkeys(("interval", "covers", "p_value", "better"))
    limit = np.inf if metric in CLASS_COUNT_METRICS else 100
    low, high = np.clip([estimate.value - estimate.margin, estimate.value + estimate.margin], -limit, limit).tolist()
    better = None
    if (low > 0 or high < 0) and metric != "class_count":  # Neither more nor fewer clusters are better.
        better = "b" if (low > 0) != (metric in LOWER_IS_BETTER) else "a"
    return {
        "difference": estimate.value,
        "interval": [low, high],
        "covers": estimate.covers,
        "p_value": estimate.p_value,
        "better": better,
    }


def _compare_costs(runs_a: list[Run], runs_b: list[Run]) -> dict[str, dict[str, Any]]:
    return {
        key: _compare_means(*([getattr(run.provenance, key, None) for run in runs] for runs in (runs_a, runs_b)))
        for key in COST
    }


def _load_entry(source: str, split: str | Path | Split | None, board_directory: str | Path) -> Entry:
    path, method = Path(source), None
    if (path / SUBMISSION_FILE).is_file():
        path = path.resolve()
        return Board(path.parent.parent, path.parent.name).load_entry(path.name)
    if not path.exists():
        for board in (Board(board_directory), Board(REFERENCE_BOARD_DIRECTORY)):
            if board.has_entry(source):
                return board.load_entry(source)
        sweep, _, method = source.rpartition(":")
        if not sweep or not Path(sweep).is_dir():
            raise GbdError(
                f"{source} is not a file, a directory or an entry of {board_directory} or of the reference board "
                f"({format_items(Board(REFERENCE_BOARD_DIRECTORY).list_entry_names(), 30)}). Check it, and --dir."
            )
        path = Path(sweep)
    entries = {entry.name: entry for entry in gather_entries([path], split)}
    if method:
        if slugify(method) not in entries:
            raise make_unknown_name_error("method", method, entries)
        return entries[slugify(method)]
    if len(entries) > 1:
        choices = format_items((f"{source}:{name}" for name in entries), 30)
        raise GbdError(f"{source} contains several methods. Pick one: {choices}.")
    return next(iter(entries.values()))
