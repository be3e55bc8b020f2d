"""Define `Entry`, the common representation of a submission, run directories and predictions files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from gbd_bench.core.errors import GbdError
from gbd_bench.leaderboard.submission import Description, Run
from gbd_bench.scoring.metrics import HEADLINE, METRICS
from gbd_bench.scoring.score import Score
from gbd_bench.scoring.truth import GroundTruth


def select_scores(metrics: Mapping[str, Any]) -> dict[str, float | None]:
    """Return the items of `metrics` that belong in `Run.scores`: the headline, and the rest of `METRICS` that apply."""
    scores = {key: metrics[key] for key in METRICS if key in metrics}
    return {key: value for key, value in scores.items() if key in HEADLINE or value is not None}


@dataclass(frozen=True, eq=False)
class ScoreSummary:
    """The part of a `Score` that rankings need, small enough to keep thousands in memory."""

    truth: GroundTruth
    scalars: dict[str, float]  # The keys of `METRICS` that apply.
    hits: np.ndarray  # [C] the number of correct images per class.
    packed_correct: np.ndarray  # Whether each image is correct, one bit per image.
    packed_test_correct: np.ndarray  # The same for the test images. Empty if they were not predicted.

    @classmethod
    def from_score(cls, score: Score) -> ScoreSummary:
        scalars = {metric: value for metric, value in score.scalars.items() if value is not None}
        test_correct = np.zeros(0, bool) if score.test_correct is None else score.test_correct
        return cls(score.truth, scalars, score.hits, np.packbits(score.correct), np.packbits(test_correct))

    @property
    def correct(self) -> np.ndarray:
        return np.unpackbits(self.packed_correct, count=len(self.truth.ids))

    @property
    def test_correct(self) -> np.ndarray:
        return np.unpackbits(self.packed_test_correct, count=len(self.truth.test_ids))


@dataclass(frozen=True, eq=False)
class Entry:
    """One method under one set of conditions.

    Attributes:
        truths: The ground truth of each of `runs`.
        load_score: Reads the predictions of `runs[index]` and scores them.
        varied: This entry's value of each setting or option that differs among the entries of its method that were
            gathered or submitted together.
    """

    name: str
    description: Description
    runs: list[Run]
    truths: list[GroundTruth]
    load_score: Callable[[int], Score]
    varied: dict[str, Any] = field(default_factory=dict)

    @property
    def is_collapsed(self) -> bool:
        """Whether any run collapsed."""
        return any(run.collapse for run in self.runs)

    def score(self, index: int) -> Score:
        """Re-score `runs[index]` from its predictions. Raise if the result differs from its stated scores."""
        run = self.runs[index]
        try:
            score = self.load_score(index)
            if mismatches := score.describe_mismatches(run.scores):
                raise GbdError(f"the score differs: {mismatches}")
        except GbdError as error:
            raise GbdError(f"{self.name}: {run.split}, seed {run.seed}: {error}") from None
        return score

    @cached_property
    def scored(self) -> list[ScoreSummary]:
        """The recomputed score of every run. The error lists every invalid run."""
        summaries, errors = [], []
        for index in range(len(self.runs)):
            try:
                summaries.append(ScoreSummary.from_score(self.score(index)))
            except GbdError as error:
                errors.append(str(error))
        if errors:
            raise GbdError("\n".join(errors))
        return summaries

    @cached_property
    def run_indices_by_split(self) -> dict[str, list[int]]:
        """The indices into `runs`, grouped by split identity."""
        indices: dict[str, list[int]] = {}
        for index, truth in enumerate(self.truths):
            indices.setdefault(truth.identity, []).append(index)
        return indices

    def get_runs(self, split_identity: str) -> list[Run]:
        return [self.runs[index] for index in self.run_indices_by_split[split_identity]]

    def get_summaries(self, split_identity: str) -> list[ScoreSummary]:
        return [self.scored[index] for index in self.run_indices_by_split[split_identity]]
