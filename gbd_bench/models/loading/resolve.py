"""Resolve a backbone's name to its weights files and their configuration."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import timm
from safetensors import SafetensorError, safe_open

from gbd_bench.core.errors import GbdError, format_items, make_unknown_name_error
from gbd_bench.models.loading.huggingface import fetch_hub_file
from gbd_bench.models.loading.names import CONFIG_FILE, split_backbone_name
from gbd_bench.models.loading.presets import PRESETS, Normalisation, find_preset_name

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_STANDARD_WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin")
_INDEX_FILES = ("model.safetensors.index.json", "pytorch_model.bin.index.json")
_WEIGHTS_FILES = (*_STANDARD_WEIGHTS_FILES, *_INDEX_FILES, "open_clip_model.safetensors", "open_clip_pytorch_model.bin")
_WEIGHTS_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin", ".tar", ".ckpt")
_EXPORT_METADATA_KEY = "gbd-bench"
# Presets that do not use ImageNet's normalisation, and whose files can be recognised only by name.
_FILENAME_PATTERNS = {"rad-dino": r"rad.?dino|^backbone_compatible", "kaiko": r"kaiko|^vit(s8|s16|b8|b16|l14)\.pth$"}

# Returns the path of one of the named files in a directory or a Hub repository, or None if it has none of them.
type FindFile = Callable[[Sequence[str]], Path | None]


@dataclass(frozen=True)
class WeightsSource:
    """Weights files with their description. Without `config` and `architecture`, they must hold a plain ViT.

    Attributes:
        files: One file, or the shards. Empty if timm must download the weights itself.
        config: The `config.json` of timm or of transformers.
        architecture: timm's name for the model.
        preset: The name of a preset, whose values override the other fields.
        heads: A plain ViT's number of attention heads, if its file states it.
        curated: Whether timm's registry lists these weights for the architecture, so that extra keys are expected.
    """

    files: tuple[Path, ...]
    config: dict[str, Any] = field(default_factory=dict)
    architecture: str | None = None
    preset: str | None = None
    normalisation: Normalisation | None = None
    heads: int | None = None
    curated: bool = False

    def to_metadata(self) -> dict[str, str]:
        """Return the metadata that makes a safetensors file self-contained. The field names are a stored format."""
        return {_EXPORT_METADATA_KEY: json.dumps({key: value for key, value in vars(self).items() if key != "files"})}


def resolve_source(name: str) -> WeightsSource:
    """Return the weights of the backbone `name`, and download the files that are not cached."""
    prefix, path = split_backbone_name(name)
    prefix = re.sub("^hf[-_]hub:", "", prefix)
    preset_name = find_preset_name(prefix)
    if path is not None:
        source = _resolve_path(path)
        if prefix in ("", "local-dir"):
            return source if source.preset else _require_unambiguous_normalisation(source)
        if preset_name:
            return replace(source, preset=preset_name)
        if timm.is_model(prefix):
            return WeightsSource(source.files, architecture=prefix)
        raise make_unknown_name_error("model before the colon,", prefix, PRESETS)
    if preset_name:
        return replace(_resolve_preset(preset_name), preset=preset_name)
    if timm.is_model(name):
        return WeightsSource(_fetch_timm_weights(name), architecture=name, curated=True)
    if Path(name).is_dir() or Path(name).suffix in _WEIGHTS_SUFFIXES:
        return _require_unambiguous_normalisation(_resolve_path(Path(name)))
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+(@.+)?", prefix) or prefix != name:
        return _resolve_repository(prefix)
    raise GbdError(
        f"The backbone {name!r} is neither a timm model, a short name, `owner/model` on the Hub, "
        f"nor a file or directory. The short names are {', '.join(PRESETS)}."
    )


def is_timm_config(config: dict[str, Any]) -> bool:
    return timm.is_model(str(config.get("architecture")))


def find_processor_normalisation(location: str) -> Normalisation | None:
    """Return the normalisation of the transformers image processor in the directory or repository `location`."""
    find_file = _find_local_file if Path(location).is_dir() else fetch_hub_file
    return _read_normalisation(partial(find_file, location))


def _resolve_preset(name: str) -> WeightsSource:
    repository, filename = PRESETS[name].repository, PRESETS[name].filename
    if repository is None:
        raise GbdError(f"{name} has no weights on the Hub. Download a file, and pass --backbone {name}:FILE.")
    if filename is None:
        return _resolve_repository(repository)
    return WeightsSource(_find_weights(partial(fetch_hub_file, repository), [filename], repository))


def _fetch_timm_weights(name: str) -> tuple[Path, ...]:
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:
        choices = timm.list_pretrained(f"{name.partition('.')[0]}.*")
        raise make_unknown_name_error("timm weights", name, choices) from None
    if config is None or not config.hf_hub_id:
        return ()
    filenames = _STANDARD_WEIGHTS_FILES
    if filename := config.hf_hub_filename:
        filenames = (re.sub(r"(pytorch_)?(\w+)\.bin$", r"\2.safetensors", filename), filename)
    return _find_weights(partial(fetch_hub_file, config.hf_hub_id), filenames, name)


def _resolve_repository(repository: str) -> WeightsSource:
    config_path = fetch_hub_file(repository, [CONFIG_FILE])
    if config_path is None:
        raise GbdError(f"{repository} has no {CONFIG_FILE}. Download its weights, and pass that file.")
    # Pin the other files to the commit of the configuration, which may have been cached long ago.
    find_file = partial(fetch_hub_file, f"{repository.partition('@')[0]}@{config_path.parent.name}")
    source = _read_configuration(find_file, required_in=repository)
    return replace(source, files=_find_weights(find_file, _WEIGHTS_FILES, repository))


def _resolve_path(path: Path) -> WeightsSource:
    if path.is_dir():
        find_file = partial(_find_local_file, path)
        source = _read_configuration(find_file, required_in=str(path))
        filenames = [file.name for file in sorted(path.iterdir()) if file.suffix in _WEIGHTS_SUFFIXES]
        if len(filenames) > 1 and not find_file(_WEIGHTS_FILES):
            raise GbdError(f"{path} holds several weights files: {format_items(filenames)}. Pass one of them.")
        return replace(source, files=_find_weights(find_file, [*_WEIGHTS_FILES, *filenames], str(path)))
    if not path.is_file():
        raise GbdError(f"There is no file or directory {path} to read the backbone from.")
    metadata = _read_metadata(path)
    if _EXPORT_METADATA_KEY in metadata:
        source = WeightsSource((path,), **json.loads(metadata[_EXPORT_METADATA_KEY]))
        return replace(source, normalisation=source.normalisation and Normalisation(*source.normalisation))
    source = replace(_read_configuration(partial(_find_local_file, path.parent)), files=(path,))
    try:
        if "mean" in metadata or "std" in metadata:
            normalisation = Normalisation(json.loads(metadata["mean"]), json.loads(metadata["std"]))
            source = replace(source, normalisation=normalisation)
        return replace(source, heads=int(metadata["num_heads"]) if "num_heads" in metadata else None)
    except KeyError, ValueError:
        expected = '`mean` and `std` together, as in "[0.5, 0.5, 0.5]", and `num_heads` as an integer'
        raise GbdError(f"The metadata of {path} must give {expected}.") from None


def _require_unambiguous_normalisation(source: WeightsSource) -> WeightsSource:
    """Return `source`, unless it would default to ImageNet's normalisation while its path suggests another."""
    if source.normalisation or source.config or source.architecture:
        return source
    path = source.files[0].absolute()
    for name, pattern in _FILENAME_PATTERNS.items():
        if any(re.search(pattern, part, re.IGNORECASE) for part in path.parts[-2:]):
            raise GbdError(
                f"{path} does not state how to normalise images, and its name suggests {name}, which does not "
                f"use ImageNet's values. Pass --backbone {name}:{path}, or rename it if it is another model."
            )
    return source


def _read_configuration(find_file: FindFile, required_in: str | None = None) -> WeightsSource:
    """Return a source without files. A missing or unrecognised `config.json` is an error only with `required_in`."""
    config = _read_json(find_file([CONFIG_FILE]), strict=required_in is not None)
    if is_timm_config(config):
        return WeightsSource((), config)
    if required_in and "model_type" not in config:
        raise GbdError(f"{required_in} has no {CONFIG_FILE} that describes a model of timm or of transformers.")
    return WeightsSource((), config if "model_type" in config else {}, normalisation=_read_normalisation(find_file))


def _read_normalisation(find_file: FindFile) -> Normalisation | None:
    config = _read_json(find_file(_PROCESSOR_FILES))
    config = config.get("image_processor", config)
    if not config.get("do_normalize", True):
        config = config | {"image_mean": 0.0, "image_std": 1.0}
    if "image_mean" not in config or "image_std" not in config:
        return None
    # A backbone receives pixels in [0, 1], whatever range the processor would rescale them to.
    scale = 255 * (config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 1)
    return Normalisation(*(np.divide(config[key], round(scale, 6)).tolist() for key in ("image_mean", "image_std")))


def _find_weights(find_file: FindFile, filenames: Sequence[str], location: str) -> tuple[Path, ...]:
    """Return the path of one of `filenames` or, if that is an index file, the paths of its shards."""
    path = find_file(filenames)
    if path is None:
        raise GbdError(f"{location} has no weights file: {format_items(dict.fromkeys(filenames), 2)}.")
    if path.suffix != ".json":
        return (path,)
    shards = sorted(set(_read_json(path).get("weight_map", {}).values()))
    return tuple(_find_weights(find_file, [Path(shard).name], location)[0] for shard in shards)


def _find_local_file(directory: Path | str, filenames: Sequence[str]) -> Path | None:
    return next((path for name in filenames if (path := Path(directory, name)).is_file()), None)


def _read_json(path: Path | None, strict: bool = True) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path else {}
    except (ValueError, TypeError) as error:
        if strict:
            raise GbdError(f"{path} is not a JSON object: {error}.") from None
        return {}


def _read_metadata(path: Path) -> dict[str, str]:
    if path.suffix != ".safetensors":
        return {}
    try:
        with safe_open(path, "pt") as file:
            return file.metadata() or {}
    except SafetensorError as error:
        raise GbdError(f"{path} does not hold weights, or is truncated: {error}.") from None
