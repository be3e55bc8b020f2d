"""Prepare the real datasets of the accuracy benchmarks: `NAME/` of class directories, and `NAME.classes.csv`."""

from pathlib import Path

from gbd_bench import Split, make_split, prepare
from gbd_bench.splits.split import SETTINGS

DATASETS = ("blood_pbc", "histology_ebhi", "dermoscopy_ham10000")


def prepare_splits(image_root: Path, dataset: str) -> dict[str, Split]:
    """Prepare `dataset` in the current data directory, and return its split for each setting."""
    prepare(dataset, image_root / dataset, classes=image_root / f"{dataset}.classes.csv")
    return {setting: make_split(dataset, setting) for setting in SETTINGS}
