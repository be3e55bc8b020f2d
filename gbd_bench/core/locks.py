"""Inter-process file locks, as context managers."""

from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from gbd_bench.core.errors import GbdError
from gbd_bench.core.logging import logger


def acquire_lock(path: Path, busy_message: str, wait: bool = False) -> AcquireReturnProxy:
    """Lock the file `path`. If it is already locked, raise `GbdError(busy_message)`.

    With `wait`, log `busy_message` and block instead. Such a lock is reentrant, so it cannot wait for its own thread.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path, is_singleton=wait)
    try:
        return lock.acquire(blocking=False)
    except Timeout:
        if not wait:
            raise GbdError(busy_message) from None
    logger.info(busy_message)
    return lock.acquire()
