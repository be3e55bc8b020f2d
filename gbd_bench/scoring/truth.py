"""Convert a split's hidden labels to the arrays that scoring reads."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gbd_bench.datasets.registry import get_dataset, list_benchmark_names
from gbd_bench.splits.split import Split


@dataclass(frozen=True, eq=False)
class GroundTruth:
    """The true classes of the n scored images of a split with C classes."""

    split: Split
    ids: list[str]  # [n], sorted
    labels: np.ndarray  # [n], indices into `class_names`
    class_names: list[str]  # [C], sorted
    known_mask: np.ndarray  # [C]

    @classmethod
    def from_split(cls, split: Split) -> GroundTruth:
        return cls._from_class_ids(split, (info.unlabelled for info in split.classes))

    @classmethod
    def _from_class_ids(cls, split: Split, ids_by_class: Iterable[list[str]]) -> GroundTruth:
        label_by_id = {image_id: label for label, class_ids in enumerate(ids_by_class) for image_id in class_ids}
        ids = sorted(label_by_id)
        labels = np.array([label_by_id[image_id] for image_id in ids])
        known_mask = np.array([info.known for info in split.classes])
        return cls(split, ids, labels, [info.name for info in split.classes], known_mask)

    @cached_property
    def test(self) -> GroundTruth | None:
        """The ground truth of the test images, or None if the split has none."""
        return self._from_class_ids(self.split, (info.test for info in self.split.classes)) if self.test_ids else None

    @cached_property
    def test_ids(self) -> list[str]:
        return self.split.test_ids

    @cached_property
    def identity(self) -> str:
        return self.split.identity

    @cached_property
    def patients(self) -> np.ndarray | None:
        """[n] patient indices from 0, or None if the split has none. An image without a patient has a unique index."""
        if not self.split.patients:
            return None
        patient_by_id = dict(zip(self.split.all_ids, self.split.patients, strict=True))
        patients = [patient_by_id[image_id] or -1 - row for row, image_id in enumerate(self.ids)]
        return np.unique(patients, return_inverse=True)[1]

    @cached_property
    def titles(self) -> dict[str, str]:
        """The display name of each class, which includes its full name if a benchmark dataset abbreviates it."""
        dataset = self.split.dataset
        full_names = get_dataset(dataset).titles if dataset in list_benchmark_names() else {}
        return {name: f"{full_names[name]} ({name})" if name in full_names else name for name in self.class_names}

    @cached_property
    def class_sizes(self) -> np.ndarray:
        """[C] the number of scored images in each class."""
        return np.bincount(self.labels, minlength=len(self.class_names))

    @cached_property
    def size_groups(self) -> np.ndarray:
        """[C] 0 for the largest third of the classes, 1 for the next and 2 for the smallest. Names break ties.

        A class's size counts all its images in the split. The remainder goes to group 0, then to group 1.
        """
        sizes = np.array([len(info.labelled) + len(info.unlabelled) + len(info.test) for info in self.split.classes])
        groups = np.empty(len(sizes), dtype=int)
        for index, labels in enumerate(np.array_split(np.argsort(-sizes, kind="stable"), 3)):
            groups[labels] = index
        return groups

    @property
    def constant_accuracy(self) -> float:
        """The All accuracy of predicting one cluster for every image: the percentage of the largest class."""
        return float(100 * self.class_sizes.max() / len(self.ids))
