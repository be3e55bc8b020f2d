"""Read and write a run's checkpoint, which holds the trained state and a checksum."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from gbd_bench.core.atomic import write_file
from gbd_bench.core.formats import NewerFormatError
from gbd_bench.core.logging import logger
from gbd_bench.training import CHECKPOINT_FILE


@dataclass(frozen=True)
class Checkpoint:
    """The state after `len(log)` epochs of the run `identity`."""

    identity: str
    log: list[dict[str, Any]]
    tensors: dict[str, Tensor]


def write_checkpoint(run_directory: Path, checkpoint: Checkpoint) -> None:
    tensors = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in checkpoint.tensors.items()
    }
    header = json.dumps({"format": 1, "identity": checkpoint.identity, "log": checkpoint.log})
    metadata = {"about": header, "checksum": _compute_checksum(header, tensors)}
    # Not `save_file`, which does not raise an OSError on a full disk.
    write_file(run_directory / CHECKPOINT_FILE, save(tensors, metadata))


def read_checkpoint(run_directory: Path) -> Checkpoint | None:
    """Return the checkpoint in `run_directory`, or None if it is missing or corrupt."""
    path = run_directory / CHECKPOINT_FILE
    if not path.exists():
        return None
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError:
        metadata, tensors = {}, {}
    if metadata.get("checksum") != _compute_checksum(metadata.get("about", ""), tensors):
        logger.warning(f"{path} is damaged, so it is not used.")
        return None
    header = json.loads(metadata["about"])
    if header["format"] != 1:
        raise NewerFormatError(f"{path} was written by a newer gbd-bench. Upgrade to read it.")
    return Checkpoint(header["identity"], header["log"], tensors)


def _compute_checksum(header: str, tensors: dict[str, Tensor]) -> str:
    digest = xxhash.xxh3_128(header.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype}{list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
