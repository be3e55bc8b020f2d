"""Define `Split` and its file format: which classes are known, and which images are labelled."""

import hashlib
import json
from codecs import BOM_UTF8
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from gbd_bench.core.atomic import write_file
from gbd_bench.core.errors import GbdError
from gbd_bench.core.formats import parse_stored_json
from gbd_bench.core.ownership import OutputKind, require_replaceable
from gbd_bench.labels.taxonomy import ClassInfo

Setting = Literal["longtail", "normal", "taxonomy"]
SETTINGS: tuple[Setting, ...] = get_args(Setting)
_DEFAULT_PARAMETERS = {"alpha": 0.5, "rho": 0.5, "seed": 0}
SPLIT = OutputKind("a split", rb'(?:\xef\xbb\xbf)?\{\s*"format": ?[12],\s*"dataset":')
_dump_compact_json = partial(json.dumps, separators=(",", ":"), ensure_ascii=False)


class SplitClass(ClassInfo):
    """A class with the sorted ids of its images. A novel class has no labelled images."""

    known: bool
    labelled: list[str]
    unlabelled: list[str]
    test: list[str] = Field(default=[], exclude_if=lambda ids: not ids)  # Omitted if empty, as in format 1.

    @field_validator("labelled", "unlabelled", "test")
    @classmethod
    def _sort_ids(cls, ids: list[str]) -> list[str]:
        return sorted(ids)

    @property
    def ids(self) -> list[str]:
        return self.labelled + self.unlabelled + self.test


def compute_fingerprint(dataset: str, classes: Iterable[SplitClass]) -> str:
    """Return the digest of each image's class and subset, which is all that scoring depends on."""
    rows = sorted(
        [info.name, info.known, info.labelled, info.unlabelled, *([info.test] if info.test else [])] for info in classes
    )
    return hashlib.sha256(_dump_compact_json([dataset, rows]).encode()).hexdigest()


def get_changed_parameters(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items of `parameters` that differ from their defaults."""
    return {key: value for key, value in parameters.items() if _DEFAULT_PARAMETERS.get(key) != value}


def format_split_name(dataset: str, setting: str, parameters: Mapping[str, Any]) -> str:
    """Return a name such as `mll23/taxonomy`, with a suffix for each non-default parameter."""
    suffixes = (
        key if value is True else value if isinstance(value, str) else f"{key}{value}"
        for key, value in get_changed_parameters(parameters).items()
    )
    return "-".join([f"{dataset}/{setting}", *suffixes])


class Split(BaseModel):
    """One discovery problem on a dataset, with its ground truth.

    Attributes:
        format: 2 if there are test images, and otherwise 1, which earlier releases also read.
        fingerprint: Computed if it is omitted, and verified otherwise.
        classes: Sorted by name.
        unscored: Images without a ground-truth label. They are included in training.
        left_out: Novel-class images that share a patient or their pixels with a labelled image, and images without
            a ground-truth label that share them with a test image.
        content: For a custom dataset, the digest of the images that the split was made from.
        departures: How the prepared benchmark dataset differed from its pinned files.
        patients: If the dataset names patients, a number for each of `all_ids`, or 0 for none.
    """

    model_config = ConfigDict(frozen=True)

    format: Literal[1, 2] = 1
    dataset: str
    setting: str
    parameters: dict[str, Any] = {}
    fingerprint: str = ""
    classes: list[SplitClass]
    unscored: list[str] = []
    left_out: list[str] = []
    content: str | None = None
    departures: list[str] = []
    patients: list[int] = []

    @field_validator("classes")
    @classmethod
    def _sort_classes(cls, classes: list[SplitClass]) -> list[SplitClass]:
        return sorted(classes, key=lambda info: info.name)

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        if len({info.name for info in self.classes}) < len(self.classes):
            raise ValueError("a class appears twice")
        if any(info.known != bool(info.labelled) for info in self.classes):
            raise ValueError("known classes, and only those, must have labelled images")
        if not any(info.unlabelled for info in self.classes):
            raise ValueError("there are no unlabelled images")
        ids = list(chain(self.unscored, *(info.ids for info in self.classes)))
        if len(set(ids)) < len(ids):
            raise ValueError("an image appears twice")
        if len(self.patients) not in (0, len(ids)):
            raise ValueError("it does not have one patient number for each image")
        actual = compute_fingerprint(self.dataset, self.classes)
        if self.fingerprint not in ("", actual):
            raise ValueError("it was edited, as its fingerprint does not match. Run `gbd-bench split` again")
        self.__dict__.update(fingerprint=actual, format=2 if any(info.test for info in self.classes) else 1)
        return self

    @property
    def identity(self) -> str:
        """The digest that distinguishes splits. It covers the fingerprint, the taxonomy and the image content."""
        taxonomy = [[info.parent, info.order, info.normal] for info in self.classes]
        fields = [self.fingerprint, taxonomy, self.unscored, self.content, bool(self.departures)]
        return hashlib.sha256(json.dumps(fields).encode()).hexdigest()

    def is_same_split(self, other: Split) -> bool:
        return self.identity == other.identity

    @property
    def labelled_ids(self) -> list[str]:
        return sorted(chain.from_iterable(info.labelled for info in self.classes))

    @property
    def unlabelled_ids(self) -> list[str]:
        """The ids of the images that are scored."""
        return sorted(chain.from_iterable(info.unlabelled for info in self.classes))

    @property
    def test_ids(self) -> list[str]:
        """The sorted ids of the images that are held out of training. They are not in `ids`."""
        return sorted(chain.from_iterable(info.test for info in self.classes))

    @property
    def labels(self) -> dict[str, str]:
        """The class of each image that has one, hidden or not."""
        return {id_: info.name for info in self.classes for id_ in info.ids}

    @property
    def ids(self) -> list[str]:
        """The sorted ids of the training images, which are the rows of the task."""
        return sorted(self.labelled_ids + self.unlabelled_ids + self.unscored)

    @property
    def all_ids(self) -> list[str]:
        """`ids`, followed by `test_ids`."""
        return self.ids + self.test_ids

    @property
    def name(self) -> str:
        return format_split_name(self.dataset, self.setting, self.parameters)

    def build_summary(self) -> dict[str, Any]:
        """Return the parameters and counts that the `split` command reports."""
        return {
            **self.model_dump(include={"dataset", "setting", "parameters", "fingerprint", "departures"}),
            "known_classes": sum(info.known for info in self.classes),
            "novel_classes": sum(not info.known for info in self.classes),
            "labelled": sum(len(info.labelled) for info in self.classes),
            "unlabelled": sum(len(info.unlabelled) for info in self.classes),
            "test": sum(len(info.test) for info in self.classes),
            "unscored": len(self.unscored),
            "left_out": len(self.left_out),
        }

    def to_bytes(self) -> bytes:
        """Serialise to compact JSON with one line for each class, identically on every platform."""
        values = self.model_dump()
        fields = {key: _dump_compact_json(value) for key, value in values.items() if value or key == "parameters"}
        fields["classes"] = "[\n" + ",\n".join(map(_dump_compact_json, values["classes"])) + "\n]"
        return ("{\n" + ",\n".join(f'"{key}":{text}' for key, text in fields.items()) + "\n}\n").encode()


def number_patients(patients: Iterable[str]) -> list[int]:
    """Number `patients` from 1 in order of first appearance, with 0 for "". Return [] if all are ""."""
    number_by_patient = {"": 0}
    numbers = [number_by_patient.setdefault(patient, len(number_by_patient)) for patient in patients]
    return numbers if any(numbers) else []


def read_split(path: Path) -> Split:
    return parse_stored_json(Split, path.read_bytes().removeprefix(BOM_UTF8), f"The split file {path}")


def write_split(split: Split, folder: str | Path = "splits", force: bool = False) -> Path:
    """Write `<folder>/<dataset>/<setting>.json`. A different split of that name is replaced only with `force`."""
    path = Path(folder) / f"{split.name}.json"
    require_replaceable(path, SPLIT)
    is_replaceable = force or not path.exists()
    with suppress(GbdError):  # An invalid file counts as a different split.
        is_replaceable = is_replaceable or read_split(path).is_same_split(split)
    if not is_replaceable:
        raise GbdError(
            f"{path} already holds a different split, and results may depend on it. "
            "Choose another directory with --out, or replace it with --force."
        )
    write_file(path, split.to_bytes())
    return path
