"""Define the submission format: `submission.json`, and compressed files of integer codes for each run."""

import gzip
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeFloat, NonNegativeInt

from gbd_bench.core.errors import GbdError
from gbd_bench.core.formats import parse_stored_json
from gbd_bench.core.settings import Settings
from gbd_bench.runs.spec import Conditions, shorten_plugin_name
from gbd_bench.scoring.score import Score
from gbd_bench.scoring.truth import GroundTruth
from gbd_bench.splits.catalogue import get_official_name
from gbd_bench.splits.split import Split

SUBMISSION_FILE = "submission.json"
MAX_LINE_LENGTH = 500
MAX_NAME_LENGTH = 200
_MAX_SUBMISSION_BYTES = 5_000_000
_MAX_BYTES_PER_CODE = 12  # More than a valid code needs. It bounds the output of a decompression bomb.
_NAME_PATTERN = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))[a-z0-9]([\w.+-]*[\w+])?", re.I | re.ASCII)


def validate_entry_name(name: str, max_length: int = MAX_NAME_LENGTH) -> str:
    """Return `name`. Raise unless it is valid as a directory name on every platform and as part of a URL."""
    if len(name) > max_length or not _NAME_PATTERN.fullmatch(name):
        rule = f"Use up to {max_length} letters, digits and . _ + -, starting with a letter or digit, as in my-method."
        raise GbdError(f"{name!r} cannot name an entry. {rule} The text that tables show is given with --method.")
    return name


def _validate_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("must be one line of printable text")
    return text


def _validate_url(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/]\S*", text):
        raise ValueError("must be a URL that starts with https:// or http://")
    return text


Line = Annotated[str, Field(min_length=1, max_length=MAX_LINE_LENGTH), AfterValidator(_validate_line)]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Url = Annotated[Line, AfterValidator(_validate_url)]
type ArrayName = Literal["novelty", "test"]


class Description(Conditions):
    """The metadata of an entry. `backbone` is a model's name, `none` if no image is read, or `unstated`."""

    method: Line
    layer: Line | None = None
    adapter: Line | None = None
    augment: Line | None = None
    backbone: Line = "unstated"
    features: Line | None = None
    selection: Literal["none", "validation", "grid", "test", "unstated"] = "unstated"
    paper: Url | None = None
    code: Url | None = None
    notes: Line | None = None


class Provenance(Settings):
    """The fields of a run's `Result` that are needed to reproduce it, and its cost."""

    epochs: int
    clusters: int
    overrides: dict[str, Any]
    weights: str | None
    precision: str
    device: str
    versions: dict[str, str]
    seconds: float
    features: str | None = None
    sources: dict[str, str] = Field(default_factory=dict)
    parameters: NonNegativeInt | None = None
    training_seconds: NonNegativeFloat | None = None
    inference_seconds: NonNegativeFloat | None = None
    peak_memory_bytes: NonNegativeInt | None = None


class Run(Settings):
    """The result of one seed on one split."""

    split: Line
    fingerprint: Digest
    identity: Digest | None = None  # Set if the split is not frozen, since its fingerprint omits the images' content.
    frozen: bool  # False for a custom split, and for data that does not match the pinned checksums.
    seed: int
    scores: dict[str, float | None] = Field(min_length=1)  # Unrounded. Only a headline metric can be None.
    arrays: list[ArrayName] = Field(default_factory=list)  # The arrays that are stored beside the clusters.
    collapse: list[Line] = Field(default_factory=list)  # The run's collapse warnings. Empty for a healthy run.
    warnings: list[Line] = Field(default_factory=list)  # The run's other warnings, which do not affect its rank.
    provenance: Provenance | None = None

    @classmethod
    def from_split(cls, split: Split, **fields: Any) -> Run:
        if official_name := get_official_name(split):
            return cls(split=official_name, fingerprint=split.fingerprint, identity=None, frozen=True, **fields)
        return cls(split=split.name, fingerprint=split.fingerprint, identity=split.identity, frozen=False, **fields)

    @property
    def split_key(self) -> str:
        """The split's identifier in the board's file names."""
        return (self.identity or self.fingerprint)[:16]

    @property
    def file(self) -> str:
        return f"predictions/{self.split_key}-seed{self.seed}.txt.gz"

    def get_array_file(self, name: ArrayName) -> str:
        return f"predictions/{self.split_key}-seed{self.seed}.{name}.txt.gz"


class Submission(Description):
    """The contents of `submission.json`. The entry's name is that of the directory."""

    selection: Literal["none", "validation", "test", "unstated"] = "unstated"
    varied: dict[Line, Any] = Field(default_factory=dict)
    format: Literal[1, 2, 3] = 3
    runs: list[Run] = Field(min_length=1)

    def to_description(self) -> Description:
        fields = self.model_dump(exclude={"varied", "format", "runs"})
        if self.format == 1 and (provenance := self.runs[0].provenance):
            overrides = provenance.overrides  # Format 1 records the adapter and the augmentation only here.
            fields |= {
                key: shorten_plugin_name(str(overrides[key])) for key in overrides.keys() & {"adapter", "augment"}
            }
            if overrides.get("adapters") and overrides.get("blocks") == 0:
                fields["adapter"] = fields["adapter"] or "linear"
            fields["recipe"] = "published" if provenance.epochs else "default"  # All training used the published one.
        return Description(**fields)


def list_warnings(runs: Iterable[Run]) -> list[str]:
    """Return the distinct warnings of `runs`, in order of first occurrence."""
    return list(dict.fromkeys(warning for run in runs for warning in run.warnings))


def find_differing_settings(first_runs: list[Run], second_runs: list[Run]) -> list[str]:
    """Return the names of the training settings that differ between runs on the same split, except a layer's."""

    def get_settings(provenance: Provenance) -> dict[str, Any]:
        settings = provenance.overrides | {"epochs": provenance.epochs, "precision": provenance.precision}
        return {name: value for name, value in settings.items() if not name.startswith(("scan.", "layer."))}

    pairs = [
        (get_settings(first.provenance), get_settings(second.provenance))
        for first in first_runs
        for second in second_runs
        if first.fingerprint == second.fingerprint and first.provenance and second.provenance
        if first.provenance.epochs and second.provenance.epochs
    ]
    return sorted({name for a, b in pairs for name in a | b if a.get(name) != b.get(name)})


def read_submission(directory: Path) -> Submission:
    path = directory / SUBMISSION_FILE
    if not path.is_file():
        raise GbdError(f"{directory} contains no {SUBMISSION_FILE}. Write the entry with `gbd-bench submit`.")
    if path.stat().st_size > _MAX_SUBMISSION_BYTES:
        raise GbdError(f"{path} exceeds the limit of {_MAX_SUBMISSION_BYTES // 10**6} MB. Submit fewer runs.")
    return parse_stored_json(Submission, path.read_bytes().removeprefix(BOM_UTF8), path)


def pack_codes(fingerprint: str, codes: np.ndarray) -> bytes:
    """Return gzipped lines: the split's `fingerprint`, then each image's integer code in sorted-id order."""
    text = "\n".join([fingerprint, *map(str, codes.tolist())]) + "\n"
    return gzip.compress(text.encode(), compresslevel=6, mtime=0)


def encode_arrays(score: Score) -> dict[ArrayName, np.ndarray]:
    """Return the codes that re-score the open-set and test metrics of `score`, if it has them.

    The open-set metrics depend only on the order of the novelty scores, so their dense ranks reproduce them exactly.
    """
    arrays: dict[ArrayName, np.ndarray] = {}
    if score.novelty is not None:
        arrays["novelty"] = np.unique(score.novelty, return_inverse=True)[1]
    if score.test_clusters is not None:
        arrays["test"] = score.test_clusters
    return arrays


def read_score(directory: Path, run: Run, truth: GroundTruth) -> Score:
    """Score the files of `run` in the entry's `directory`."""
    image_counts = {"novelty": len(truth.ids), "test": len(truth.test_ids)}
    clusters = read_codes(directory / run.file, run.fingerprint, len(truth.ids))
    arrays = {
        name: read_codes(directory / run.get_array_file(name), run.fingerprint, image_counts[name])
        for name in run.arrays
    }
    return Score(truth, clusters, arrays.get("novelty"), arrays.get("test"))


def read_codes(path: Path, fingerprint: str, image_count: int) -> np.ndarray:
    """Read the codes [image_count] that `pack_codes` wrote. Raise unless the file has this `fingerprint`."""
    subject = f"the predictions file {path.name}"
    try:
        with gzip.open(path) as file:
            header = file.readline(100).strip()
            body = file.read(_MAX_BYTES_PER_CODE * image_count)
    except FileNotFoundError:
        raise GbdError(f"{subject} is missing") from None
    except OSError, EOFError, zlib.error:
        raise GbdError(f"{subject} is truncated or corrupt") from None
    if header != fingerprint.encode():
        raise GbdError(f"{subject} was made for another split")
    if body.translate(None, b"0123456789\r\n") or len(body) == _MAX_BYTES_PER_CODE * image_count:
        raise GbdError(f"{subject} contains more than one cluster code for each image")
    codes = np.fromstring(body, dtype=np.int64, sep="\n") if body.strip() else np.empty(0, np.int64)
    if len(codes) != image_count:
        reason = "truncated" if len(codes) < image_count else "too long"
        raise GbdError(f"{subject} is {reason}: {len(codes):,} codes for {image_count:,} images")
    return codes
