"""Define `ArrayStore`, which caches arrays by key in an append-only, memory-mapped file.

A record's checksum covers its key, shape and bytes, so a record that a crash, a full disk or a bad sector has
corrupted counts as missing and is recomputed.
"""

import json
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import batched, chain, islice
from typing import BinaryIO

import numpy as np
import xxhash
from numpy.typing import NDArray
from rich.filesize import decimal

from gbd_bench.core.atomic import write_file
from gbd_bench.core.locks import acquire_lock
from gbd_bench.core.logging import logger
from gbd_bench.core.paths import require_disk_space
from gbd_bench.core.progress import track_progress
from gbd_bench.features.cache.directory import LOCK_FILE, METADATA_FILE, get_cache_directory

_RECORD = np.dtype([("key", "V16"), ("offset", "<i8"), ("shape", "<i4", 2), ("checksum", "<u8")])
_SIZE_SAMPLE_COUNT = 64  # The number of arrays from which a cache's size is estimated.

# Caches are mapped read-only, so that a read-only data directory works. torch warns, but nothing writes to them.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module="gbd_bench")

type ComputeArrays = Callable[[list[int]], Iterator[NDArray]]


@dataclass(frozen=True)
class PackedArrays:
    """Two-dimensional arrays inside one flat array: the i-th starts at `offsets[i]` and has `shapes[i]`."""

    data: NDArray
    offsets: NDArray[np.int64]
    shapes: NDArray[np.int64]

    def copy_columns(self, start: int = 0, stop: int | None = None) -> NDArray:
        """Stack the columns `start:stop` of n arrays that all have the shape [1, F]."""
        width = len(range(self.shapes[0, 1])[start:stop])
        return np.lib.stride_tricks.sliding_window_view(self.data, width)[self.offsets + start % self.shapes[0, 1]]


class ArrayStore:
    """The cache of one `kind` (`images`, `tokens` or `features`) for the weights and transform in `metadata`."""

    def __init__(self, kind: str, dtype: str, **metadata: object) -> None:
        self.dtype = np.dtype(dtype)
        self.metadata_json = json.dumps({"format": 1, "kind": kind, **metadata}, sort_keys=True)
        self.directory = get_cache_directory() / f"{kind}-{xxhash.xxh3_64_hexdigest(self.metadata_json.encode())}"

    def get_or_compute(self, names: Sequence[str], compute: ComputeArrays, description: str) -> PackedArrays:
        """Return the arrays of `names`. `compute(indices)` must yield those of the missing `names`, in order."""
        keys = list(map(_hash_name, names))
        records = self._find_valid_records(set(keys))
        if len(records) < len(set(keys)):
            with self._acquire_lock():
                records |= self._find_valid_records(set(keys) - records.keys())  # Another process may have added them.
                if missing := {key: index for index, key in enumerate(keys) if key not in records}:
                    records |= self._build_records(list(missing), compute(list(missing.values())), description)
        table = np.array([records[key] for key in keys], _RECORD)
        return PackedArrays(self._map_data(), table["offset"].copy(), table["shape"].astype(np.int64))

    def add_arrays(self, arrays: Mapping[str, NDArray]) -> None:
        if arrays:
            with self._acquire_lock():
                list(self._append_arrays(list(map(_hash_name, arrays)), arrays.values()))

    def get_miss_predicate(self) -> Callable[[str], bool]:
        """Return a fast test of whether a name is absent from the current index. It does not verify checksums."""
        keys = set(self._read_index()["key"].tolist())
        return lambda name: _hash_name(name) not in keys

    def announce_size(self, sample: Collection[NDArray], count: int, description: str) -> None:
        """Log the size of `count` arrays like those in `sample`, or raise `NoSpaceError` if they would not fit."""
        byte_count = sum(array.nbytes for array in sample) * count // len(sample)
        hint = "Free some space, or move the caches to another disk with `gbd-bench cache move DIRECTORY`."
        require_disk_space(self.directory, byte_count, f"The cache of {description}", hint)
        logger.info(f"Caching {description}: {decimal(byte_count)} in {self.directory}.")

    def _acquire_lock(self) -> AbstractContextManager[object]:
        message = f"Waiting for another process that is building {self.directory.name}."
        return acquire_lock(self.directory / LOCK_FILE, message, wait=True)

    def _read_index(self) -> NDArray:
        path = self.directory / "index"
        content = path.read_bytes() if path.exists() else b""
        return np.frombuffer(content, _RECORD, len(content) // _RECORD.itemsize)

    def _map_data(self) -> NDArray:
        path = self.directory / "data"
        count = path.stat().st_size // self.dtype.itemsize if path.exists() else 0
        return np.asarray(np.memmap(path, self.dtype, "r", shape=count)) if count else np.empty(0, self.dtype)

    def _find_valid_records(self, keys: set[bytes]) -> dict[bytes, np.void]:
        """Return the latest record of each of `keys`, if its checksum matches."""
        records = self._read_index()
        latest_indices = {key: index for index, key in enumerate(records["key"].tolist()) if key in keys}
        data = self._map_data()

        def filter_valid(indices: Sequence[int]) -> list[int]:
            return [
                index
                for index, (key, offset, shape, checksum) in zip(indices, records[list(indices)].tolist(), strict=True)
                if _compute_checksum(key, shape, data[offset : offset + int(shape[0]) * int(shape[1])]) == checksum
            ]

        with ThreadPoolExecutor() as pool:
            valid_indices = pool.map(filter_valid, batched(latest_indices.values(), 512, strict=False))
        return {bytes(records[index]["key"]): records[index] for index in chain.from_iterable(valid_indices)}

    def _build_records(self, keys: list[bytes], arrays: Iterator[NDArray], description: str) -> dict[bytes, np.void]:
        sample = list(islice(arrays, _SIZE_SAMPLE_COUNT))
        self.announce_size(sample, len(keys), description)
        records = {}
        with track_progress(f"Caching {description}", len(keys) - len(sample)) as advance_progress:
            for key, record in self._append_arrays(keys, chain(sample, arrays)):
                records[key] = record
                if len(records) > len(sample):  # The sample was computed before the progress bar started.
                    advance_progress(1)
        return records

    def _append_arrays(self, keys: list[bytes], arrays: Iterable[NDArray]) -> Iterator[tuple[bytes, np.void]]:
        write_file(self.directory / METADATA_FILE, self.metadata_json)
        records = np.zeros(len(keys), _RECORD)
        with (self.directory / "data").open("ab") as data_file, (self.directory / "index").open("ab") as index_file:
            _pad_file(index_file, _RECORD.itemsize)
            for index, (key, array) in enumerate(zip(keys, arrays, strict=True)):
                values = np.ascontiguousarray(array, self.dtype).reshape(-1)
                if index == 0:  # Arrays of equal size are aligned to it, so that readers can view the file as a table.
                    _pad_file(data_file, values.nbytes)
                offset = data_file.tell() // self.dtype.itemsize
                records[index] = (key, offset, array.shape, _compute_checksum(key, array.shape, values))
                data_file.write(values.data)
                index_file.write(records[index].tobytes())
                data_file.flush()
                index_file.flush()  # Its buffer holds thousands of records, which a killed process would lose.
                yield key, records[index]


def _hash_name(name: str) -> bytes:
    return xxhash.xxh3_128_digest(name.encode())


def _pad_file(file: BinaryIO, alignment: int) -> None:
    file.write(bytes(-file.tell() % alignment))


def _compute_checksum(key: bytes, shape: Sequence[int], values: NDArray) -> int:
    header_hash = xxhash.xxh3_64_intdigest(key + np.array(shape, "<i4").tobytes())
    return xxhash.xxh3_64_intdigest(values.data, header_hash)
