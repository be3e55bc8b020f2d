"""Re-score finished runs from their predictions files."""

from pathlib import Path
from typing import Any

from gbd_bench.runs.evaluate import find_run_split
from gbd_bench.runs.result import PREDICTIONS_FILE, Result
from gbd_bench.scoring.metrics import METRICS
from gbd_bench.scoring.predictions import read_predictions
from gbd_bench.scoring.score import Score
from gbd_bench.scoring.truth import GroundTruth
from gbd_bench.splits.split import Split


class RunScorer:
    """Scores runs, and loads each of their splits once. `explicit_split` is a candidate for `find_run_split`."""

    def __init__(self, explicit_split: Split | None = None) -> None:
        self._explicit_split = explicit_split
        self._truths: dict[object, GroundTruth] = {}

    def load_truth(self, run_directory: Path, result: Result) -> GroundTruth:
        record = result.split
        key = (record.identity or (record.fingerprint, record.content or run_directory), record.frozen)
        if key not in self._truths:
            self._truths[key] = GroundTruth.from_split(find_run_split(run_directory, result, self._explicit_split))
        return self._truths[key]

    def score_run(self, run_directory: Path, result: Result) -> Score:
        return read_predictions(run_directory / PREDICTIONS_FILE).score(self.load_truth(run_directory, result))

    def complete_metrics(self, run_directory: Path, result: Result) -> dict[str, Any]:
        """Return `result.metrics`, with the keys of `METRICS` that an earlier release did not record."""
        if METRICS.keys() - result.metrics.keys() and (run_directory / PREDICTIONS_FILE).is_file():
            return self.score_run(run_directory, result).scalars | result.metrics
        return result.metrics
