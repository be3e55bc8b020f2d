"""Restore a finished run's model and embeddings from its directory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from torch import Tensor

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.task import Task
from gbd_bench.datasets.manifest import compute_content_digest
from gbd_bench.features.transforms import CENTRE_VIEW
from gbd_bench.features.trunk import Trunk
from gbd_bench.methods.base import Context, Problem
from gbd_bench.models.loading.names import get_backbone_name
from gbd_bench.runs.directory import EMBEDDINGS_FILE, read_run_manifest
from gbd_bench.runs.options import RunOptions
from gbd_bench.runs.plugins.registry import digest_legacy_plugin
from gbd_bench.runs.plugins.source_copy import SOURCES_FILE, load_source_copy
from gbd_bench.runs.resolve import attach_features, get_setting_names, resolve_run
from gbd_bench.runs.result import Result
from gbd_bench.splits.masking import build_task, create_task
from gbd_bench.splits.split import Split
from gbd_bench.training import CHECKPOINT_FILE
from gbd_bench.training.context import create_final_context
from gbd_bench.training.learner import Job, Learner
from gbd_bench.training.randomness import seed_global_generators
from gbd_bench.training.resolved_run import ResolvedRun


class RestoredRun:
    """The model that made a run's predictions, on this machine's device. Raises if it cannot be rebuilt exactly.

    Args:
        backbone: The run's weights, if they have moved or were a module.
        trust: Whether to execute the plug-ins that the run names, from the run's copy if it has one.
    """

    def __init__(self, directory: Path, result: Result, split: Split, backbone: str | Path | None, trust: bool) -> None:
        self.result, self.split = result, split
        self.options = _restore_options(directory, result, backbone, trust)
        self.resolved_run = run = resolve_run(self.options)
        _require_same_weights(run, self.options, result)
        _require_same_code(run, result, has_unused_copy=not trust and (directory / SOURCES_FILE).is_file())
        task = create_task(split)
        hierarchy = task.hierarchy if run.method_class.extra_supervision else None
        # Use the recorded cluster count, since estimating it again would read every image.
        is_exact = result.clusters_from != "estimate"
        problem = Problem(run.backbone.width, task.known_class_count, result.clusters, run.epochs, hierarchy, is_exact)
        self.trunk = Trunk(run.backbone, run.hardware)
        with run.open_session():
            self.learner = Learner(Job(run, directory, result.identity), problem) if run.is_trainable else None
            if self.learner:
                self.learner.load_checkpoint()
                if self.learner.eval().epoch != run.epochs:
                    raise GbdError(f"The run directory no longer holds the {CHECKPOINT_FILE} of its last epoch.")
            self.method = self.learner.method if self.learner else run.build_method(problem).eval()
            self.method.load(directory)

    @contextmanager
    def open_session(self, purpose: str) -> Iterator[None]:
        """Open the device's session, with the global generators seeded by the run's seed and `purpose`."""
        with self.resolved_run.open_session():
            seed_global_generators(self.resolved_run.hardware.device, self.resolved_run.seed, purpose)
            yield

    def load_task(self, ids: Sequence[str]) -> Task:
        """Return the run's task restricted to the images `ids`. Raise if any of the run's images has changed."""
        task, all_ids = build_task(self.split)
        if compute_content_digest(zip(all_ids, task.content_hashes, strict=True)) != self.result.split.content:
            raise GbdError("The run's images have changed since it was made.")
        task = attach_features(task, self.split, self.options.features, all_ids)
        return task.select_rows(np.searchsorted(all_ids, ids).tolist())

    def build_context(self, task: Task) -> Context:
        """Return the context that the method gets for `task` after its last epoch."""
        return create_final_context(task, self.resolved_run, self.learner)

    @torch.no_grad()
    def embed(self, task: Task) -> Tensor:
        """Return the embeddings [n, D] that `--save-embeddings` would have saved for the images of `task`."""
        with self.open_session("embed"):
            return self.method.embed(self.build_context(task)).cpu()

    @torch.no_grad()
    def compute_layer_maps(self, task: Task) -> tuple[NDArray, NDArray, NDArray]:
        """Return the pixels [B, S, S, 3] in [0, 1], and the layer's surprise [B, N] and slots [B, N, E]."""
        compute_maps = getattr(self.learner and self.learner.encoder.layer, "maps", None)
        if self.learner is None or compute_maps is None:
            raise GbdError("The run's layer has no `maps` method, as SCAN has.")
        batches = []
        views = torch.tensor(CENTRE_VIEW).expand(len(task), 3)
        with self.open_session("maps"):
            for pixels in self.trunk.stream_pixels(task, range(len(task)), views):
                tokens = self.trunk.compute_tokens(pixels, self.resolved_run.first_trainable_block)
                maps = compute_maps(*self.learner.encoder.extract_tokens(tokens))
                tensors = (pixels.permute(0, 2, 3, 1), maps["surprise"], maps["slots"])
                batches.append([tensor.float().cpu().numpy() for tensor in tensors])
        images, surprise, slots = map(np.concatenate, zip(*batches, strict=True))
        return images, surprise, slots


def read_embeddings(run_directory: Path, split: Split, ids: Sequence[str]) -> Tensor:
    """Return the rows [n, D] of the images `ids` from the file that `--save-embeddings` wrote."""
    try:
        with safe_open(run_directory / EMBEDDINGS_FILE, "pt") as file:
            metadata, embeddings = file.metadata() or {}, file.get_tensor("embeddings")
    except SafetensorError:
        raise GbdError(f"{EMBEDDINGS_FILE} is corrupt. Delete it to have the embedding computed.") from None
    if metadata.get("format") != "1":
        raise GbdError(f"{EMBEDDINGS_FILE} has a newer format than this release reads. Upgrade gbd-bench.")
    row_by_id = {image_id: row for row, image_id in enumerate(split.ids)}
    if metadata.get("ids", "").split() != list(row_by_id) or len(embeddings) != len(row_by_id):
        raise GbdError(f"{EMBEDDINGS_FILE} is of other images. Delete it to have the embedding computed.")
    return embeddings[[row_by_id[image_id] for image_id in ids]]


def _restore_options(run_directory: Path, result: Result, backbone: str | Path | None, trust: bool) -> RunOptions:
    """Adapt the run's options to this machine. Without `trust`, raise if they name third-party code."""
    options = read_run_manifest(run_directory).options
    names = [options.method, options.layer, options.adapter, options.augment]
    if not backbone and not Path(options.backbone).is_file():
        names.append(options.backbone)
    if trust:
        options = load_source_copy(run_directory, options, result.sources)
    # A colon or a slash marks `file.py:Class`, `module:Class`, and a model from an arbitrary repository or directory.
    elif untrusted_names := [repr(name) for name in names if name and (":" in name or "/" in name)]:
        raise GbdError(
            f"Rebuilding the model means loading {format_items(untrusted_names)}, which the run directory names. "
            "If you trust that, add --trust."
        )
    # Defaults may have changed since the run. A setting that did not exist yet had the published value.
    recorded = {
        name if role == "method" else f"{role}.{name}": value
        for role, values in result.settings.items()
        for name, value in values.items()
    }
    settings = {name: recorded[name] for name in recorded.keys() & get_setting_names(options)} | options.settings
    # A CPU run's precision finds its cached features. A GPU run's precision may be very slow on a CPU.
    precision = result.precision if result.device.startswith("cpu") else None
    backbone_name = get_backbone_name(backbone or options.backbone)
    update = {"backbone": backbone_name, "recipe": result.recipe, "settings": settings}
    local_options = {"device": "auto", "precision": precision, "start_from": None, "tensorboard": False}
    return options.model_copy(update=update | local_options)


def _require_same_weights(run: ResolvedRun, options: RunOptions, result: Result) -> None:
    expected = result.features or result.weights
    # Scout reads only the layers, so its runs of release 0.1 are valid even where the pooling was wrong.
    if expected == run.backbone.digest or (result.method == "scout" and expected == run.backbone.layers_digest):
        return
    if options.features:
        raise GbdError(f"{options.features} is no longer the table that the run read.")
    raise GbdError(f"{options.backbone} holds other weights than the run's. Give those with --backbone.")


def _require_same_code(run: ResolvedRun, result: Result, has_unused_copy: bool) -> None:
    for role, component in run.components.items():
        expected = result.sources.get(role) if result.sources else result.settings[role]["source"]
        if component.source_digest != expected and digest_legacy_plugin(component) != expected:
            hint = " To execute the run's copy of its plug-ins instead, add --trust." if has_unused_copy else ""
            raise GbdError(f"The code of {component.name} has changed since the run, so it cannot be rebuilt.{hint}")
