"""Adapt Scout to the `Method` interface."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from torch import Tensor

from gbd_bench.features.probes import PROBE
from gbd_bench.features.rotations import RotatedProbe, average_over_rotations
from gbd_bench.methods.base import Context, Method, Prediction
from gbd_bench.methods.scout.fitting import fit
from gbd_bench.methods.scout.model import ScoutModel
from gbd_bench.methods.scout.settings import ScoutSettings

MODEL_FILE = "scout.safetensors"


def _round_novelty(novelty: Tensor) -> Tensor:
    """Round to the four decimals that `discover` writes."""
    return novelty.double().round(decimals=4)


class Scout(Method):
    """Clusters the features of one pass of the frozen backbone, without training."""

    settings: ScoutSettings
    angular: ClassVar[bool] = False
    estimates_classes: ClassVar[bool] = True
    fit_features: ClassVar[Callable[..., Any] | None] = staticmethod(fit)

    def __init_subclass__(cls) -> None:
        if "predict" in vars(cls) and "fit_features" not in vars(cls):
            cls.fit_features = None  # Otherwise `discover` would bypass the subclass's `predict`.

    def _extract_features(self, ctx: Context) -> Tensor:
        return average_over_rotations(self.settings.turns, lambda k: ctx.probe(RotatedProbe(k) if k else PROBE))

    def predict(self, ctx: Context) -> Prediction:
        clusters = self.problem.classes if self.problem.classes_given else None
        result = fit(self._extract_features(ctx), ctx.labels, clusters, ctx.seed, self.settings)
        self.model = result.model
        columns = {"confidence": result.confidence, "novelty": _round_novelty(result.novelty)}
        return Prediction(result.clusters, columns, result.embedding)

    def save(self, folder: Path) -> None:
        self.model.save(folder / MODEL_FILE)

    def load(self, folder: Path) -> None:
        self.model = ScoutModel.load(folder / MODEL_FILE)

    def embed(self, ctx: Context) -> Tensor:
        return self.model.embed(self._extract_features(ctx))

    def assign(self, ctx: Context) -> Prediction:
        result = self.model.assign(self._extract_features(ctx))
        columns = {
            "confidence": result.confidence,
            "novelty": _round_novelty(result.novelty),
            "fits_none": result.outlier,
        }
        return Prediction(result.clusters, columns)
