"""The trivial baseline, which assigns every image to one cluster."""

from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from gbd_bench.core.task import Task


class Constant:
    """Does not subclass `Method`, because it needs neither the images nor torch."""

    reads_images: ClassVar[bool] = False

    def predict(self, task: Task) -> NDArray[np.int64]:
        return np.zeros(len(task), dtype=np.int64)

    def score_novelty(self, task: Task) -> NDArray[np.float64]:
        return np.zeros(len(task))
