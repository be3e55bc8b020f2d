"""Select the known classes in each of the three settings."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from math import ceil

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.labels.taxonomy import ClassInfo, group_siblings


def multiply_exactly(count: int, fraction: float) -> Fraction:
    """Multiply `count` by the decimal value of `fraction`, without rounding error: 25 * 0.28 is exactly 7."""
    return Fraction(str(fraction)) * count


def shuffle_by_hash(names: Iterable[str], seed: int | str) -> list[str]:
    """Sort `names` by the SHA-256 digest of `<seed>:<name>`, a shuffle that is the same on every platform."""
    return sorted(names, key=lambda name: hashlib.sha256(f"{seed}:{name}".encode()).digest())


def select_largest_classes(class_sizes: Mapping[str, int], alpha: float) -> set[str]:
    """Setting I: select the largest fraction `alpha` of the classes. Ties are broken by name."""
    ranked_names = sorted(class_sizes, key=lambda name: (-class_sizes[name], name))
    return set(ranked_names[: ceil(multiply_exactly(len(ranked_names), alpha))])


def select_normal_classes(classes: Sequence[ClassInfo]) -> set[str]:
    """Setting II: select the classes that are normal findings."""
    if undeclared := [info.name for info in classes if info.normal is None]:
        raise GbdError(
            f"The normal setting needs each class's normal status, which {format_items(undeclared)} lack. "
            "Prepare again with --classes, a table with the columns `class` and `normal` (1 or 0)."
        )
    return {info.name for info in classes if info.normal}


def select_siblings(classes: Sequence[ClassInfo], rho: float, seed: int | None = None) -> set[str]:
    """Setting III: select the first fraction `rho` of each sibling group, in declared order or shuffled by `seed`."""
    if not any(info.parent for info in classes):
        raise GbdError(
            "The taxonomy setting needs a taxonomy. Prepare again with --classes, a table with the columns "
            "`class` and `parent` (ancestors joined by /)."
        )
    known_classes: set[str] = set()
    for siblings in group_siblings(classes):
        names = [info.name for info in siblings]
        known_count = max(1, min(len(names) - 1, ceil(multiply_exactly(len(names), rho))))
        known_classes.update((names if seed is None else shuffle_by_hash(names, seed))[:known_count])
    return known_classes
