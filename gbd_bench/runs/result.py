"""Define `Result`, the content of a finished run's `result.json`, and find results."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import ConfigDict, Field, model_validator

from gbd_bench.core.errors import GbdError
from gbd_bench.core.formats import parse_stored_json
from gbd_bench.runs.spec import RunSpec, SplitRecord
from gbd_bench.splits.split import format_split_name

RESULT_FILE = "result.json"
PREDICTIONS_FILE = "predictions.csv"
SPLIT_FILE = "split.json"
COST = {
    "parameters": "Trained parameters",
    "training_seconds": "Training time (s)",
    "inference_seconds": "Inference time (s)",
    "peak_memory_bytes": "Peak memory",
}


class Result(RunSpec):
    """A run's specification and outcome.

    Attributes:
        identity: The specification's digest when the run was made.
        parameters: The number of trainable parameters.
        seconds: The sum of the next two. Before format 3, wall time with cache building and a share of the sweep.
        training_seconds: The time of all epochs, as if the run had been alone and its caches warm.
        inference_seconds: The time to estimate the class count and predict the training images, likewise.
        peak_memory_bytes: The peak of the GPU's memory less other runs' models, or the run's increase of the host's.
        display_names: The `display_name` of each plug-in that has one, by role.
        warnings: Caveats other than a collapse, such as a class count estimate that leaves no novel cluster.
        collapse: Warnings that the features or the clusters collapsed. Empty for a healthy run.
        known_clusters: Each known class's cluster, if it has one. None means the first clusters, in order.
    """

    model_config = ConfigDict(allow_inf_nan=True)

    format: Literal[1, 2, 3] = 3
    split: SplitRecord
    identity: str
    parameters: int = 0
    device: str = "cpu"
    versions: dict[str, str] = Field(default_factory=dict)
    seconds: float
    training_seconds: float | None = None
    inference_seconds: float | None = None
    peak_memory_bytes: int | None = None
    display_names: dict[str, str] = Field(default_factory=dict)
    warnings: list[str] = Field(default_factory=list)
    collapse: list[str] = Field(default_factory=list)
    known_clusters: list[int | None] | None = None
    metrics: dict[str, Any]

    @model_validator(mode="after")
    def _upgrade_format_1(self) -> Result:
        """Format 1 names an adapter and an augmentation only among the settings, and has only one recipe."""
        if self.format == 1:
            names = {role: values.get("name") for role, values in self.settings.items() if isinstance(values, dict)}
            adapter = names.get("adapter") if "adapter" in self.overrides or "adapters" in self.overrides else None
            recipe = "published" if self.epochs else "default"
            self.__dict__.update(augment=names.get("augment"), adapter=adapter, recipe=recipe)  # The model is frozen.
        return self

    def get_conditions(self) -> dict[str, Any]:
        return super().get_conditions() | self.display_names

    @property
    def split_name(self) -> str:
        return format_split_name(self.split.dataset, self.split.setting, self.split.parameters)


def read_result(run_directory: Path) -> Result:
    path = run_directory / RESULT_FILE
    if not path.is_file():
        raise GbdError(f"{run_directory} holds no {RESULT_FILE}. Give the --out directory of a finished run.")
    return parse_stored_json(Result, path.read_bytes(), path)


def find_runs(directories: Iterable[str | Path]) -> dict[Path, Result]:
    """Return the finished runs under `directories`. Runs on validation tasks are omitted unless there is no other."""
    runs: dict[Path, Result] = {}
    for directory in map(Path, directories):
        if not (paths := sorted(directory.rglob(RESULT_FILE))):
            raise GbdError(f"There is no finished run in {directory}. Give the --out directory of a run or a sweep.")
        runs |= {path.parent.resolve(): read_result(path.parent) for path in paths}
    return {path: result for path, result in runs.items() if "validation" not in result.split.parameters} or runs
