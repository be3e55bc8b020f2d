"""Define `Dataset`: a public dataset's host, the mapping from its files to images and classes, and its citation."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from gbd_bench.datasets.manifest_builder import ImageEntry
from gbd_bench.io.remote.download import RemoteFile
from gbd_bench.io.remote.hosts import Host, Mendeley, MendeleySearch
from gbd_bench.labels.taxonomy import ClassInfo


class ImageFile(NamedTuple):
    """An image's file name, its absolute path, and the class that its directory names, if any."""

    name: str
    file: str
    label: str

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0]


# Assigns each image its key and class. The second argument lists the files that are not images.
type Layout = Callable[[list[ImageFile], list[str]], Iterable[ImageEntry]]


@dataclass(frozen=True)
class Dataset:
    """A benchmark dataset: the `DATASET` of a module under `benchmarks/`.

    Attributes:
        pins: The files expected on the host. If all have a URL, they are the fallback when its listing fails.
        size: The download size in bytes, for a host that does not list sizes.
        taxonomy: For each parent path, its classes in sibling order, with their image counts.
        normal: The classes, or their ancestors, that count as normal.
        authors_known: For each setting, the known classes in the GBD authors' code, separated by spaces.
        archive: A zip with the pinned files under one top-level directory, downloaded instead of each file.
        cut: If the images are crops of the pinned files, takes those by name and writes class directories.
        sizes: A file with a line `width height bytes` for each image, in id order.
        titles: The full names of abbreviated classes.
        split_options: The options of its frozen splits that differ from the protocol's defaults.
    """

    name: str
    title: str
    subject: str
    licence: str
    citation: str
    host: Host
    pins: tuple[RemoteFile, ...]
    size: int | None
    layout: Layout
    taxonomy: Mapping[str, Mapping[str, int]]
    normal: tuple[str, ...]
    authors_known: Mapping[str, str] = field(default_factory=dict)
    archive: RemoteFile | None = None
    cut: Callable[[Mapping[str, Path], Path], None] | None = None
    sizes: Path | None = None
    titles: Mapping[str, str] = field(default_factory=dict)
    split_options: Mapping[str, object] = field(default_factory=dict)

    @cached_property
    def class_sizes(self) -> dict[str, int]:
        return {name: count for siblings in self.taxonomy.values() for name, count in siblings.items()}

    @property
    def pinned_checksums(self) -> dict[str, str]:
        return {pin.name: pin.checksums[0] for pin in self.pins if pin.checksums}

    @property
    def classes(self) -> list[ClassInfo]:
        normal = set(self.normal)
        return [
            ClassInfo(name=name, parent=parent, order=order, normal=bool(normal & {name, *parent.split("/")}))
            for parent, siblings in self.taxonomy.items()
            for order, name in enumerate(siblings)
        ]

    @property
    def accepts_doi(self) -> bool:
        return isinstance(self.host, MendeleySearch)

    def with_doi(self, doi: str | None) -> Dataset:
        """Return this dataset with its host's DOI search replaced by `doi`."""
        return replace(self, host=Mendeley.from_doi(doi)) if doi and self.accepts_doi else self

    def match_class(self, directory: str) -> str:
        """Return the class that is the slug of the innermost matching part of `directory`, or "" if there is none."""
        parts = re.sub(r"['’]", "", directory.lower()).split("/")
        slugs = (re.sub(r"[^a-z0-9]+", "_", part).strip("_") for part in reversed(parts))
        return next((slug for slug in slugs if slug in self.class_sizes), "")


def by_file_name(images: list[ImageFile], other_files: list[str]) -> Iterator[ImageEntry]:
    """Assign the keys `<class>/<file name without extension>`."""
    return (ImageEntry(f"{image.label}/{image.stem}", image.file, image.label) for image in images)


def by_position(images: list[ImageFile], other_files: list[str]) -> Iterator[ImageEntry]:
    """Assign the keys `<class>/<n>`, counting from 1 in the order of the class's file names."""
    counts: Counter[str] = Counter()
    for image in sorted(images, key=lambda image: image.name):
        counts[image.label] += 1
        yield ImageEntry(f"{image.label}/{counts[image.label]}", image.file, image.label)
