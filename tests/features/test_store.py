import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from gbd_bench import GbdError
from gbd_bench.features.cache.store import ArrayStore


def make_array(name):
    return np.random.default_rng(int(name)).random((2 + int(name) % 3, 5), np.float32)


def fetch_arrays(numbers, fail_after=None, **metadata):
    """Fetch and verify the arrays of `numbers`, and return the names of those that had to be computed."""
    names, computed_names = [str(number) for number in numbers], []

    def compute_arrays(indices):
        for index in indices[:fail_after]:
            computed_names.append(names[index])
            yield make_array(names[index])
        if fail_after:
            raise OSError("No space left on device")

    arrays = ArrayStore("features", "float32", **metadata).get_or_compute(names, compute_arrays, "test values")
    for name, offset, shape in zip(names, arrays.offsets, arrays.shapes, strict=True):
        np.testing.assert_array_equal(arrays.data[offset:][: shape.prod()].reshape(shape), make_array(name))
    return computed_names


def test_only_missing_arrays_are_computed():
    assert sorted(fetch_arrays([1, 2, 2, 3])) == ["1", "2", "3"]
    assert fetch_arrays([3, 4, 1]) == ["4"]
    assert fetch_arrays([1], weights="other") == ["1"]


KILLED_BUILD_SCRIPT = """
import os
import numpy as np
from gbd_bench.features.cache.store import ArrayStore

def compute_arrays(indices):
    yield from (np.ones((1, 5), np.float32) for _ in indices[:100])
    os._exit(9)  # Like SIGKILL, this flushes no buffer.

ArrayStore("features", "float32").get_or_compute([str(number) for number in range(120)], compute_arrays, "test values")
"""


def test_a_killed_build_keeps_every_finished_array():
    assert subprocess.run([sys.executable, "-c", KILLED_BUILD_SCRIPT], check=False).returncode == 9
    is_missing = ArrayStore("features", "float32").get_miss_predicate()
    assert [number for number in range(120) if is_missing(str(number))] == list(range(100, 120))


def test_an_interrupted_build_resumes():
    with pytest.raises(OSError):
        fetch_arrays(range(100), fail_after=70)
    assert len(fetch_arrays(range(100))) == 30


@pytest.mark.parametrize("file_name", ["data", "index"])
@pytest.mark.parametrize("seed", range(8))
def test_corrupt_records_are_recomputed(file_name, seed):
    fetch_arrays(range(12))
    path = ArrayStore("features", "float32").directory / file_name
    content = bytearray(path.read_bytes())
    offset = np.random.default_rng(seed).integers(len(content))
    if seed % 2:
        del content[offset:]
    else:
        content[offset] ^= 0x81
    path.write_bytes(content)
    assert fetch_arrays(range(12))
    assert not fetch_arrays(range(12))


def test_concurrent_writers_compute_each_array_once():
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(fetch_arrays, [range(300), range(100, 400)])
    assert sorted(map(int, first + second)) == list(range(400))


def test_insufficient_disk_space_is_reported_before_the_build(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(GbdError, match=r"needs 59\.\d kB.*cache move"):
        fetch_arrays(range(1000))


def test_the_cache_command_lists_moves_and_clears(cli, home, tmp_path):
    fetch_arrays(range(5))
    (tmp_path / "unrelated.txt").write_text("not a cache")
    (entry,) = cli("cache", "--json").json["caches"]
    assert list(entry) == ["name", "path", "size", "about"]
    cli("cache", "move", tmp_path)
    assert not fetch_arrays(range(5)) and not list((home / "cache").iterdir())
    assert entry["name"] in cli("cache", "list").stdout
    assert "Did you mean 'features'" in cli("cache", "clear", "feature", code=2).stderr
    assert cli("cache", "clear", "features", "--json").json["cleared"] == [entry["name"]]
    assert len(fetch_arrays(range(5))) == 5 and (tmp_path / "unrelated.txt").exists()
