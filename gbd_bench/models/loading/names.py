"""Build and parse the backbone names that options, results and saved models store. This module imports no torch."""

import inspect
import os
from copy import deepcopy
from pathlib import Path
from typing import Any

import xxhash

from gbd_bench.core.errors import GbdError
from gbd_bench.core.references import InMemoryReference
from gbd_bench.core.source_digest import digest_code
from gbd_bench.models.loading.presets import find_preset_name

CONFIG_FILE = "config.json"
MODULE_PREFIX = "module:"
_LIBRARIES = ("torch", "torchvision", "timm", "transformers")


def get_backbone_name(backbone: Any) -> str:
    """Return a name or a path as a string. For a `torch.nn.Module`, return a reference to a copy of it."""
    if isinstance(backbone, str | os.PathLike):
        return os.fspath(backbone)
    if not hasattr(backbone, "named_modules"):
        raise GbdError(f"A backbone is a name, a path or a torch.nn.Module, not {type(backbone).__name__}.")
    name = f"{MODULE_PREFIX}{type(backbone).__name__}-{_digest_module(backbone)}"
    return InMemoryReference(name, deepcopy(backbone).cpu())


def split_backbone_name(name: str) -> tuple[str, Path | None]:
    """Split `name` into a model name, which may be empty, and a path, which may be None: `uni:a.bin` has both."""
    path = Path(name).expanduser()
    if os.path.isfile(path) or os.path.isfile(path / CONFIG_FILE) or path.is_absolute():  # noqa: PTH113
        return "", path
    prefix, _, suffix = name.partition(":")
    if suffix and f"{prefix}:" not in ("hf-hub:", "hf_hub:", MODULE_PREFIX):
        return prefix, Path(suffix).expanduser()
    return name, None


def get_absolute_name(name: str) -> str:
    """Return `name` with an absolute path, so that it is valid in any working directory."""
    prefix, path = split_backbone_name(name)
    # Symlinks are not resolved: in the Hub's cache they point to blobs that have no suffix and no `config.json`.
    return name if path is None else ":".join(filter(None, [prefix, os.path.abspath(path)]))  # noqa: PTH100


def get_public_name(name: str) -> str:
    """Return `name` without its parent directories, and with a preset's canonical spelling."""
    prefix, path = split_backbone_name(name)
    prefix = find_preset_name(prefix) or prefix
    if path is None:
        return prefix
    if not prefix and path.is_dir():
        prefix = "local-dir"
    return ":".join(filter(None, [prefix, Path(os.path.abspath(path)).name]))  # noqa: PTH100


def _digest_module(model: Any) -> str:
    """Return a digest of the structure, literal attributes, user-defined methods and weights of `model`."""
    digest = xxhash.xxh3_64()
    for name, module in model.named_modules():
        public = {key: value for key, value in vars(module).items() if key != "training" and not key.startswith("_")}
        attributes = {key: value for key, value in public.items() if _is_literal(value)}
        digest.update(repr((name, type(module).__name__, module.extra_repr(), attributes)).encode())
        user_classes = [cls for cls in type(module).__mro__ if cls.__module__.partition(".")[0] not in _LIBRARIES]
        for method in filter(inspect.isfunction, (member for cls in user_classes for member in vars(cls).values())):
            if method.__name__ != "__annotate__" and inspect.isfunction(function := inspect.unwrap(method)):
                digest.update(digest_code(function.__code__).encode())
    for name, value in [*model.named_parameters(), *model.named_buffers()]:
        digest.update(name.encode())
        digest.update(value.detach().cpu().float().contiguous().reshape(-1).numpy())
    return digest.hexdigest()


def _is_literal(value: object) -> bool:
    """Return whether `repr(value)` describes `value` completely, and is the same in every process."""
    if isinstance(value, dict | list | tuple):
        return all(map(_is_literal, value.items() if isinstance(value, dict) else value))
    return isinstance(value, int | float | str | None)
