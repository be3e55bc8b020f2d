"""Define `Selection`, the input of `audit`, `export` and the loaders: a whole dataset or one split of it."""

from dataclasses import dataclass, replace
from pathlib import Path

from gbd_bench.core.errors import GbdError
from gbd_bench.datasets.directory import list_prepared_datasets
from gbd_bench.datasets.manifest import Manifest, load_manifest
from gbd_bench.splits.catalogue import load_split
from gbd_bench.splits.masking import load_verified_manifest
from gbd_bench.splits.split import Split


@dataclass(frozen=True)
class Selection:
    """Prepared images that were verified as unchanged. `ids` are sorted, and `split` is None for a whole dataset.

    For a split, `ids` are either its training images or its test images.
    """

    manifest: Manifest
    split: Split | None
    ids: list[str]

    @property
    def name(self) -> str:
        return self.split.name if self.split else self.manifest.dataset

    @property
    def test_ids(self) -> list[str]:
        return self.split.test_ids if self.split else []

    def select_test_images(self) -> Selection:
        if not self.test_ids:
            raise GbdError(f"{self.name} has no test images. Make a split with --test-fraction.")
        return replace(self, ids=self.test_ids)


def load_selection(ref: str | Path | Split, verify_patients: bool = True) -> Selection:
    """Load a prepared dataset by name, or the training images of any split that `load_split` accepts."""
    name = "" if isinstance(ref, Split) else str(ref)
    if name in list_prepared_datasets() or (name and Path(name).name == name and not name.endswith(".json")):
        manifest = load_manifest(name)
        ids = manifest.images["id"].tolist()
        manifest.verify(ids)
        return Selection(manifest, None, ids)
    split = load_split(ref)
    return Selection(load_verified_manifest(split, verify_patients), split, split.ids)
