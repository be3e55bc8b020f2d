"""Number novel cohorts so that `novel-3` never denotes two different cohorts in successive discovery runs."""

import re
from collections.abc import Iterable, Sequence

import pandas as pd

# The default name of a cohort, or of a part that was split from it in the review page.
_UNNAMED_PATTERN = re.compile(r"novel-(\d{1,9})(?: \(\d+\))*")


def is_unnamed(name: str) -> bool:
    return bool(_UNNAMED_PATTERN.fullmatch(name))


def find_highest_number(names: Iterable[str]) -> int:
    return max((int(match[1]) for name in set(names) if (match := _UNNAMED_PATTERN.fullmatch(name))), default=0)


def number_cohorts(
    novel_names: Sequence[str],
    cohorts: pd.Series[str],
    previous_runs: Iterable[pd.Series[str]],
    reserved_names: set[str],
    last_number: int,
) -> list[str]:
    """Return a new name for each of `novel_names`. `cohorts` and each of `previous_runs` map paths to cohorts.

    A cohort inherits the name of a previous one if their Jaccard index over the shared images exceeds 1/2, unless that
    name is among `reserved_names`. The others are numbered from `last_number` + 1.
    """
    new_names: dict[str, str] = {}
    for previous_cohorts in previous_runs:
        unique_cohorts = previous_cohorts[~previous_cohorts.index.duplicated()]
        pairs = pd.DataFrame({"current": cohorts, "previous": unique_cohorts}).dropna()
        current_sizes, previous_sizes = pairs["current"].value_counts(), pairs["previous"].value_counts()
        for (current, previous), overlap in pairs[pairs["current"].isin(novel_names)].value_counts().items():
            union = current_sizes[current] + previous_sizes[previous] - overlap
            if 2 * overlap > union and is_unnamed(previous) and previous not in {*reserved_names, *new_names.values()}:
                new_names.setdefault(current, previous)
    unmatched_names = [name for name in novel_names if name not in new_names]
    new_names |= {name: f"novel-{number}" for number, name in enumerate(unmatched_names, last_number + 1)}
    return [new_names[name] for name in novel_names]
