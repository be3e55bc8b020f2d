"""Build entries from predictions files, or from run directories grouped by method and conditions."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.leaderboard.entry import Entry, select_scores
from gbd_bench.leaderboard.submission import MAX_LINE_LENGTH, Description, Provenance, Run
from gbd_bench.leaderboard.variants import group_runs
from gbd_bench.runs.evaluate import evaluate
from gbd_bench.runs.rescoring import RunScorer
from gbd_bench.runs.result import Result, find_runs
from gbd_bench.scoring.score import Score
from gbd_bench.splits.catalogue import load_split
from gbd_bench.splits.split import Split, get_changed_parameters


def gather_entries(
    paths: Sequence[str | Path], split: str | Path | Split | None = None, seeds: Sequence[int] = ()
) -> list[Entry]:
    """Return one entry for predictions files, or one per method and set of conditions for directories of runs."""
    sources = [Path(path) for path in paths]
    if not sources or (missing_paths := [path for path in sources if not path.exists()]):
        reason = f"{missing_paths[0]} does not exist" if sources else "There is nothing to read"
        raise GbdError(f"{reason}. Give run directories or predictions files.")
    explicit_split = None if split is None else load_split(split)
    if not any(path.is_dir() for path in sources):
        return [_build_entry_from_files(sources, explicit_split, seeds)]
    if seeds or not all(path.is_dir() for path in sources):
        raise GbdError("Run directories describe themselves, and cannot be combined with predictions files or --seed.")
    return _build_entries_from_runs(find_runs(sources), explicit_split)


def _build_entry_from_files(paths: list[Path], split: Split | None, seeds: Sequence[int]) -> Entry:
    """Pair `seeds` with `paths` if their lengths match, or else with each split's files. The default counts from 0."""
    scores, runs = [evaluate(path, split) for path in paths], []
    file_counts: Counter[str] = Counter()
    for index, score in enumerate(scores):
        seed_index = index if len(seeds) == len(paths) else file_counts[score.truth.identity]
        file_counts[score.truth.identity] += 1
        if seeds and (seed_index >= len(seeds) or len(seeds) > len(paths)):
            raise GbdError(f"There are {len(seeds)} seeds for {len(paths)} files. Give one --seed for each file.")
        seed = seeds[seed_index] if seeds else seed_index
        runs.append(Run.from_split(score.split, seed=seed, scores=select_scores(score.scalars)))
    if names := _format_duplicates(paths, [(score.truth.identity, score.clusters.tobytes()) for score in scores]):
        raise GbdError(f"{names} contain the same predictions, so they are one run, not several seeds. Give only one.")
    _require_unique_runs(runs, paths)
    truths = [score.truth for score in scores]
    return Entry("predictions", Description(method="unstated"), runs, truths, scores.__getitem__)


def _build_entries_from_runs(results: dict[Path, Result], explicit_split: Split | None) -> list[Entry]:
    # A grid that includes the default settings repeats the baseline's runs, which must count once.
    grid_identities = {result.identity for result in results.values() if result.selection == "grid" and result.identity}
    results = {
        path: result
        for path, result in results.items()
        if result.selection != "none" or result.identity not in grid_identities
    }
    # Two values of a split parameter may draw the same split, whose runs must also count once.
    # The split with the fewest non-default parameters is kept, and is loaded first so that it names the ground truth.
    scorer, truths = RunScorer(explicit_split), {}
    split_names: dict[str, str] = {}
    for path in sorted(results, key=lambda path: len(get_changed_parameters(results[path].split.parameters))):
        result = results[path]
        if not result.identity or split_names.setdefault(result.identity, result.split_name) == result.split_name:
            truths[path] = scorer.load_truth(path, result)
    results = {path: result for path, result in results.items() if path in truths}

    def load_score(paths: list[Path], index: int) -> Score:
        return scorer.score_run(paths[index], results[paths[index]])

    entries = []
    for name, description, varied, paths in group_runs(results, {path: truths[path].identity for path in results}):
        runs = [_build_run(path, results[path], scorer) for path in paths]
        _require_unique_runs(runs, paths)
        entry_truths = [truths[path] for path in paths]
        entries.append(Entry(name, description, runs, entry_truths, partial(load_score, paths), varied))
    return entries


def _build_run(run_directory: Path, result: Result, scorer: RunScorer) -> Run:
    return Run.from_split(
        scorer.load_truth(run_directory, result).split,
        seed=result.seed,
        scores=select_scores(scorer.complete_metrics(run_directory, result)),
        collapse=result.collapse,
        warnings=[textwrap.shorten(warning, MAX_LINE_LENGTH) for warning in result.warnings],
        provenance=Provenance(**result.model_dump(include=set(Provenance.model_fields))),
    )


def _require_unique_runs(runs: Sequence[Run], paths: Sequence[Path]) -> None:
    if names := _format_duplicates(paths, [run.file for run in runs]):
        raise GbdError(f"One split and seed is repeated in {names}, which would count twice. Give only one.")


def _format_duplicates(paths: Sequence[Path], keys: Sequence[object]) -> str:
    """List the `paths` that share the most frequent of `keys`. Return "" if the keys are unique."""
    mode, frequency = Counter(keys).most_common(1)[0]
    return format_items(path for path, key in zip(paths, keys, strict=True) if key == mode) if frequency > 1 else ""
