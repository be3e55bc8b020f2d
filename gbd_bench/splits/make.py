"""Make a split: choose the known classes, draw the labelled images, and record both."""

from collections import Counter
from dataclasses import replace
from math import ceil
from typing import Any, Literal

from pydantic import Field, ValidationError

from gbd_bench.core.errors import GbdError, format_items, make_unknown_name_error, make_validation_error
from gbd_bench.core.logging import logger
from gbd_bench.core.settings import Settings
from gbd_bench.datasets.manifest import compute_content_digest
from gbd_bench.datasets.registry import get_dataset, list_benchmark_names
from gbd_bench.splits import partition
from gbd_bench.splits.draw import draw_labelled_ids, draw_test_ids
from gbd_bench.splits.masking import load_verified_manifest
from gbd_bench.splits.pool import Pool, create_pool_from_manifest, create_pool_from_split, load_pool
from gbd_bench.splits.split import SETTINGS, Split, SplitClass, number_patients

_EMPTY_PARTITION_HINTS = {
    "longtail": "Lower --alpha, or add classes.",
    "normal": "Mark some classes with 1 and some with 0 under `normal` in --classes, and prepare again.",
    "taxonomy": "Give two or more classes the same `parent` in --classes, and prepare again.",
}
_SETTING_PARAMETERS = {"longtail": {"alpha"}, "normal": set(), "taxonomy": {"rho"}}


class SplitOptions(Settings):
    """The parameters of a split. The defaults produce the frozen splits.

    Attributes:
        alpha: In `longtail`, the fraction of classes that are known.
        rho: In `taxonomy`, the fraction of each sibling group that is known.
        partition: `authors` uses the paper's released class lists; `random` draws the known siblings.
        labelled_fraction: The fraction of each known class that is labelled.
        by_patient: Whether a benchmark dataset's patients stay in one subset, as a custom dataset's always do.
        subsample: The fraction of images to include, for quick trials.
        test_fraction: The fraction of each class that is held out of training, by patient if there are patients.
    """

    alpha: float = Field(0.5, gt=0, lt=1)
    rho: float = Field(0.5, ge=0, le=1)
    seed: int = Field(0, ge=0)
    partition: Literal["rule", "authors", "random"] = "rule"
    labelled_fraction: float = Field(0.5, gt=0, lt=1)
    by_patient: bool = False
    subsample: float = Field(1.0, gt=0, le=1)
    test_fraction: float = Field(0.0, ge=0, lt=1)


def make_split(dataset: str, setting: str, validation: bool = False, **options: Any) -> Split:
    """Make a split of a benchmark dataset or a prepared one. `options` are the fields of `SplitOptions`."""
    split = draw_split(load_pool(dataset), setting, **options)
    return draw_validation_split(split) if validation else split


def draw_split(pool: Pool, setting: str, **overrides: Any) -> Split:
    """Apply the protocol to `pool`. `overrides` are the fields of `SplitOptions`."""
    if setting not in SETTINGS:
        raise make_unknown_name_error("setting", setting, SETTINGS)
    try:
        options = SplitOptions(**pool.default_options | overrides)
    except ValidationError as error:
        raise make_validation_error("An option", error) from None
    if len(pool.classes) < 2:
        raise GbdError(
            f"A split needs two classes or more, and {pool.dataset} has {len(pool.classes)}. "
            "Prepare it from a directory for each class, or with --labels."
        )
    if options.by_patient and not pool.patients:
        raise GbdError(
            f"{pool.dataset} names no patients, so --by-patient cannot apply. "
            "derm12345 does, and so does a custom dataset whose --labels table has a `patient` column."
        )
    parameters = _collect_parameters(pool, setting, options)
    known_classes = _select_known_classes(pool, setting, options)
    if len(known_classes) in (0, len(pool.classes)):
        kind = "novel" if known_classes else "known"
        raise GbdError(f"{pool.dataset}/{setting} would have no {kind} class. {_EMPTY_PARTITION_HINTS[setting]}")
    return _build_split(pool, setting, parameters, known_classes, options)


def draw_validation_split(split: Split, seed: int = 0) -> Split:
    """Draw a smaller split from the labelled images of `split`, for choosing settings without hidden labels.

    Half of the known classes become novel: the smaller half in `longtail`, a seeded random half otherwise. The
    result has no test subset, and contains no test image of `split`.
    """
    classes = [info for info in split.classes if info.known]
    if len(classes) < 2:
        raise GbdError(f"Validation hides some known classes, and {split.name} has only one. Add another.")
    class_sizes = {info.name: len(info.labelled) for info in classes}
    if split.setting == "longtail":
        known_classes = partition.select_largest_classes(class_sizes, 0.5)
    else:
        known_classes = set(partition.shuffle_by_hash(class_sizes, seed)[: ceil(len(classes) / 2)])
    pool = create_pool_from_manifest(load_verified_manifest(split)) if split.content else create_pool_from_split(split)
    pool = replace(pool, classes=classes, labels={id_: info.name for info in classes for id_ in info.labelled})
    parameters = split.parameters | {"validation": True} | ({"validation_seed": seed} if seed else {})
    by_patient = (pool.default_options | split.parameters).get("by_patient", False)
    options = SplitOptions.model_validate({"seed": seed, "by_patient": by_patient})
    return _build_split(pool, split.setting, parameters, known_classes, options)


def _collect_parameters(pool: Pool, setting: str, options: SplitOptions) -> dict[str, Any]:
    """Return what the split file records: the parameter of `setting`, the seed, and every non-default option."""
    applicable = set() if options.partition == "authors" else _SETTING_PARAMETERS[setting]
    defaults = SplitOptions(**pool.default_options)
    changed = {name for name, value in options if value != getattr(defaults, name)}
    if unused := (changed & {"alpha", "rho"}) - applicable:
        raise GbdError(
            f"--{min(unused)} has no effect here: --alpha belongs to longtail and --rho to taxonomy, and the "
            "authors' lists take neither. Omit it."
        )
    if options.partition == "random" and setting != "taxonomy":
        raise GbdError("--partition random draws the known siblings, so it needs --setting taxonomy.")
    if pool.is_custom:
        changed.discard("by_patient")
    return options.model_dump(include=applicable | changed | {"seed"})


def _select_known_classes(pool: Pool, setting: str, options: SplitOptions) -> set[str]:
    if options.partition == "authors":
        if pool.is_custom or setting not in (class_lists := get_dataset(pool.dataset).authors_known):
            covered = format_items(name for name in list_benchmark_names() if get_dataset(name).authors_known)
            raise GbdError(f"The authors' lists cover only {covered}. Omit --partition.")
        return {info.name for info in pool.classes} & set(class_lists[setting].split())
    if setting == "longtail":
        return partition.select_largest_classes(Counter(filter(None, pool.labels.values())), options.alpha)
    if setting == "normal":
        return partition.select_normal_classes(pool.classes)
    return partition.select_siblings(pool.classes, options.rho, options.seed if options.partition == "random" else None)


def _draw_test_subset(pool: Pool, options: SplitOptions) -> set[str]:
    if not options.test_fraction:
        return set()
    test_ids = draw_test_ids(pool.labels, options.test_fraction, options.seed, [pool.pixel_hashes, pool.patients])
    if not test_ids:
        raise GbdError(
            f"--test-fraction {options.test_fraction} holds out no image of {pool.dataset}, because each class keeps "
            "two distinct images or patients for training. Add images or patients, or omit the option."
        )
    test_classes = {pool.labels[id_] for id_ in test_ids}
    if untested := format_items(info.name for info in pool.classes if info.name not in test_classes):
        logger.warning(f"{pool.dataset}: {untested} will have no test images: too few distinct images or patients.")
    return test_ids


def _build_split(pool: Pool, setting: str, parameters: dict[str, Any], known: set[str], options: SplitOptions) -> Split:
    test_ids = _draw_test_subset(pool, options)
    links = [pool.pixel_hashes, pool.patients] if pool.is_custom or options.by_patient else []
    labels = {id_: name for id_, name in pool.labels.items() if name and id_ not in test_ids}
    drawn_ids = draw_labelled_ids(labels, known, options.labelled_fraction, options.seed, links)
    ids_by_subset: dict[tuple[str, str], list[str]] = {}
    for id_, name in pool.labels.items():
        subset = "test" if id_ in test_ids else "labelled" if id_ in drawn_ids else "unlabelled"
        ids_by_subset.setdefault((name, subset), []).append(id_)

    def sample_ids(class_name: str, subset: str) -> list[str]:
        ids = ids_by_subset.get((class_name, subset), [])
        if options.subsample < 1:
            sample_size = ceil(partition.multiply_exactly(len(ids), options.subsample))
            ids = partition.shuffle_by_hash(ids, f"subsample:{options.seed}")[:sample_size]
        return sorted(ids)

    classes = [
        SplitClass(
            **info.model_dump(include={"name", "parent", "order", "normal"}),
            known=info.name in known,
            labelled=sample_ids(info.name, "labelled") if info.name in known else [],
            unlabelled=sample_ids(info.name, "unlabelled"),
            test=sample_ids(info.name, "test"),
        )
        for info in pool.classes
    ]
    if not any(info.unlabelled for info in classes if not info.known):
        raise GbdError(
            f"Each novel image of {pool.dataset} has the patient or pixels of a labelled one, so none is "
            "left to discover. Add patients, or look for duplicates with `gbd-bench audit`."
        )
    if unscorable := format_items(info.name for info in classes if not info.unlabelled):
        logger.warning(f"{pool.dataset}: {unscorable} will not be scored: too few distinct images or patients.")
    classes = [info for info in classes if info.labelled or info.unlabelled]
    class_names = {info.name for info in classes}
    left_out_ids = [id_ for id_ in drawn_ids if labels[id_] not in known]
    left_out_ids += [id_ for id_ in test_ids if pool.labels[id_] not in class_names]
    split = Split(
        dataset=pool.dataset,
        setting=setting,
        parameters=parameters,
        classes=classes,
        unscored=sample_ids("", "unlabelled"),
        left_out=sorted(left_out_ids),
        departures=list(pool.mismatches),
    )
    ids = split.all_ids
    content = compute_content_digest((id_, pool.file_hashes[id_]) for id_ in ids) if pool.file_hashes else None
    patients = number_patients(pool.patients.get(id_, "") for id_ in ids)
    return split.model_copy(update={"content": content, "patients": patients})
