"""Define and validate the options of one run."""

import reprlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, ValidationError

from gbd_bench.core.errors import GbdError, make_validation_error
from gbd_bench.core.references import NameOrReference
from gbd_bench.core.settings import Settings
from gbd_bench.models.loading.names import get_backbone_name
from gbd_bench.runs.plugins.registry import make_class_reference
from gbd_bench.runs.spec import BENCHMARK_BACKBONE

# The options that only a method that trains supports, and those that need a method that reads images.
TRAINING_OPTIONS = (
    "epochs", "views", "scan", "scan_variant", "layer", "adapter", "augment", "start_from", "predict_every",
    "tensorboard", "callbacks",
)  # fmt: skip
IMAGE_OPTIONS = ("image_size", "features", "clusters", "save_embeddings")

type PluginName = Annotated[
    NameOrReference, BeforeValidator(lambda value: make_class_reference(value) if isinstance(value, type) else value)
]


def flatten_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Convert nested tables to dotted names: {"scan": {"slots": 8}} becomes {"scan.slots": 8}."""
    flattened: dict[str, Any] = {}
    for key, value in settings.items():
        name = key.replace("-", "_")
        if isinstance(value, dict):
            flattened |= {f"{name}.{suffix}": item for suffix, item in flatten_settings(value).items()}
        else:
            flattened[name] = value
    return flattened


def _get_features_name(features: object) -> str:
    from gbd_bench.datasets.precomputed_features import get_features_name

    return get_features_name(features)


class RunOptions(Settings):
    """The options of `run`, under the names of its flags.

    Attributes:
        method: A name, `file.py:Class`, `module:Class` or a class. So are `layer`, `adapter` and `augment`.
        backbone: A short name, a name from timm or the Hub, a file, a directory or a `torch.nn.Module`.
        image_size: The side length of the encoder's input, in pixels. None means 224.
        recipe: `published` substitutes the authors' settings for the defaults.
        features: Precomputed features that replace the backbone: a file, DataFrame or array.
        epochs: None means the published 200.
        views: Draw training views from a cached bank of this many per image, instead of augmenting at every step.
        scan: Add SCAN after the backbone, in the variant `scan_variant`.
        layer: A layer that replaces SCAN.
        adapter: Train an adapter in every block instead of the last blocks; `linear` is LAGCD's.
        augment: An additional augmentation of the training views. If it has parameters, it trains as a prompt.
        start_from: The directory of a finished run, whose weights initialise this one.
        clusters: The number of classes, or `auto`, for a run that must not use the true number.
        settings: The method's settings by name; those of the other components as `scan.slots`, `adapter.width`.
        precision: None means bf16 on a GPU and fp32 on a CPU.
        compile: None means True for a long run on a GPU.
        predict_every: Also write predictions at this interval of epochs.
        tensorboard: Also log to `tensorboard` in the run directory.
        callbacks: Functions that get the run directory and the log entry after each epoch.
    """

    method: PluginName = "scout"
    backbone: Annotated[NameOrReference, BeforeValidator(get_backbone_name)] = BENCHMARK_BACKBONE
    image_size: int | None = Field(default=None, ge=16, le=2048)
    recipe: Literal["default", "published"] = "default"
    features: Annotated[NameOrReference, BeforeValidator(_get_features_name)] | None = None
    epochs: PositiveInt | None = None
    views: int | None = Field(default=None, ge=2, le=256)
    seed: int = Field(default=0, ge=0)
    scan: bool = False
    scan_variant: Literal["paper", "released"] | None = None
    layer: PluginName | None = None
    adapter: PluginName | None = None
    augment: PluginName | None = None
    start_from: Path | None = None
    clusters: PositiveInt | Literal["auto"] | None = None
    settings: Annotated[dict[str, Any], AfterValidator(flatten_settings)] = Field(default_factory=dict)
    device: str = "auto"
    precision: Literal["fp32", "bf16"] | None = None
    compile: bool | None = None
    predict_every: PositiveInt | None = None
    save_embeddings: bool = False
    tensorboard: bool = False
    callbacks: tuple[Callable[[Path, dict[str, Any]], object], ...] = Field(default=(), exclude=True)

    @property
    def layer_name(self) -> str | None:
        """The layer after the backbone. Setting `scan_variant` enables SCAN."""
        if self.scan or self.scan_variant:
            return "scan-released" if self.scan_variant == "released" else "scan"
        return self.layer


FLAGS = {name: f"--{name.replace('_', '-')}" for name in RunOptions.model_fields if name != "callbacks"}
FLAGS["settings"] = "--set"


def parse_run_options(**options: Any) -> RunOptions:
    """Construct `RunOptions`, raising `GbdError` for an unknown or invalid option."""
    if unknown_names := [name for name in options if name not in RunOptions.model_fields]:
        settings = ", ".join(f"{name!r}: {reprlib.repr(options[name])}" for name in unknown_names)
        raise GbdError(f"Unknown option `{unknown_names[0]}`. Pass method settings as `settings={{{settings}}}`.")
    try:
        return RunOptions(**options)
    except ValidationError as error:
        raise make_validation_error("The run", error, FLAGS) from None
