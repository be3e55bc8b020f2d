"""Define `RunSpec`. This module alone decides whether two runs are identical, and whether they are ranked together."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import Any, Literal, NamedTuple

from pydantic import Field

from gbd_bench.core.settings import Settings
from gbd_bench.methods.registry import TITLES

BENCHMARK_BACKBONE = "vit_base_patch14_reg4_dinov2.lvd142m"
SMALL_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
NO_BACKBONE = "none"
DEFAULT_IMAGE_SIZE = 224
_BACKBONE_TITLES = {
    NO_BACKBONE: "No images",
    "unstated": "Backbone not stated",
    BENCHMARK_BACKBONE: "DINOv2 ViT-B/14",
    SMALL_BACKBONE: "DINOv2 ViT-S/14",
}


def digest_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def shorten_plugin_name(name: str) -> str:
    """Return a plug-in's name in directories, tables and `compare`: `mine.Mine` for `lab/mine.py:Mine`."""
    module, _, class_name = name.rpartition(":")
    return f"{PureWindowsPath(module).name.removesuffix('.py')}.{class_name}".removeprefix(".")


class Track(NamedTuple):
    """The conditions that entries must share to be ranked together. A suite's default track sorts first."""

    no_images: bool
    authors: bool
    departures: tuple[str, ...]
    encoder: str

    @property
    def title(self) -> str:
        partition = "authors' partition" if self.authors else ""
        return ", ".join(filter(None, [self.encoder, partition, *self.departures]))


class Conditions(Settings):
    """A method's name, and the conditions under which it ran.

    Attributes:
        layer, adapter, augment: The components added to the method, such as `scan` or a plug-in.
        recipe: `published` if a method that trains used its authors' settings instead of the defaults.
        start_from: The label of the run whose weights initialised it.
        image_size: The side length of the encoder's input, or None for the default of 224 px.
        features: The digest of the precomputed features, if they replaced the backbone.
        views: Views per image in the view bank, or None for new views at every step.
        extra_supervision: Whether the method saw more than the labelled images, as SEAL sees the taxonomy.
        clusters_from: `split` if the true number of classes was used, otherwise `user` or `estimate`.
        selection: The data on which the settings were selected. `test` means the hidden labels. `grid` means
            one of several grid points that were all scored on them, and becomes `test` when the run is submitted.
    """

    method: str
    layer: str | None = None
    adapter: str | None = None
    augment: str | None = None
    recipe: Literal["default", "published"] = "default"
    start_from: str | None = None
    backbone: str | None = None
    image_size: int | None = Field(default=None, ge=1)
    features: str | None = None
    views: int | None = Field(default=None, ge=1)
    extra_supervision: bool = False
    clusters_from: Literal["split", "user", "estimate"] = "split"
    selection: Literal["none", "validation", "grid", "test", "unstated"] = "none"

    @property
    def is_known_only(self) -> bool:
        """Whether `method`, a title as in `Result.get_conditions()`, is that of `known_only`."""
        return self.method == TITLES["known_only"]

    @property
    def layer_label(self) -> str:
        return re.sub(r"^scan\b", "SCAN", self.layer or "")

    @property
    def label(self) -> str:
        adapter = "linear adapters" if self.adapter == "linear" else self.adapter
        label = " + ".join(filter(None, [self.method, adapter, self.augment, self.layer_label]))
        if self.recipe == "published":
            label += " (published)"
        return f"{label} after {self.start_from}" if self.start_from else label

    def get_track(self, defaults: Mapping[str, Any], epochs: int = 0, authors: bool = False) -> Track:
        """Return the track of these conditions in a suite whose options are `defaults`."""
        backbone = (self.backbone or NO_BACKBONE).removeprefix("hf-hub:").removeprefix("timm/")
        size = self.image_size or DEFAULT_IMAGE_SIZE
        encoder = _BACKBONE_TITLES.get(backbone, backbone) + ("" if size == DEFAULT_IMAGE_SIZE else f" at {size} px")
        default_encoder = (defaults.get("backbone", BENCHMARK_BACKBONE), defaults.get("image_size", DEFAULT_IMAGE_SIZE))
        departures = {
            "": bool(self.features) or (backbone, size) != default_encoder,  # The title already names the encoder.
            "tuned on hidden labels": self.selection == "test",
            "extra supervision": self.extra_supervision,
            "started from another run": self.start_from,
            "own augmentation": self.augment,
            "class count not given": self.clusters_from != "split",
            f"bank of {self.views} views": self.views not in (None, defaults.get("views")),
            f"{epochs} epochs": epochs not in (0, defaults.get("epochs", epochs)),
        }
        names = tuple(name for name, applies in departures.items() if applies)
        if backbone == NO_BACKBONE and not self.features:
            return Track(True, authors, tuple(filter(None, names)), encoder)
        return Track(False, authors, names, "Own features" if self.features else encoder)


class SplitRecord(Settings):
    """The split of a run. `content` digests the (id, content hash) pairs, and is None if no image was read."""

    dataset: str
    setting: str
    parameters: dict[str, Any]
    fingerprint: str
    frozen: bool
    content: str | None
    identity: str | None = None


class RunSpec(Conditions):
    """Everything that determines a run's predictions.

    Attributes:
        split: None in a discovery run.
        task: A digest of the method's input: the images, the visible labels and the classes.
        weights: The backbone's digest. It is part of the identity, whereas the backbone's name is not.
        start: The identity of the run whose weights initialised this one.
        clusters: The specified number of classes, or in a result the estimated number.
        sources: The digest of each plug-in's code by role, and that of the library modules that the run imports.
        settings: Every setting of every component, including defaults.
        overrides: The settings that differ from the defaults, by their `--set` names.
    """

    split: SplitRecord | None = None
    task: str | None = None
    weights: str | None = None
    start: str | None = None
    seed: int = 0
    epochs: int = 0
    clusters: int
    precision: str = "fp32"
    predict_every: int | None = None
    sources: dict[str, str] = Field(default_factory=dict)
    settings: dict[str, Any] = Field(default_factory=dict)
    overrides: dict[str, Any] = Field(default_factory=dict)

    def get_identity_fields(self) -> dict[str, Any]:
        """Return the fields in which identical runs are equal. A new field is included by default."""
        names = RunSpec.model_fields.keys() - {"backbone", "overrides", "selection"}
        fields = self.model_dump(mode="json", include=names) | {"split": self.split and self.split.identity}
        return fields | ({"clusters": None} if self.clusters_from == "estimate" else {})

    def compute_digest(self) -> str:
        """Return the run's identity, which must match for a run to be skipped or resumed."""
        return digest_json(self.get_identity_fields())

    def get_variant(self) -> dict[str, Any]:
        """Return what runs with equal conditions and splits must also share to count as seeds of one entry."""
        return {
            "epochs": self.epochs,
            "precision": self.precision,
            "weights": self.weights and self.weights[:12],
            "features": self.features and self.features[:12],
            "images": self.split and self.split.content and self.split.content[:6],
            "clusters": self.clusters if self.clusters_from == "user" else None,
            "code": digest_json([self.method, self.layer, self.sources, self.settings])[:6],
            **self.overrides,
        }

    def get_conditions(self) -> dict[str, Any]:
        """Return the fields of `Conditions` for publication, without local paths."""
        fields = self.model_dump(include=set(Conditions.model_fields))
        fields |= {role: shorten_plugin_name(fields[role]) for role in ("layer", "adapter", "augment") if fields[role]}
        backbone = self.backbone or NO_BACKBONE
        if backbone.endswith((".safetensors", ".pt", ".pth", ".bin")) or backbone.startswith("local-dir:"):
            # Many files are called model.safetensors.
            backbone = PureWindowsPath(backbone).name + (f" ({self.weights[:8]})" if self.weights else "")
        encoder = {"features": "own", "backbone": NO_BACKBONE} if self.features else {"backbone": backbone}
        return fields | {"method": TITLES.get(self.method) or shorten_plugin_name(self.method)} | encoder
