"""Define Scout's settings. One set of values serves every dataset."""

from pydantic import Field

from gbd_bench.features.rotations import RotationSettings


class ScoutSettings(RotationSettings):
    """Scout's hyperparameters and ablation switches.

    Attributes:
        dimensions: The number of principal components.
        sites: Whether to detect images from other sites, and align them with the reference site.
        census: Whether to estimate the known classes' priors by positive-unlabelled learning.
        neighbours: The number of neighbours over which an image is averaged before k-means.
        restarts: The number of initialisations, each refined by `iterations` EM steps. The best form a consensus.
        leave_out: Whether the mixture is fitted to leave-one-out predictions.
        cluster_cost: The maximum penalty per cluster, in nats, when their number is estimated.
    """

    dimensions: int = Field(default=384, ge=1, le=4096)
    sites: bool = True
    census: bool = True
    neighbours: int = Field(default=15, ge=1)
    restarts: int = Field(default=32, ge=1)
    iterations: int = Field(default=12, ge=1)
    leave_out: bool = True
    cluster_cost: float = Field(default=0.5, gt=0)
