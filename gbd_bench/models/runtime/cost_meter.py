"""Define `CostMeter`, which attributes time and memory to one of the runs that share a process."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from threading import Event, Thread

import torch

from gbd_bench.core.memory import measure_process_memory, measure_trimmed_memory

_MEMORY_SAMPLE_INTERVAL_SECONDS = 0.01

_active_meter: CostMeter | None = None  # Not thread-local, because a GPU's backward pass runs in another thread.


class CostMeter:
    """Sums the durations of its `measure` blocks, and records their peak memory. An inner block suspends an outer one.

    On a GPU it records CUDA events, so that measuring a step does not synchronise the host with the device.

    With `is_incremental`, host memory counts only what the blocks allocate, instead of the whole process. That trims
    the heap around each block, which is too slow for training steps.
    """

    def __init__(self, device: torch.device, is_incremental: bool = False) -> None:
        self.device = device
        self._is_incremental = is_incremental and device.type != "cuda"
        self._baseline_bytes = 0  # The resident size that is not attributed to this meter.
        self._retained_bytes = 0  # What its earlier blocks allocated and did not free.
        self.peak_memory_bytes = 0
        self._timestamps: list[float] = []  # Starts and stops alternate, here and in `_events`.
        self._events: list[torch.cuda.Event] = []

    def measure(self) -> AbstractContextManager[None]:
        return _activate_meter(self)

    def pop_seconds(self) -> float:
        """Return the time measured since the previous call. Call it outside `measure`."""
        timestamps, events, self._timestamps, self._events = self._timestamps, self._events, [], []
        if events:
            events[-1].synchronize()
            return sum(start.elapsed_time(stop) for start, stop in zip(events[::2], events[1::2], strict=True)) / 1000
        return sum((stop - start for start, stop in zip(timestamps[::2], timestamps[1::2], strict=True)), 0.0)

    def sample_memory(self) -> None:
        if self.device.type == "cuda":
            byte_count = torch.cuda.memory_stats_as_nested_dict(self.device)["allocated_bytes"]["all"]["peak"]
        else:
            byte_count = measure_process_memory() - self._baseline_bytes
        self.peak_memory_bytes = max(self.peak_memory_bytes, byte_count)

    def _start(self) -> None:
        if self._is_incremental:
            self._baseline_bytes = measure_trimmed_memory() - self._retained_bytes
        self._record_time()
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)

    def _stop(self) -> None:
        self._record_time()
        self.sample_memory()
        if self._is_incremental:
            self._retained_bytes = max(measure_trimmed_memory() - self._baseline_bytes, 0)

    def _record_time(self) -> None:
        if self.device.type == "cuda":
            self._events.append(torch.cuda.Event(enable_timing=True))
            self._events[-1].record(torch.cuda.current_stream(self.device))
        else:
            self._timestamps.append(time.perf_counter())


@contextmanager
def exclude_from_cost() -> Iterator[None]:
    """Suspend the active meter for work whose cost depends on the state of a cache. Also usable as a decorator."""
    with _activate_meter(None):
        yield


@contextmanager
def monitor_host_memory() -> Iterator[None]:
    """Sample the memory for the active meter in a thread, because torch keeps no statistics for the CPU."""
    stop_event = Event()

    def sample_until_stopped() -> None:
        while not stop_event.wait(_MEMORY_SAMPLE_INTERVAL_SECONDS):
            if (meter := _active_meter) and meter.device.type != "cuda":
                meter.sample_memory()

    thread = Thread(target=sample_until_stopped, name="memory monitor", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


@contextmanager
def _activate_meter(meter: CostMeter | None) -> Iterator[None]:
    previous_meter = _active_meter
    _switch_meter(meter)
    try:
        yield
    finally:
        _switch_meter(previous_meter)


def _switch_meter(meter: CostMeter | None) -> None:
    global _active_meter
    previous_meter, _active_meter = _active_meter, None  # The monitor must not sample before the baseline is set.
    if previous_meter:
        previous_meter._stop()
    if meter:
        meter._start()
    _active_meter = meter
