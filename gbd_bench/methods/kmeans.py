"""The training-free baseline: semi-supervised k-means on the frozen backbone's features."""

from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from gbd_bench.clustering.kmeans import fit_kmeans
from gbd_bench.core.settings import Settings
from gbd_bench.methods.base import Context, Method


class KMeansSettings(Settings):
    """The number of initialisations and the iteration limit of each, as in GCD's clustering script."""

    restarts: int = Field(default=100, ge=1)
    iterations: int = Field(default=200, ge=1)


class KMeans(Method):
    """Clusters the normalised features of all images, with the labelled ones constrained to their classes."""

    settings: KMeansSettings

    def predict(self, ctx: Context) -> Tensor:
        points, generator = F.normalize(ctx.embed(), dim=1), ctx.generator("k-means")
        limits = self.settings.model_dump(include={"restarts", "iterations"})
        return fit_kmeans(points, ctx.labels, self.problem.classes, generator, **limits).clusters
