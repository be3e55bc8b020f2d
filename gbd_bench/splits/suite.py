"""Define `Suite`, a named, frozen list of splits and run options. Means and ranks are computed within one suite."""

import tomllib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError

from gbd_bench.core.errors import GbdError, make_unknown_name_error, make_validation_error
from gbd_bench.core.settings import Settings
from gbd_bench.datasets.registry import FROZEN_SPLITS_DIRECTORY
from gbd_bench.splits.split import Split, read_split

BENCHMARK_SUITE_NAME = "gbd-v1"
LOCAL_SPLITS_DIRECTORY = Path("splits")


class Suite(Settings):
    """The file `splits/<name>.toml`. A published suite never changes: its successor gets a new name.

    Attributes:
        splits: The fingerprint of each split, by name.
        options: The options of `run` that all entries share, such as `backbone`, `image_size` and `epochs`.
    """

    format: Literal[1] = 1
    name: str
    title: str
    splits: dict[str, str] = Field(min_length=1)
    options: dict[str, Any] = Field(default_factory=dict)

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(name.partition("/")[0] for name in self.splits))


def load_suites(*directories: Path) -> dict[str, Suite]:
    """Load the packaged suites, then those in `directories`, which cannot override a packaged one."""
    suites: dict[str, Suite] = {}
    for directory in (FROZEN_SPLITS_DIRECTORY, *directories):
        for path in sorted(directory.glob("*.toml")):
            suites.setdefault(path.stem, _read_suite(path))
    return suites


def find_suite(name: str) -> Suite:
    """Return the packaged suite called `name`, or the one under `./splits`."""
    suites = load_suites(LOCAL_SPLITS_DIRECTORY)
    if name not in suites:
        raise make_unknown_name_error("suite", name, suites)
    return suites[name]


def _read_suite(path: Path) -> Suite:
    try:
        return Suite(**{"title": path.stem, **tomllib.loads(path.read_text("utf-8-sig")), "name": path.stem})
    except ValidationError as error:
        raise make_validation_error(f"The suite {path}", error) from None
    except ValueError as error:
        raise GbdError(f"The suite {path} is not valid TOML: {error}.") from None


def list_frozen_names() -> list[str]:
    """Return the names of the splits in the packaged suites."""
    return list(dict.fromkeys(name for suite in load_suites().values() for name in suite.splits))


@cache
def load_frozen_split(name: str) -> Split:
    """Load one of `list_frozen_names()` as packaged, whatever the state of the prepared dataset."""
    return read_split(FROZEN_SPLITS_DIRECTORY / f"{name}.json")


def load_frozen_splits(dataset: str | None = None) -> Iterator[Split]:
    return (load_frozen_split(name) for name in list_frozen_names() if dataset in (None, name.partition("/")[0]))


def is_frozen(split: Split) -> bool:
    return any(split.is_same_split(frozen) for frozen in load_frozen_splits(split.dataset))
