"""Measure the time and memory of Python subprocesses."""

import subprocess
import sys
import time
from contextlib import suppress
from itertools import count

import psutil

POLL_INTERVAL_SECONDS = 0.01
POLLS_PER_MEMORY_SAMPLE = 25


def time_process(*arguments: object) -> float:
    """Run Python with `arguments` and return the wall time in seconds."""
    start_time = time.perf_counter()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_time


def profile_process(*arguments: object) -> tuple[float, int]:
    """Run Python with `arguments`. Return the wall seconds and the peak resident bytes of its process tree."""
    start_time, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    for poll_index in count():
        if process.poll() is not None:
            break
        if poll_index % POLLS_PER_MEMORY_SAMPLE == 0:
            with suppress(psutil.NoSuchProcess):
                tree = [process, *process.children(recursive=True)]
                peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in tree))
        time.sleep(POLL_INTERVAL_SECONDS)
    if process.returncode:
        sys.exit(f"Python with the arguments {arguments} exited with status {process.returncode}.")
    return time.perf_counter() - start_time, peak_bytes
