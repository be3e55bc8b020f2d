"""Define `ModelCard`, and load a discovery run's model together with the backbone that it needs."""

from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field
from torch import nn

from gbd_bench.core.errors import GbdError
from gbd_bench.core.formats import parse_stored_json
from gbd_bench.discovery.extractor_adapter import ExtractorAdapter
from gbd_bench.features.extractor import ExtractionConfig, FeatureExtractor
from gbd_bench.images.rendering import RenderingConfig
from gbd_bench.methods.scout import ScoutModel
from gbd_bench.models.loading.loader import load_backbone
from gbd_bench.models.loading.names import get_backbone_name, split_backbone_name


class ModelCard(BaseModel):
    """The cohort names and the feature source of a `ScoutModel`. The field names are stored JSON keys.

    Attributes:
        cohorts: The name of each cluster. The first `known` clusters had labels.
        unnamed: Those among them that still have a default name, and therefore count as novel.
        backbone: Its name or absolute path. `weights` is its digest at `image_size`.
        own_features: Whether the features were precomputed. `weights` is then their origin, if they have one.
        display: None in a model of release 0.1.
        extraction: None in a model of release 0.1, which encodes centre crops with the whole backbone.
    """

    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    cohorts: list[str]
    known: int
    unnamed: list[int] = []
    method: str
    backbone: str
    weights: str
    image_size: int | None = None
    own_features: bool = False
    precision: str = Field(pattern="^(fp32|bf16)$")
    display: RenderingConfig | None = None
    extraction: ExtractionConfig | None = None

    def build_table(
        self, paths: ArrayLike, clusters: ArrayLike, confidence: ArrayLike, novelty: ArrayLike
    ) -> pd.DataFrame:
        """Return the columns that `discover` and `assign` both write."""
        columns = {
            "path": paths,
            "cohort": np.array(self.cohorts, dtype=object)[np.asarray(clusters)],
            "known": (np.asarray(clusters) < self.known) & ~np.isin(clusters, self.unnamed),
            "confidence": np.asarray(confidence, dtype=float).round(4),
            "novelty": np.asarray(novelty, dtype=float).round(4),
        }
        return pd.DataFrame(columns)

    def load_extractor(self, backbone: str | Path | nn.Module | None, device: str) -> ExtractorAdapter:
        """Return the model's feature extractor. `backbone` overrides its location, but must have the same weights."""
        if self.own_features:
            raise GbdError("This model reads precomputed features. Give those of the new images with --features.")
        prefix, path = split_backbone_name(self.backbone)
        if backbone is None and path and not path.exists():
            raise GbdError(f"The model's weights are not at {path}. Give their new path with --backbone.")
        name = self.backbone if backbone is None else get_backbone_name(backbone)
        if path and prefix and not split_backbone_name(name)[0]:  # A moved file keeps its architecture prefix.
            name = f"{prefix}:{name}"
        loaded = load_backbone(name, image_size=self.image_size)
        # Scout reads only the layers, so a model of release 0.1 is valid even if its pooling was wrong.
        if self.weights not in (loaded.digest, loaded.layers_digest):
            raise GbdError(f"{name} does not have the weights of {self.backbone}, with which this model was fitted.")
        extractor = FeatureExtractor.from_backbone_name(name, device, self.precision, self.image_size, self.extraction)
        return ExtractorAdapter(extractor)


def load_model_files(card_path: Path, model_path: Path) -> tuple[ModelCard, ScoutModel]:
    card, model = parse_stored_json(ModelCard, card_path.read_bytes(), card_path), ScoutModel.load(model_path)
    if (len(card.cohorts), card.known) != (len(model.bias), int(model.known_class_count)):
        raise GbdError(f"{card_path} does not describe {model_path.name}. Copy both from one discovery run.")
    return card, model
