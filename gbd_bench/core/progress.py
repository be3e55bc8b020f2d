"""Report progress: a bar on a terminal, and periodic log messages elsewhere."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from gbd_bench.core.logging import logger, stderr_console

_FIRST_LOG_DELAY_SECONDS = 5.0
_LOG_INTERVAL_SECONDS = 60.0


def format_duration(seconds: float) -> str:
    """Format an estimated duration."""
    return f"about {timedelta(seconds=max(1, round(seconds)))} (h:mm:ss)"


@contextmanager
def track_progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Show the progress towards `total` with the remaining time, and yield the function that advances it."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    show_bar = stderr_console.is_terminal and logger.isEnabledFor(logging.INFO)
    with Progress(*columns, console=stderr_console, transient=True, disable=not show_bar) as bar:
        task_id = bar.add_task(description, total=total)
        start_time = time.monotonic()
        next_log_time = start_time + _FIRST_LOG_DELAY_SECONDS

        def advance_progress(amount: float) -> None:
            nonlocal next_log_time
            bar.advance(task_id, amount)
            current_time, completed = time.monotonic(), bar.tasks[0].completed
            if not show_bar and 0 < completed < total and current_time > next_log_time:
                next_log_time = current_time + _LOG_INTERVAL_SECONDS
                remaining = timedelta(seconds=round((current_time - start_time) * (total - completed) / completed))
                logger.info(f"{description}: {completed / total:.0%}, {remaining} left")

        yield advance_progress
