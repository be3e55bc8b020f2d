"""Audit a dataset or a split for duplicates, conflicting labels, blank images and patient leakage."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any

import numpy as np
from PIL import ImageStat

from gbd_bench.images.duplicates import Signatures, compute_signature, find_near_duplicates
from gbd_bench.images.reader import ImageSource
from gbd_bench.io.parallel import map_files
from gbd_bench.splits.selection import Selection

_MIN_STDDEV_GREY_LEVELS = 2.0  # An image is blank if no channel's standard deviation reaches this.


@dataclass(frozen=True)
class AuditedImage:
    """An image in a finding. In a split, `side` is `labelled`, `unlabelled` (and scored), `test` or `left out`."""

    id: str
    path: str
    label: str
    patient: str
    side: str


ImageGroup = list[AuditedImage]


@dataclass(frozen=True)
class Audit:
    """The findings of an audit. A group can appear in several lists.

    Attributes:
        exact_copies: Groups with identical pixels.
        near_copies: Groups that look the same, also after a flip or a 90-degree rotation, but are not identical.
        conflicting_labels: Groups of duplicates with more than one class.
        copies_on_both_sides: Groups of duplicates with a labelled and an unlabelled image, or with a test and a
            training image. None for a dataset.
        patients_on_both_sides: The images of each such patient. None without a split or without patients.
        left_out: The images that a split dropped. They count as duplicates and conflicts, but in no subset.
        companions: By the id of a dropped image, a labelled or test image with its pixels, or else its patient.
    """

    source: str
    images: int
    exact_copies: list[ImageGroup]
    near_copies: list[ImageGroup]
    conflicting_labels: list[ImageGroup]
    blank_images: list[AuditedImage]
    copies_on_both_sides: list[ImageGroup] | None
    patients_on_both_sides: list[ImageGroup] | None
    left_out: list[AuditedImage] | None
    companions: dict[str, AuditedImage]

    def count_findings(self) -> dict[str, int]:
        """Return the number of findings of each kind that was checked."""
        return {kind: len(findings) for kind, findings in vars(self).items() if isinstance(findings, list)}

    def build_summary(self) -> dict[str, Any]:
        return {"counts": self.count_findings(), **asdict(self)}


def audit_selection(selection: Selection) -> Audit:
    """Read and compare all images of a dataset or a split."""
    images = _list_images(selection)
    pixel_groups = _group_images(
        images, selection.manifest.select_rows([image.id for image in images])["pixels"].tolist()
    )
    sources = selection.manifest.create_reader([group[0].id for group in pixel_groups]).get_sources()
    signatures = list(zip(pixel_groups, map_files(_read_signature, sources, "Reading images"), strict=True))

    # Blank images all look alike, so they are listed separately and not as near duplicates.
    near_groups = _group_near_duplicates([(group, value) for group, value in signatures if value is not None])
    exact_groups = [group for group in pixel_groups if len(group) > 1]
    near_ids = {image.id for group in near_groups for image in group}
    duplicate_groups = near_groups + [group for group in exact_groups if group[0].id not in near_ids]
    patient_groups = _group_images(images, [image.patient or None for image in images])
    return Audit(
        source=selection.name,
        images=len(selection.ids) + len(selection.test_ids),
        exact_copies=exact_groups,
        near_copies=near_groups,
        conflicting_labels=[group for group in duplicate_groups if len({image.label for image in group} - {""}) > 1],
        blank_images=[image for group, signature in signatures if signature is None for image in group],
        copies_on_both_sides=_find_leaks(duplicate_groups) if selection.split else None,
        patients_on_both_sides=_find_leaks(patient_groups) if selection.split and patient_groups else None,
        left_out=[image for image in images if image.side == "left out"] if selection.split else None,
        companions=_find_companions(patient_groups) | _find_companions(exact_groups),
    )


def _list_images(selection: Selection) -> list[AuditedImage]:
    ids = selection.ids + selection.test_ids
    subsets = {}
    if split := selection.split:
        # A split stays valid if the images that it dropped are deleted.
        dropped_ids = sorted(set(split.left_out).intersection(selection.manifest.images["id"].tolist()))
        selection.manifest.verify(dropped_ids)
        ids = ids + dropped_ids
        subsets = {
            "labelled": split.labelled_ids,
            "unlabelled": split.unlabelled_ids,
            "test": split.test_ids,
            "left out": dropped_ids,
        }
    subset_by_id = {id_: subset for subset, subset_ids in subsets.items() for id_ in subset_ids}
    rows = selection.manifest.select_rows(ids)[["id", "path", "class", "patient"]].to_numpy().tolist()
    return [AuditedImage(id_, path, label, patient, subset_by_id.get(id_, "")) for id_, path, label, patient in rows]


def _read_signature(source: ImageSource) -> Signatures | None:
    """Return the perceptual signature of the image, or None if it is blank."""
    image = source.read()
    return compute_signature(image) if max(ImageStat.Stat(image).stddev) >= _MIN_STDDEV_GREY_LEVELS else None


def _group_near_duplicates(signatures: list[tuple[ImageGroup, Signatures]]) -> list[ImageGroup]:
    """Merge the groups of identical images whose signatures match. Omit those that match no other group."""
    if not signatures:
        return []
    groups, values = zip(*signatures, strict=True)
    components = find_near_duplicates(np.stack(values)).tolist()
    sizes = Counter(components)
    keys = [key if sizes[key] > 1 else None for group, key in zip(groups, components, strict=True) for _ in group]
    return _group_images(chain.from_iterable(groups), keys)


def _group_images(images: Iterable[AuditedImage], keys: Iterable[Hashable]) -> list[ImageGroup]:
    """Group `images` by `keys`, the largest group first. Omit those whose key is None."""
    groups: dict[Hashable, ImageGroup] = {}
    for image, key in zip(images, keys, strict=True):
        if key is not None:
            groups.setdefault(key, []).append(image)
    return sorted(groups.values(), key=len, reverse=True)


def _find_leaks(groups: list[ImageGroup]) -> list[ImageGroup]:
    def is_leak(group: ImageGroup) -> bool:
        subsets = {image.side for image in group} - {"left out"}
        return subsets >= {"labelled", "unlabelled"} or subsets > {"test"}

    return list(filter(is_leak, groups))


def _find_companions(groups: list[ImageGroup]) -> dict[str, AuditedImage]:
    """Map the id of each dropped image to a labelled or test image of its group."""
    companions: dict[str, AuditedImage] = {}
    for group in groups:
        if companion := next((image for image in group if image.side in ("labelled", "test")), None):
            companions |= {image.id: companion for image in group if image.side == "left out"}
    return companions
