"""Build the rows of `gbd-bench list`, without contacting a host or reading an image."""

from typing import Any

from gbd_bench.core.errors import GbdError, format_error
from gbd_bench.datasets.directory import get_dataset_directory, list_prepared_datasets
from gbd_bench.datasets.manifest import load_manifest
from gbd_bench.datasets.registry import get_dataset, list_benchmark_names
from gbd_bench.methods.registry import list_methods
from gbd_bench.models.loading.presets import PRESETS
from gbd_bench.runs.spec import BENCHMARK_BACKBONE, SMALL_BACKBONE
from gbd_bench.splits.catalogue import find_local_splits
from gbd_bench.splits.suite import LOCAL_SPLITS_DIRECTORY, is_frozen, load_frozen_splits, load_suites

Row = dict[str, Any]


def _describe_datasets() -> list[Row]:
    """Describe the benchmark datasets, then the custom ones."""
    suite_datasets = [name for suite in load_suites().values() for name in suite.datasets]
    names = dict.fromkeys([*suite_datasets, *list_benchmark_names(), *list_prepared_datasets()])
    return [_describe_dataset(name) for name in names]


def _describe_dataset(name: str) -> Row:
    row: Row = {"name": name, "images": None, "classes": None, "licence": None, "departures": []}
    if name in list_benchmark_names():
        dataset = get_dataset(name)
        row |= {"images": sum(dataset.class_sizes.values()), "classes": len(dataset.class_sizes)}
        row |= {"licence": dataset.licence, "subject": dataset.subject}
        row |= {"page": dataset.host.page, "citation": dataset.citation}
    if name not in list_prepared_datasets():
        has_downloads = any((get_dataset_directory(name) / "downloads").glob("*"))
        return row | {"state": "download started" if has_downloads else "not prepared"}
    try:
        manifest = load_manifest(name)
    except GbdError as error:
        return row | {"state": "unreadable", "error": format_error(error)}
    row |= {"images": len(manifest.images), "classes": len(manifest.classes), "departures": manifest.departures}
    if not manifest.root.is_dir():
        return row | {"state": "images gone"}
    return row | {"state": "prepared, not frozen" if manifest.departures else "prepared"}


def _describe_splits() -> list[Row]:
    """Describe the frozen splits, then the files under `./splits`. `name` is the argument for `run`."""
    prepared_datasets = list_prepared_datasets()
    named_splits = [(split.name, split) for split in load_frozen_splits()]
    named_splits += [(path.as_posix(), split) for path, split in find_local_splits().items()]
    return [
        {"name": name, "frozen": is_frozen(split), "prepared": split.dataset in prepared_datasets}
        | split.build_summary()
        for name, split in named_splits
    ]


def _describe_suites() -> list[Row]:
    suites = load_suites(LOCAL_SPLITS_DIRECTORY)
    return [{"name": name, "title": suite.title, "splits": len(suite.splits)} for name, suite in suites.items()]


def _describe_methods() -> list[Row]:
    return [{"name": name, "summary": summary} for name, summary in list_methods().items()]


def _describe_backbones() -> list[Row]:
    """Describe the two default backbones, then the presets."""
    defaults = {BENCHMARK_BACKBONE: "ViT-B/14", SMALL_BACKBONE: "ViT-S/14"}
    rows = [(name, "general", variant, "timm", False) for name, variant in defaults.items()]
    for name, preset in PRESETS.items():
        rows.append((name, preset.modality, preset.variant, preset.repository or f"{name}:FILE", preset.gated))
    return [dict(zip(("name", "images", "model", "weights", "gated"), row, strict=True)) for row in rows]


ROW_BUILDERS = {
    "datasets": _describe_datasets,
    "splits": _describe_splits,
    "suites": _describe_suites,
    "methods": _describe_methods,
    "backbones": _describe_backbones,
}
