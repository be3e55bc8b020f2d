"""Measure the memory that this process uses."""

import ctypes
import sys

import psutil


def measure_process_memory() -> int:
    """Return the resident bytes. On Linux, this excludes mapped files such as caches and shared libraries."""
    info = psutil.Process().memory_info()
    return info.rss - getattr(info, "shared", 0)


def measure_trimmed_memory() -> int:
    """Return the resident bytes after glibc, if it is the allocator, has released the free pages that it retains."""
    if sys.platform == "linux" and (trim_heap := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim_heap(ctypes.c_size_t(0))
    return measure_process_memory()
