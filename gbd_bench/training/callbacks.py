"""Define the callbacks that run after each epoch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from gbd_bench.core.errors import GbdError

TENSORBOARD_DIRECTORY = "tensorboard"

Callback = Callable[[Path, dict[str, Any]], object]  # Takes the run directory and the epoch's log entry.


class TensorBoardCallback:
    """Writes the log of one run of `epoch_count` epochs as TensorBoard events in the run directory."""

    def __init__(self, epoch_count: int) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise GbdError("--tensorboard needs TensorBoard: pip install 'gbd-bench[tensorboard]'.") from None
        self._writer_class, self._epoch_count = SummaryWriter, epoch_count
        self._writer: SummaryWriter | None = None

    def __call__(self, run_directory: Path, entry: dict[str, Any]) -> None:
        epoch = entry["epoch"]
        # A resumed run repeats the epochs after its last checkpoint, so their previous events are purged.
        self._writer = self._writer or self._writer_class(run_directory / TENSORBOARD_DIRECTORY, purge_step=epoch)
        for name in sorted(entry.keys() - {"epoch"}):
            self._writer.add_scalar(name, entry[name], epoch)
        self._writer.flush()
        if epoch == self._epoch_count:
            self._writer.close()
