"""Convert a split to a `Task`, which excludes the hidden labels."""

import shlex
from collections.abc import Callable, Sequence

import numpy as np
from PIL.Image import Image

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.task import UNLABELLED, Hierarchy, Task
from gbd_bench.datasets.directory import list_prepared_datasets
from gbd_bench.datasets.manifest import Manifest, load_manifest
from gbd_bench.labels.taxonomy import get_ancestor_path
from gbd_bench.splits.split import Split, SplitClass, get_changed_parameters, number_patients


def load_verified_manifest(split: Split, verify_patients: bool = True) -> Manifest:
    """Load the manifest of `split.dataset`, and verify that it still holds the data that `split` was made from."""
    manifest = load_manifest(split.dataset)
    if change := _describe_change(split, manifest, verify_patients):
        raise GbdError(
            f"{change} of {split.dataset} have changed since the split {split.name} was made. Restore them "
            f"and prepare again, or make a new split with `{_format_split_command(split)}`."
        )
    manifest.verify(split.all_ids)
    return manifest


def _format_split_command(split: Split) -> str:
    """Return the command that replaces `split` with one that has the same parameters."""
    arguments = ["gbd-bench", "split", split.dataset, "--setting", split.setting]
    for name, value in get_changed_parameters(split.parameters).items():
        if name != "validation_seed":  # Only the Python API has it.
            arguments += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    return shlex.join([*arguments, "--force"])


def _describe_change(split: Split, manifest: Manifest, verify_patients: bool) -> str | None:
    ids, labels = split.all_ids, split.labels
    rows = manifest.select_rows(ids)
    if split.content not in (None, manifest.digest_content(ids)):
        return "Images"
    current_labels = zip(ids, rows["key"].tolist(), rows["class"].tolist(), strict=True)
    if relabelled_keys := [key for id_, key, label in current_labels if labels.get(id_, "") != label]:
        return f"{len(relabelled_keys):,} labels ({format_items(relabelled_keys, 3)})"
    if split.content is None:
        return None  # The taxonomy and patients of a benchmark dataset are fixed.
    current_classes = {(info.name, info.parent, info.normal) for info in manifest.classes}
    if not {(info.name, info.parent, info.normal) for info in split.classes} <= current_classes:
        return "The classes' parents or normal flags"
    if not verify_patients:
        return None
    patients = dict(zip(ids, rows["patient"].tolist(), strict=True))
    shared_patients = {patients[id_] for id_ in split.labelled_ids} & {patients[id_] for id_ in split.unlabelled_ids}
    shared_patients |= {patients[id_] for id_ in split.test_ids} & {patients[id_] for id_ in split.ids}
    is_regrouped = split.patients not in ([], number_patients(patients.values()))
    return "The patients" if any(shared_patients) or is_regrouped else None


def mask_labels(
    split: Split, with_truth: bool = False, ids: Sequence[str] | None = None
) -> tuple[list[str], list[int]]:
    """Return the visible class names, known first, and the class index of each of `ids`, by default `split.ids`.

    All label masking happens here.
    """
    classes = [info for info in sorted(split.classes, key=lambda info: not info.known) if info.known or with_truth]
    labels = {id_: index for index, info in enumerate(classes) for id_ in info.labelled}
    if with_truth:
        labels |= {id_: index for index, info in enumerate(classes) for id_ in info.unlabelled + info.test}
    return [info.name for info in classes], [labels.get(id_, UNLABELLED) for id_ in (split.ids if ids is None else ids)]


def build_task(split: Split) -> tuple[Task, list[str]]:
    """Return the task and the id of each row. Ids are hashes, so their order reveals nothing of the classes."""
    return _load_task(split, split.ids)


def build_test_task(split: Split) -> tuple[Task, list[str]]:
    """Return a task of the test images, all unlabelled, and the id of each row. It is for inference only."""
    return _load_task(split, split.test_ids)


def _load_task(split: Split, ids: list[str]) -> tuple[Task, list[str]]:
    reader = load_verified_manifest(split).create_reader(ids)
    return create_task(split, reader, reader.cache_keys, ids), ids


def build_task_without_images(split: Split) -> Task:
    """Return a task whose dataset need not be prepared. A custom dataset that is prepared must still match `split`."""
    if split.content and split.dataset in list_prepared_datasets():
        load_verified_manifest(split)
    return create_task(split)


def _raise_no_images(row: int) -> Image:
    raise GbdError("This task has no images.")


def create_task(
    split: Split,
    read_image: Callable[[int], Image] = _raise_no_images,
    content_keys: Sequence[str] = (),
    ids: Sequence[str] | None = None,
) -> Task:
    """Return the task of `split`. `read_image` and `content_keys` follow the order of `ids`, by default `split.ids`."""
    known_classes, labels = mask_labels(split, ids=ids)
    hierarchy = _build_hierarchy(split.classes)
    return Task(read_image, content_keys, np.array(labels, np.int64), len(known_classes), len(split.classes), hierarchy)


def _build_hierarchy(classes: Sequence[SplitClass]) -> Hierarchy | None:
    """Return the known classes' ancestors and the node count of each level. Levels with one node are omitted."""
    ancestors, node_counts = [], []
    for depth in range(1, max(len(info.ancestors) for info in classes) + 1):
        if (node_count := len({get_ancestor_path(info, depth) for info in classes})) > 1:
            node_indices: dict[tuple[str, ...], int] = {}
            nodes = (get_ancestor_path(info, depth) for info in classes if info.known)
            ancestors.append(tuple(node_indices.setdefault(node, len(node_indices)) for node in nodes))
            node_counts.append(node_count)
    return Hierarchy(tuple(ancestors), tuple(node_counts)) if node_counts else None
