"""Find a split by name or path, and identify the splits that the official leaderboard accepts."""

from contextlib import suppress
from functools import cache
from pathlib import Path

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.logging import logger
from gbd_bench.datasets.directory import list_prepared_datasets
from gbd_bench.datasets.registry import get_dataset, list_benchmark_names
from gbd_bench.splits.split import Split, read_split
from gbd_bench.splits.suite import LOCAL_SPLITS_DIRECTORY, list_frozen_names, load_frozen_split

AUTHORS_SUFFIX = "-authors"


def find_local_splits(dataset: str | None = None) -> dict[Path, Split]:
    """Return the splits under `./splits`, or only those of `dataset`. Other JSON files are ignored."""
    splits = {}
    for path in sorted(LOCAL_SPLITS_DIRECTORY.glob("*/*.json")):
        if dataset in (None, path.parent.name):
            with suppress(GbdError):
                splits[path] = read_split(path)
    return splits


def load_split(ref: str | Path | Split) -> Split:
    """Load a split from a file, or by a name such as `gastrovision/longtail`: frozen, or else under `./splits`.

    If the prepared dataset differs from the pinned files, a frozen name gives the same setting on the prepared data.
    """
    if isinstance(ref, Split):
        return attach_integrity_mismatches(ref)
    path = Path(ref).expanduser()
    if path.is_file():
        return attach_integrity_mismatches(read_split(path))
    if (name := path.as_posix()) in list_frozen_names():
        if not (split := attach_integrity_mismatches(load_frozen_split(name))).departures:
            return split
        from gbd_bench.splits.make import make_split  # Imports the image libraries.

        return make_split(split.dataset, split.setting)
    if (local_path := LOCAL_SPLITS_DIRECTORY / f"{name}.json").is_file():
        return attach_integrity_mismatches(read_split(local_path))
    names = format_items(list_frozen_names(), 30)
    raise GbdError(f"There is no split {str(ref)!r}. Pass a file from `gbd-bench split`, or a frozen split: {names}.")


def attach_integrity_mismatches(split: Split) -> Split:
    """Copy the prepared dataset's integrity mismatches to `split`: matching ids alone do not make it frozen."""
    if split.departures or split.dataset not in list_benchmark_names() or split.dataset not in list_prepared_datasets():
        return split
    from gbd_bench.splits.pool import read_integrity_mismatches  # Imports the image libraries.

    if not (mismatches := read_integrity_mismatches(split.dataset)):
        return split
    logger.warning(f"The prepared {split.dataset} differs from its pins, so {split.name} is not the frozen split.")
    return split.model_copy(update={"departures": mismatches})


def validation_split(split: str | Path | Split, seed: int = 0) -> Split:
    """Return a smaller split of the labelled images of `split`, for choosing settings without hidden labels."""
    from gbd_bench.splits.make import draw_validation_split  # Imports the image libraries.

    return draw_validation_split(load_split(split), seed)


@cache
def get_official_split(name: str) -> Split | None:
    """Return a frozen split, or its variant under the authors' partition. Neither depends on the prepared data."""
    frozen_name = name.removesuffix(AUTHORS_SUFFIX)
    if frozen_name not in list_frozen_names():
        return None
    split = load_frozen_split(frozen_name)
    if frozen_name == name:
        return split
    if split.setting not in get_dataset(split.dataset).authors_known:
        return None
    from gbd_bench.splits.make import draw_split  # These import the image libraries.
    from gbd_bench.splits.pool import create_pool_from_split

    return draw_split(create_pool_from_split(split), split.setting, partition="authors")


def get_official_name(split: Split) -> str | None:
    """Return the name of `split` on the official leaderboard, or None if it is not accepted there."""
    suffix = AUTHORS_SUFFIX if split.parameters.get("partition") == "authors" else ""
    for name in (f"{split.dataset}/{split.setting}{suffix}", *list_frozen_names()):
        if (
            name.startswith(f"{split.dataset}/")
            and (official := get_official_split(name))
            and official.is_same_split(split)
        ):
            return name
    return None
