"""The demo's pipeline on synthetic images: prepare, split, run four methods and score them."""

import hashlib
from pathlib import Path

from gbd_bench.core.atomic import write_file
from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.logging import logger
from gbd_bench.datasets.custom import prepare_custom_dataset
from gbd_bench.datasets.synthetic import CLASS_TABLE, generate_dataset, is_generated_path
from gbd_bench.io.filesystem import walk_files
from gbd_bench.io.tables.writer import format_csv
from gbd_bench.runs.result import Result
from gbd_bench.runs.run import run
from gbd_bench.splits.make import make_split
from gbd_bench.splits.split import write_split

DATASET_NAME = "synthetic-cells"
# The marker file begins with this sentence, so earlier demo directories are recognised only while it is unchanged.
NOTICE = "The images are synthetic: drawn by a program, and far easier to sort than real cells."
_MARKER_FILE = "SYNTHETIC.txt"


def run_demo(directory: Path, image_count: int, seed: int, backbone: str) -> tuple[Path, list[Result]]:
    """Generate about `image_count` images in `directory`, and return the split's path and each method's result.

    Also write the split's labelled images to `labels.csv`, as an input for `discover`.
    """
    _remove_previous_demo(directory)
    logger.info(f"Generating about {image_count:,} cells. {NOTICE}")
    image_directory, classes_path = generate_dataset(directory, image_count, seed)
    images = prepare_custom_dataset(DATASET_NAME, image_directory, classes=classes_path).images
    split = make_split(DATASET_NAME, "longtail")
    split_path = write_split(split, directory / "splits", force=True)
    labelled_images = images[images["id"].isin(split.labelled_ids)].sort_values("key")
    labels_csv = format_csv(labelled_images[["key", "class"]].set_axis(["path", "label"], axis=1))
    write_file(directory / _MARKER_FILE, f"{NOTICE}\n{hashlib.sha256(labels_csv.encode()).hexdigest()}\n")
    write_file(directory / "labels.csv", labels_csv)
    logger.info(f"{sum(info.known for info in split.classes)} of the {len(split.classes)} classes have some labels.")

    options_by_method: dict[str, dict] = {
        "constant": {},
        "kmeans": {"backbone": backbone},
        "scout": {"backbone": backbone},
        "simgcd": {"backbone": backbone, "epochs": 20, "views": 2, "settings": {"batch_size": 32}},
    }
    results = []
    # In reverse, because building SimGCD's view bank also caches the features of the other methods.
    for method, options in reversed(options_by_method.items()):
        logger.info(f"Running {method}.")
        results.append(run(split, method, out=directory / "runs" / method, overwrite=True, seed=seed, **options))
    return split_path, results[::-1]


def _remove_previous_demo(directory: Path) -> None:
    """Delete a previous demo's images and labels. Raise if that, or the new demo, would destroy a user's file."""
    marker_path, labels_path = directory / _MARKER_FILE, directory / "labels.csv"
    marker = marker_path.read_bytes() if marker_path.is_file() else b""
    image_files = dict(walk_files(directory / "images")) if (directory / "images").is_dir() else {}
    if marker.startswith(NOTICE.encode()):
        user_files = [file for name, file in image_files.items() if not is_generated_path(name)]
        if labels_path.exists() and hashlib.sha256(labels_path.read_bytes()).hexdigest().encode() not in marker:
            user_files.append(str(labels_path))
        if (classes_path := directory / "classes.csv").exists() and classes_path.read_bytes() != CLASS_TABLE.encode():
            user_files.append(str(classes_path))
    else:
        user_files = [str(file) for file in directory.glob("*")]
    if user_files:
        raise GbdError(
            f"{directory} has files that are not the demo's, or that you have changed: {format_items(user_files, 3)}. "
            "Move them, or give a new or empty directory as --out."
        )
    for path in [*map(Path, image_files.values()), labels_path]:
        path.unlink(missing_ok=True)
    write_file(marker_path, NOTICE + "\n")
