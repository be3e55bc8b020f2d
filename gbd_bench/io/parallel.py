"""Process image files in parallel on all cores."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched, islice
from typing import Any

from PIL import ImageFile

from gbd_bench.core.progress import track_progress

_MAX_BATCH_SIZE = 128
_MIN_FILE_COUNT_FOR_PROCESSES = 1000  # Threads finish fewer files before worker processes would have started.


def map_files[File, T](
    function: Callable[[File], T], files: Sequence[File], description: str, max_buffered_results: int | None = None
) -> Iterator[T]:
    """Yield `function(file)` in order, with a progress bar. `max_buffered_results` limits memory for large results."""
    if not files:
        return
    from joblib import delayed

    window_size = min(max_buffered_results or len(files), len(files))
    batch_size = min(_MAX_BATCH_SIZE, window_size // 16 + 1)
    pool = _create_pool("loky" if len(files) >= _MIN_FILE_COUNT_FOR_PROCESSES else "threading")
    with track_progress(description, len(files)) as advance:
        for window in batched(files, window_size, strict=False):
            batches = batched(window, batch_size, strict=False)
            for results in pool(delayed(_map_batch)(function, batch) for batch in batches):
                yield from results
                advance(len(results))


@contextmanager
def prestart_workers(files: Iterable[object]) -> Iterator[None]:
    """Start the worker processes during the block, if `map_files` will need them for `files`."""
    if len(list(islice(files, _MIN_FILE_COUNT_FOR_PROCESSES))) < _MIN_FILE_COUNT_FOR_PROCESSES:
        yield
        return
    from joblib import delayed

    pending_results = _create_pool("loky")([delayed(int)()])
    yield
    list(pending_results)


def _create_pool(backend: str) -> Any:
    from joblib import Parallel

    return Parallel(-1, backend, return_as="generator", batch_size=1, initializer=_init_worker, initargs=(os.getpid(),))


def _init_worker(parent_pid: int) -> None:
    # Freeing one large block raises glibc's mmap threshold. A new mapping per image can cost as much as decoding it.
    bytes(30_000_000)
    ImageFile.MAXBLOCK = 2**23  # Copy the pixels in one block, instead of joining blocks of 64 kB.
    if os.name == "posix":  # On other systems, an orphan's parent PID does not change.
        threading.Thread(target=_exit_when_orphaned, args=(parent_pid,), daemon=True).start()


def _exit_when_orphaned(parent_pid: int) -> None:
    """Exit when the parent process is killed. The worker would otherwise wait minutes for another task."""
    while os.getppid() == parent_pid:
        time.sleep(0.5)
    os._exit(1)


def _map_batch[File, T](function: Callable[[File], T], files: Sequence[File]) -> list[T]:
    return [function(file) for file in files]
