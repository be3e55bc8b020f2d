"""Seed random generators by key, so that no draw depends on a previous one. Changing a key changes the results."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import xxhash


def _derive_seed(*key: object) -> int:
    return xxhash.xxh3_64_intdigest(repr(key).encode())


def create_generator(*key: object) -> torch.Generator:
    """Return a CPU generator for a `key` such as (run seed, purpose, epoch)."""
    return torch.Generator().manual_seed(_derive_seed(*key))


def seed_global_generators(device: torch.device, *key: object) -> None:
    """Seed the global generators of torch, NumPy and Python, which modules and plug-ins draw from."""
    # Separate keys: both are Mersenne Twisters, and equal seeds would give them the same sequence.
    random.seed(_derive_seed(*key, "python"))
    np.random.seed(divmod(_derive_seed(*key, "numpy"), 2**32))
    torch.default_generator.manual_seed(_derive_seed(*key))
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(_derive_seed(*key))


@contextmanager
def preserve_random_state() -> Iterator[None]:
    """Restore the global CPU generators of torch, NumPy and Python on exit."""
    python_state, numpy_state = random.getstate(), np.random.get_state(legacy=False)
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


@contextmanager
def seed_import() -> Iterator[None]:
    """Seed the import of a plug-in with a constant key, because runs of every seed share the module."""
    with preserve_random_state():
        seed_global_generators(torch.device("cpu"), "import")
        yield
