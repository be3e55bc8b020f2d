"""Define `Task`, the input of a method, which excludes hidden labels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from PIL.Image import Image

UNLABELLED = -1


@dataclass(frozen=True)
class Hierarchy:
    """The part of a taxonomy that SEAL may see. Levels run from the coarsest to just above the classes.

    Attributes:
        ancestors: Per level, the node above each known class. Known nodes are numbered first.
        sizes: Per level, the number of nodes, counting those that hold only novel classes.
    """

    ancestors: tuple[tuple[int, ...], ...]
    sizes: tuple[int, ...]

    def serialise(self) -> str:
        """Return the text that enters a task's digest. Results store that digest, so the text must not change."""
        return f"Hierarchy(ancestors={self.ancestors!r}, sizes={self.sizes!r})"


@dataclass(frozen=True)
class Task:
    """Images by row index, some of them labelled. A task holds no image id, path or hidden label.

    Attributes:
        read_image: Returns the image of a row, upright and in RGB.
        content_hashes: A SHA-256 hex digest per row, which keys the caches.
        labels: [n] class indices below `known_class_count`, or `UNLABELLED`.
        known_class_count: The number of classes that have labelled images.
        class_count: The number of known and novel classes, or None if it is not given.
        hierarchy: The known classes' ancestors, if the dataset has a taxonomy.
        features: [n, F] precomputed features that replace the backbone's.
    """

    read_image: Callable[[int], Image] = field(repr=False)  # Its repr could show paths, which may name classes.
    content_hashes: Sequence[str] = field(repr=False)
    labels: NDArray[np.int64]
    known_class_count: int
    class_count: int | None
    hierarchy: Hierarchy | None = None
    features: NDArray[np.float32] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.labels)

    def select_rows(self, rows: list[int]) -> Task:
        return replace(
            self,
            read_image=lambda index: self.read_image(rows[index]),
            content_hashes=[self.content_hashes[row] for row in rows],
            labels=self.labels[rows],
            features=None if self.features is None else self.features[rows],
        )
