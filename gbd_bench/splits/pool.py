"""Define `Pool`, the image ids and classes from which a split is drawn. It needs no image files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from gbd_bench.datasets.directory import list_prepared_datasets
from gbd_bench.datasets.manifest import Manifest, load_header, load_manifest
from gbd_bench.datasets.registry import get_dataset, list_benchmark_names
from gbd_bench.labels.taxonomy import ClassInfo
from gbd_bench.splits.split import Split
from gbd_bench.splits.suite import list_frozen_names, load_frozen_split


@dataclass(frozen=True)
class Pool:
    """The input of the split protocol. The mappings are keyed by image id.

    Attributes:
        labels: The class of each image, or "" if it has none.
        patients: Only for the images that have a patient.
        pixel_hashes, file_hashes: The digests of the decoded pixels and of the files. Only for a custom dataset.
        mismatches: How a prepared benchmark dataset differs from its pinned files.
    """

    dataset: str
    classes: Sequence[ClassInfo]
    labels: Mapping[str, str]
    patients: Mapping[str, str] = field(default_factory=dict)
    pixel_hashes: Mapping[str, str] = field(default_factory=dict)
    file_hashes: Mapping[str, str] = field(default_factory=dict)
    mismatches: Sequence[str] = ()

    @property
    def is_custom(self) -> bool:
        return self.dataset not in list_benchmark_names()

    @property
    def default_options(self) -> dict[str, Any]:
        """The dataset's overrides of the defaults of `SplitOptions`."""
        return {} if self.is_custom else dict(get_dataset(self.dataset).split_options)


def read_integrity_mismatches(dataset: str) -> list[str]:
    """Return how the prepared `dataset` differs from its pinned files. Empty if it matches or is not prepared."""
    return load_header(dataset).departures if dataset in list_prepared_datasets() else []


def load_pool(dataset: str) -> Pool:
    """Load the pool of `dataset`. A benchmark dataset whose frozen splits list every image needs no download."""
    name = f"{dataset}/longtail"
    if name in list_frozen_names() and not (get_dataset(dataset).split_options or read_integrity_mismatches(dataset)):
        return create_pool_from_split(load_frozen_split(name))
    return create_pool_from_manifest(load_manifest(dataset))


def create_pool_from_manifest(manifest: Manifest) -> Pool:
    def index_column(name: str) -> dict[str, str]:
        return dict(zip(manifest.images["id"].tolist(), manifest.images[name].tolist(), strict=True))

    patients = {id_: patient for id_, patient in index_column("patient").items() if patient}
    pool = Pool(manifest.dataset, manifest.classes, index_column("class"), patients, mismatches=manifest.departures)
    if pool.is_custom:
        return replace(pool, pixel_hashes=index_column("pixels"), file_hashes=index_column("sha256"))
    return pool


def create_pool_from_split(split: Split) -> Pool:
    patients = {id_: str(number) for id_, number in zip(split.all_ids, split.patients, strict=False) if number}
    return Pool(split.dataset, split.classes, split.labels, patients, mismatches=split.departures)
