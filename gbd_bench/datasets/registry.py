"""Look up the benchmark datasets by name. Listing the names imports none of them."""

from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import TYPE_CHECKING

from gbd_bench.core.errors import make_unknown_name_error
from gbd_bench.datasets import benchmarks

if TYPE_CHECKING:
    from gbd_bench.datasets.dataset import Dataset

# A wheel has the frozen splits inside the package, and a checkout has them in its root.
_PACKAGE = Path(__file__).parents[1]
_PACKAGED_SPLITS = _PACKAGE / "splits" / "frozen"
FROZEN_SPLITS_DIRECTORY = _PACKAGED_SPLITS if _PACKAGED_SPLITS.is_dir() else _PACKAGE.parent / "splits"


def list_benchmark_names() -> list[str]:
    return [module.name for module in iter_modules(benchmarks.__path__)]


def get_dataset(name: str) -> Dataset:
    if name not in list_benchmark_names():
        raise make_unknown_name_error("benchmark dataset", name, list_benchmark_names())
    return import_module(f"{benchmarks.__name__}.{name}").DATASET
