"""Define `Method`, its settings, and the inputs that the training loop passes to its hooks."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Protocol, cast

import torch
from pydantic import Field
from torch import Tensor, nn

from gbd_bench.core.settings import Published, Settings
from gbd_bench.core.task import Hierarchy
from gbd_bench.features.probes import Probe
from gbd_bench.methods.scalar_log import ScalarLog

REFERENCE_EPOCHS = 200

View = Literal["eval", "train", "teacher"]
type LossTerms = dict[str, Tensor]


class TrainingSettings(Settings):
    """The settings that all trained methods share. A method adds further ones and may override these defaults.

    Attributes:
        blocks: The number of final backbone blocks that are trained.
        adapters: The number of final blocks with a trained adapter, capped at the backbone's depth.
        batch_size: `auto` is 128, or down to 32 where that gives an epoch 16 steps. It is at least 8.
        lr: The initial learning rate, which is cosine-annealed to `min_lr`.
        backbone_share: The fraction of `lr` for blocks and adapters, unless `backbone_lr` is set. DINOv2's last
            LayerScale multiplies their gradient and output by roughly 7, so one full-rate step destroys the features.
        clip: The maximum global gradient norm. 0 disables clipping.
        decay_all: Whether weight decay also applies to biases and other 1-D parameters.
        sampler: `half` makes half of a batch labelled on average; `selex` weights unlabelled images by n_labelled / n.
        supervised_weight: λ, the weight of the supervised terms.
    """

    blocks: int = Field(default=1, ge=0)
    adapters: int = Field(default=0, ge=0)
    batch_size: Annotated[Annotated[int, Field(ge=2)] | Literal["auto"], Published(128)] = "auto"
    lr: float = Field(default=0.1, gt=0)
    backbone_share: Annotated[float, Published(1.0)] = Field(default=0.1, gt=0)
    backbone_lr: float | None = Field(default=None, gt=0)
    clip: Annotated[float, Published(0.0)] = Field(default=1.0, ge=0)
    min_lr: float = Field(default=1e-4, ge=0)
    momentum: float = Field(default=0.9, ge=0, lt=1)
    nesterov: bool = False
    weight_decay: float = Field(default=5e-5, ge=0)
    decay_all: bool = False
    sampler: Literal["half", "selex"] = "half"
    supervised_weight: float = Field(default=0.35, ge=0, le=1)


@dataclass(frozen=True)
class Problem:
    """The sizes that a method is built for. Known classes are numbered first.

    If `classes_given` is False, `classes` is an estimate, or equals `known_classes` if the method `estimates_classes`.
    """

    width: int
    known_classes: int
    classes: int
    epochs: int = REFERENCE_EPOCHS
    hierarchy: Hierarchy | None = None
    classes_given: bool = True

    def milestone(self, epoch: int) -> float:
        """Scale `epoch` from the published 200-epoch schedule to this run's length."""
        return epoch * self.epochs / REFERENCE_EPOCHS


@dataclass(frozen=True)
class Batch:
    """B images as 2B rows: all first views, then all second views.

    Attributes:
        features: [2B, D] float32, from the backbone and the layer after it, with gradients.
        labels: [2B] class numbers, -1 where unlabelled.
        rows: [2B] row numbers in the task.
        patches: [2B, P, D] the last patch tokens, with gradients, if the method sets `reads_patches`.
        teacher, teacher_patches: `features` and `patches` from the EMA teacher, if the method sets `teacher_momentum`.
    """

    features: Tensor
    labels: Tensor
    rows: Tensor
    epoch: int
    patches: Tensor | None = None
    teacher: Tensor | None = None
    teacher_patches: Tensor | None = None


@dataclass(frozen=True)
class Prediction:
    """Clusters [n] in task order, and further per-image values [n] that become columns of the predictions file."""

    clusters: Tensor
    columns: dict[str, Tensor] = field(default_factory=dict)
    embedding: Tensor | None = None


class Context(Protocol):
    """A method's access to the whole task, outside training steps."""

    @property
    def epoch(self) -> int:
        """The current epoch, from 0. In `predict`, the last one that was trained."""

    @property
    def seed(self) -> int:
        """The run's seed."""

    @property
    def labels(self) -> Tensor:
        """[n] class numbers in task order, -1 where unlabelled."""

    def embed(self, view: View = "eval", draw: int = 0) -> Tensor:
        """Return features [n, D] in task order, without gradients.

        `view` is the central crop, this epoch's random view number `draw`, or the EMA teacher's central crop.
        """

    def patches(self, summarise: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        """Return `summarise(features [B, D], patches [B, P, D])` [n, F] of the central crops, during training."""

    def probe(self, probe: Probe) -> Tensor:
        """Return the cached features [n, F] that `probe` reads from the frozen backbone, in task order."""

    def generator(self, purpose: str) -> torch.Generator:
        """Return a CPU generator keyed by the run's seed, `purpose` and the epoch."""


class Method(nn.Module):
    """Base of every method. All state that changes during a run belongs in the `state_dict`.

    A subclass declares its settings by annotating `settings`. The method trains if those are `TrainingSettings`;
    otherwise only `predict` is called. `loss` runs in training mode, other hooks in evaluation mode without gradients.
    """

    settings: Settings
    display_name: ClassVar[str | None] = None  # A plug-in's name in tables. Subclasses do not inherit it.
    reads_images: ClassVar[bool] = True
    angular: ClassVar[bool] = True  # Whether its embedding is compared by cosine rather than Euclidean distance.
    extra_supervision: ClassVar[bool] = False
    estimates_classes: ClassVar[bool] = False
    discovers_classes: ClassVar[bool] = True  # If False, predicting only the known classes is not a collapse.
    reads_patches: ClassVar[bool] = False
    teacher_momentum: float | None = None  # Enables an EMA of the encoder. It is read every step, so it may change.
    # A function like `scout.fit`, if `predict` does nothing else. `discover` then calls it directly.
    fit_features: ClassVar[Callable[..., Any] | None] = None

    def __init__(self, settings: Settings, problem: Problem) -> None:
        super().__init__()
        self.settings = settings
        self.problem = problem
        self.scalar_log = ScalarLog()

    def log(self, **values: Tensor | float) -> None:
        """Log scalars from any hook. Each name's mean over the epoch is written to `log.jsonl`."""
        for name, value in values.items():
            self.scalar_log.add_value(name, value)

    def optimiser(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        """Build the optimiser. Each of `groups` has `params`, `lr`, `weight_decay` and the `name` backbone or head."""
        settings = cast(TrainingSettings, self.settings)
        nesterov = settings.nesterov and settings.momentum > 0
        return torch.optim.SGD(groups, momentum=settings.momentum, nesterov=nesterov, fused=True)

    def before_epoch(self, ctx: Context) -> None:
        """Prepare an epoch, for example by clustering."""

    def sample_batches(self, ctx: Context, step_count: int, batch_size: int) -> Tensor | None:
        """Return the epoch's task rows [step_count, batch_size], or None for the sampler that the settings name."""

    def loss(self, batch: Batch) -> Tensor | LossTerms:
        """Return the scalar to minimise, or named scalars to log, of which `total` is minimised."""
        raise NotImplementedError

    def after_step(self) -> None:
        """Update state after an optimiser step, such as the EMA of a head."""

    def after_epoch(self, ctx: Context) -> None:
        """Update state that depends on a whole epoch."""

    def predict(self, ctx: Context) -> Tensor | Prediction:
        """Return cluster numbers [n] in task order."""
        raise NotImplementedError

    def score_novelty(self, ctx: Context) -> Tensor | None:
        """Return scores [n], higher for novel images, or None for the distance to the nearest known class's mean."""

    def save(self, folder: Path) -> None:
        """Write the method's additional files to the run directory `folder`, after `predict`."""

    def load(self, folder: Path) -> None:
        """Read the files that `save` wrote, when a finished run is restored."""

    def assign(self, ctx: Context) -> Tensor | Prediction | None:
        """Assign each test or new image independently to a cluster, or return None to use the nearest centre."""

    def embed(self, ctx: Context) -> Tensor:
        """Return the trained method's embedding [n, D] of the images of `ctx`."""
        return ctx.embed()
