"""Group runs into entries, and derive each entry's name and varied settings from what distinguishes it."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from gbd_bench.leaderboard.submission import MAX_LINE_LENGTH, Description
from gbd_bench.runs.parameters import get_all_settings, get_clusters_option
from gbd_bench.runs.result import Result
from gbd_bench.runs.spec import DEFAULT_IMAGE_SIZE

# The conditions that are not part of a label, and so can differ between entries with equal labels.
_UNLABELLED_CONDITIONS = {"backbone", "image_size", "views", "extra_supervision", "clusters_from", "selection"}


class Variant(NamedTuple):
    """The run directories of one entry. `name` and `varied` are those of `Entry`."""

    name: str
    description: Description
    varied: dict[str, Any]
    paths: list[Path]


class _Group(NamedTuple):
    """Runs with equal `conditions` and equal `settings`, which are those that distinguish them from other runs."""

    conditions: Description
    settings: dict[str, Any]
    paths: list[Path]


def group_runs(results: Mapping[Path, Result], split_identities: Mapping[Path, str]) -> list[Variant]:
    """Group `results` by their conditions, and by the settings that differ between runs on one split."""
    paths_by_conditions: dict[Description, list[Path]] = defaultdict(list)
    for path, result in results.items():
        # A grid point and an untuned run with the same settings are seeds of one entry.
        selection = "none" if result.selection == "grid" else result.selection
        paths_by_conditions[Description.model_validate(result.get_conditions() | {"selection": selection})].append(path)

    groups: list[_Group] = []
    for conditions, paths in paths_by_conditions.items():
        records = [results[path].get_variant() for path in paths]
        keys = _find_distinguishing_keys([split_identities[path] for path in paths], records)
        groups_by_settings: dict[str, _Group] = {}
        for path, record in zip(paths, records, strict=True):
            settings = {key: record[key] for key in keys if key in record}
            groups_by_settings.setdefault(_format_fields(settings), _Group(conditions, settings, [])).paths.append(path)
        groups += groups_by_settings.values()

    variants, varied_keys = [], _find_varied_keys(groups)
    for name, group in zip(_create_names(groups), groups, strict=True):
        runs = [results[path] for path in group.paths]
        update = {"notes": _format_fields(group.settings)[:MAX_LINE_LENGTH] or None}
        if any(run.selection == "grid" for run in runs):
            update["selection"] = "grid"
        records = [_get_option_values(run, group.conditions) for run in runs]
        keys = varied_keys[group.conditions.method].intersection(*records) - _find_differing_keys(records)
        varied = {key: records[0][key] for key in sorted(keys)}
        variants.append(Variant(name, group.conditions.model_copy(update=update), varied, group.paths))
    return variants


def slugify(text: str) -> str:
    """Convert `SimGCD + SCAN` or `simgcd+scan` to `simgcd-scan`. A plug-in's name keeps its case."""
    text = re.sub(r"=-(?=\d)", "=minus", text)
    words = re.findall(r"[A-Za-z_]\w*\.[A-Za-z_]\w*|[A-Za-z0-9]+(?:\.\d+)?", text, re.ASCII)
    return "-".join(word if re.search(r"\.\D", word) else word.lower() for word in words)


def _find_distinguishing_keys(split_identities: list[str], records: list[dict[str, Any]]) -> set[str]:
    """Return the keys of `records`, one `RunSpec.get_variant()` per run, that differ between runs on the same split.

    Differences between splits are ignored, since settings may be tuned on each split's validation task.
    """
    runs = list(zip(split_identities, records, strict=True))
    records_by_split: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for split, record in runs:
        records_by_split[split].append(record)
    keys = {key for split_records in records_by_split.values() for key in _find_differing_keys(split_records)}
    # The code digest depends on the settings, so it is shown only if they do not distinguish the runs.
    signatures = {(split, _format_fields(record, keys - {"code"}), record["code"]) for split, record in runs}
    if len(signatures) == len({(split, settings) for split, settings, _ in signatures}):
        keys.discard("code")
    return keys


def _find_varied_keys(groups: list[_Group]) -> dict[str, set[str]]:
    """Return, for each method, the settings and options that distinguish any of its groups with equal labels."""
    keys_by_method: dict[str, set[str]] = defaultdict(set)
    for group in groups:
        peers = [other.conditions for other in groups if other.conditions.label == group.conditions.label]
        keys = _find_differing_keys([peer.model_dump(include=_UNLABELLED_CONDITIONS) for peer in peers])
        keys = {"clusters" if key == "clusters_from" else key for key in keys}
        keys_by_method[group.conditions.method].update(keys, group.settings)
    return keys_by_method


def _get_option_values(result: Result, conditions: Description) -> dict[str, Any]:
    """Return a run's options, and all its settings by their `--set` names, including those at their defaults."""
    clusters = get_clusters_option(result) or "given"
    options = {"clusters": clusters, "image_size": result.image_size or DEFAULT_IMAGE_SIZE}
    return (
        get_all_settings(result)
        | result.get_variant()
        | conditions.model_dump(include=_UNLABELLED_CONDITIONS)
        | options
    )


def _find_differing_keys(records: list[dict[str, Any]]) -> set[str]:
    return {key for record in records for key in record if any(record[key] != other.get(key) for other in records)}


def _format_fields(record: dict[str, Any], keys: Iterable[str] | None = None) -> str:
    keys = record.keys() if keys is None else record.keys() & keys
    return ", ".join(f"{key}={json.dumps(record[key]).strip('"')}" for key in sorted(keys))


def _create_names(groups: list[_Group]) -> list[str]:
    """Name each group by its label, followed by the conditions and settings that distinguish it from equal labels."""
    names: list[str] = []
    descriptions = [group.conditions for group in groups]
    without_recipes = [description.model_copy(update={"recipe": "default"}) for description in descriptions]
    if len({item.label for item in without_recipes}) == len({item.label for item in descriptions}):
        descriptions = without_recipes  # The recipe is named only if a method ran with both recipes.
    for description, group in zip(descriptions, groups, strict=True):
        records = [
            other.model_dump(exclude_defaults=True) for other in descriptions if other.label == description.label
        ]
        conditions = _format_fields(description.model_dump(exclude_defaults=True), _find_differing_keys(records))
        stem = slugify(f"{description.label} {conditions} {_format_fields(group.settings)}").strip("-._") or "entry"
        candidates = chain([stem], (f"{stem}-{number}" for number in count(2)))
        names.append(next(name for name in candidates if name.lower() not in map(str.lower, names)))
    return names
