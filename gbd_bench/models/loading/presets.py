"""Define the presets: short names for biomedical foundation models, with their authors' loading arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

# Descriptions of the pooling. Stored backbone digests include these strings.
CLASS_TOKEN = "class token"
MEAN_PATCH = "mean patch"
TOKEN_AND_MEAN = "class token and mean patch"


class Normalisation(NamedTuple):
    """The per-channel mean and standard deviation that a backbone was trained with. The default is ImageNet's."""

    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Preset:
    """The procedure with which a model's authors load it.

    Attributes:
        repository: The repository on the Hugging Face Hub. None if the user must supply a weights file.
        filename: The weights file in `repository`, if no `config.json` there describes the model.
        arguments: The authors' arguments to `timm.create_model`. `swiglu` selects a packed SwiGLU with SiLU.
        architecture: timm's name, for a file without `config.json`. None for a plain ViT, whose shape is inferred.
        config_arguments: The model arguments in `config.json`, for a file without one.
    """

    modality: str
    variant: str
    repository: str | None
    filename: str | None = None
    gated: bool = False
    arguments: Mapping[str, Any] = field(default_factory=dict)
    architecture: str | None = None
    config_arguments: Mapping[str, Any] = field(default_factory=dict)
    normalisation: Normalisation = field(default_factory=Normalisation)
    pooling: str = CLASS_TOKEN


_make_gated_histology_preset = partial(Preset, "histology", gated=True)
PRESETS = {
    "uni": _make_gated_histology_preset(
        "ViT-L/16", "MahmoodLab/UNI", arguments={"init_values": 1e-5}, architecture="vit_large_patch16_224"
    ),
    "uni2-h": _make_gated_histology_preset(
        "ViT-H/14",
        "MahmoodLab/UNI2-h",
        arguments={
            "patch_size": 14,
            "depth": 24,
            "num_heads": 24,
            "embed_dim": 1536,
            "mlp_ratio": 2.66667 * 2,
            "init_values": 1e-5,
            "no_embed_class": True,
            "reg_tokens": 8,
            "swiglu": True,
        },
        architecture="vit_giant_patch14_224",
    ),
    "virchow2": _make_gated_histology_preset(
        "ViT-H/14",
        "paige-ai/Virchow2",
        arguments={"swiglu": True},
        architecture="vit_huge_patch14_224",
        config_arguments={"init_values": 1e-5, "reg_tokens": 4, "mlp_ratio": 5.3375},
        pooling=TOKEN_AND_MEAN,
    ),
    "h-optimus-0": _make_gated_histology_preset(
        "ViT-g/14",
        "bioptimus/H-optimus-0",
        arguments={"init_values": 1e-5},
        architecture="vit_giant_patch14_reg4_dinov2",
        normalisation=Normalisation((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)),
    ),
    "prov-gigapath": _make_gated_histology_preset(
        "ViT-g/16",
        "prov-gigapath/prov-gigapath",
        architecture="vit_giant_patch14_dinov2",
        config_arguments={"patch_size": 16},
    ),
    "phikon-v2": Preset("histology", "ViT-L/16", "owkin/phikon-v2"),
    "kaiko": Preset("histology", "ViT-S to L", None, normalisation=Normalisation((0.5,) * 3, (0.5,) * 3)),
    **{
        f"dinobloom-{size}": Preset(
            "blood cells", f"ViT-{size.upper()}/14", "MarrLab/DinoBloom", f"pytorch_model_{size}.bin"
        )
        for size in "sbl"
    },
    "rad-dino": Preset(
        "chest X-rays", "ViT-B/14", "microsoft/rad-dino", normalisation=Normalisation((0.5307,) * 3, (0.2583,) * 3)
    ),
    **{
        name: Preset(modality, "ViT-L/16", f"YukunZhou/{model}", f"{model}.pth", gated=True, pooling=MEAN_PATCH)
        for name, modality, model in [
            ("retfound", "fundus photographs", "RETFound_mae_natureCFP"),
            ("retfound-oct", "retinal OCT", "RETFound_mae_natureOCT"),
        ]
    },
}
_ALIASES = {"dinobloom": "dinobloom-b"} | {
    preset.repository.lower(): name
    for name, preset in PRESETS.items()
    if preset.repository and not name.startswith("dinobloom")
}


def find_preset_name(name: str) -> str | None:
    """Return the key in `PRESETS` for a preset name, an alias or a repository. The match is case-insensitive."""
    name = name.lower()
    return name if name in PRESETS else _ALIASES.get(name)
