"""Distinguish class directories from their containers, such as `train_set` or a nested copy of the tree."""

import re
from collections.abc import Collection, Iterable, Sequence

from gbd_bench.core.errors import format_items
from gbd_bench.core.logging import logger
from gbd_bench.io.tables.cells import clean_cell

_SUBSET_KINDS = {
    "train": r"train(ing)?|trn",
    "test": r"test(ing)?|tst|hold ?out",
    "validation": r"val(id(ation|ate)?)?|dev|eval(uation)?",
    "numbered": r"(fold|part|split|shard|batch|chunk|set|subset) \d+",
}
_SUFFIX = "(set|data(set)?|images|imgs)?"
_SUBSET = re.compile("|".join(rf"\b(?P<{kind}>{pattern}){_SUFFIX}\b" for kind, pattern in _SUBSET_KINDS.items()))
_UNAMBIGUOUS_SUBSET = re.compile(r"^(val|validation|(fold|part|split) ?\d+|(test|val\w*) ?(set|data|small))$")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")


def infer_directory_labels(paths: Sequence[str], declared: Collection[str]) -> list[str]:
    """Return the class of each path: its deepest `declared` directory, or else the top one below any containers."""
    directories = [path.rpartition("/")[0] for path in paths]
    tails = {directory: directory.split("/") if directory else [] for directory in set(directories)}
    pooled: set[str] = set()
    while containers := {name for name in _find_containers(tails.values()) if clean_cell(name) not in declared}:
        pooled |= containers
        tails = {key: parts[1:] if parts and parts[0] in containers else parts for key, parts in tails.items()}
    labels = {}
    for directory, parts in tails.items():
        declared_parts = (part for part in reversed(directory.split("/")) if clean_cell(part) in declared)
        labels[directory] = next(declared_parts, parts[0] if parts else "").strip()

    if pooled:
        logger.warning(f"Pooled the directories that are subsets, not classes: {format_items(sorted(pooled), 10)}.")
    if nested := sorted(key for key, parts in tails.items() if len(parts) > 1 and parts[-1].strip() != labels[key]):
        logger.warning(f"Directories inside a class belong to it: {nested[0]} is {labels[nested[0]]!r}, for example.")
    unlabelled = [path for path, directory in zip(paths, directories, strict=True) if not labels[directory]]
    if 0 < (count := len(unlabelled)) < len(paths):
        logger.warning(f"{count:,} images are in no class directory and have no label: {format_items(unlabelled, 3)}.")
    return [labels[directory] for directory in directories]


def _find_containers(paths: Iterable[list[str]]) -> set[str]:
    """Return the top-level directories of `paths` that are not classes."""
    children: dict[str, set[str]] = {}
    with_images = set()
    for parts in filter(None, paths):
        children.setdefault(parts[0], set()).update(parts[1:2])
        if len(parts) == 1:
            with_images.add(parts[0])

    def has_sibling_names(name: str) -> bool:
        """Return whether directory `name` has subdirectories named like its siblings, as a copy of the tree has."""
        others = children[name] - {name}
        shared = others & children.keys()
        return len(shared) > 1 or (bool(shared) and shared == others and name not in with_images)

    if copies := set(filter(has_sibling_names, children)):
        return copies
    kinds = {name: match.lastgroup for name in children if (match := _SUBSET.search(_separate_words(name)))}
    has_only_subsets = len(kinds) == len(children)
    # `test` beside `control`, or `pre_training` beside `post_training`, is a class.
    if "train" in kinds.values() or has_only_subsets:
        is_certain = len(set(kinds.values())) > 1 or (has_only_subsets and "numbered" in kinds.values())
        if subsets := {name for name in kinds if is_certain or children[name] or len(children) == 1}:
            return subsets
    if subsets := {name for name in kinds if children[name] and _UNAMBIGUOUS_SUBSET.match(_separate_words(name))}:
        return subsets
    return {name for name in children if len(children) == 1 and len(children[name]) > 1}


def _separate_words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()
