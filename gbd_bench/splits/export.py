"""Export a dataset or a split, either for the Hugging Face Hub or as image files with CSV tables."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gbd_bench.core.errors import make_unknown_name_error
from gbd_bench.core.outputs import OutputDirectory
from gbd_bench.core.paths import require_disk_space
from gbd_bench.core.task import UNLABELLED
from gbd_bench.core.version import __version__
from gbd_bench.datasets.registry import get_dataset, list_benchmark_names
from gbd_bench.images.anonymisation import encode_anonymised_copy, requires_png
from gbd_bench.io.parallel import map_files
from gbd_bench.io.tables.writer import write_table
from gbd_bench.splits.loaders import Images, build_dataset, build_huggingface_features
from gbd_bench.splits.selection import Selection, load_selection
from gbd_bench.splits.split import Split, number_patients

_SHARD_BYTES = 500_000_000
_ROWS_PER_GROUP = 50  # The Hub's viewer reads a whole row group to show one image.

type _EncodedImages = Iterator[tuple[bytes, str]]  # The content and the file extension of each image.


def export(
    ref: str | Path | Split, out: str | Path, format: str | None = None, with_truth: bool = False
) -> dict[str, Any]:
    """Write an export atomically and return its summary.

    Args:
        ref: The name of a prepared dataset, or a split.
        out: A directory that is empty or does not exist.
        format: `hub` (the default for a dataset) or `csv` (the default for a split).
        with_truth: Whether to include the hidden labels of a split.
    """
    selection = load_selection(ref)
    format = format or ("csv" if selection.split else "hub")
    writers = {"hub": _write_parquet, "csv": _write_csv}
    if format not in writers:
        raise make_unknown_name_error("format", format, writers)
    target = Path(out).expanduser().resolve()
    images = build_dataset(selection, with_truth)
    all_ids = selection.ids + selection.test_ids
    masked = bool(selection.split) and not with_truth
    as_png = masked and requires_png(selection.manifest.create_reader(all_ids).get_sources())
    byte_count = selection.manifest.estimate_copy_bytes(all_ids, as_png)
    require_disk_space(target.parent, byte_count, "The export", "Choose another disk with --out.")

    subsets = {"train": selection} | ({"test": selection.select_test_images()} if selection.test_ids else {})
    with OutputDirectory(target).create() as directory:
        encode_image = partial(encode_anonymised_copy, as_png=as_png)
        for subset_name, subset in subsets.items():
            sources = subset.manifest.create_reader(subset.ids).get_sources()
            encoded_images = map_files(encode_image, sources, "Exporting", max_buffered_results=256)
            writers[format](directory, subset_name, subset, build_dataset(subset, with_truth), encoded_images)
        _write_classes(directory / "classes.csv", selection, images)
        (directory / "README.md").write_text(_format_card(selection, images, format, with_truth), encoding="utf-8")
    return {"source": selection.name, "out": str(target), "format": format, "images": len(all_ids), "masked": masked}


def _build_patient_column(selection: Selection) -> dict[str, list[str]]:
    """Replace a dataset's patients with numbers, which preserve the grouping but identify nobody. Splits have none."""
    numbers = [] if selection.split else number_patients(selection.manifest.images["patient"].tolist())
    return {"patient": [str(number) if number else "" for number in numbers]} if numbers else {}


def _write_csv(
    directory: Path, subset_name: str, selection: Selection, images: Images, encoded_images: _EncodedImages
) -> None:
    image_directory_name = "test_images" if subset_name == "test" else "images"
    (directory / image_directory_name).mkdir()
    paths = []
    for id_, (content, extension) in zip(images.ids, encoded_images, strict=True):
        paths.append(f"{image_directory_name}/{id_}{extension}")
        (directory / paths[-1]).write_bytes(content)
    labels = ["" if label == UNLABELLED else images.classes[label] for label in images.labels]
    table = pd.DataFrame({"path": paths, "label": labels, **_build_patient_column(selection)}, index=images.ids)
    if selection.split is None or subset_name == "test":
        write_table(directory / ("test.csv" if selection.split else "labels.csv"), table)
        return
    write_table(directory / "labelled.csv", table.loc[selection.split.labelled_ids])
    write_table(directory / "unlabelled.csv", table.loc[selection.split.unlabelled_ids])
    if selection.split.unscored:
        write_table(directory / "unscored.csv", table.loc[selection.split.unscored])


def _write_parquet(
    directory: Path, subset_name: str, selection: Selection, images: Images, encoded_images: _EncodedImages
) -> None:
    import datasets

    (directory / "data").mkdir(exist_ok=True)
    patients = _build_patient_column(selection)
    patient_features = dict.fromkeys(patients, datasets.Value("string"))
    schema = datasets.Features(**build_huggingface_features(images), **patient_features).arrow_schema
    columns: dict[str, list[Any]] = {"id": images.ids, "label": images.labels, "labelled": images.labelled, **patients}
    starts = range(0, len(images), _ROWS_PER_GROUP)
    shard_count = min(len(starts), selection.manifest.estimate_copy_bytes(selection.ids) // _SHARD_BYTES + 1)
    for shard in range(shard_count):
        path = directory / f"data/{subset_name}-{shard:05}-of-{shard_count:05}.parquet"
        with pq.ParquetWriter(path, schema) as writer:
            for start in starts[shard * len(starts) // shard_count : (shard + 1) * len(starts) // shard_count]:
                rows = {name: values[start : start + _ROWS_PER_GROUP] for name, values in columns.items()}
                batch = zip(rows["id"], islice(encoded_images, _ROWS_PER_GROUP), strict=True)
                rows["image"] = [{"bytes": content, "path": id_ + extension} for id_, (content, extension) in batch]
                writer.write_table(pa.table(rows, schema=schema))
    next(encoded_images, None)  # Exhaust the generator, so that it closes its progress bar.


def _write_classes(path: Path, selection: Selection, images: Images) -> None:
    """Write the classes that the export names, in the format that `prepare --classes` reads."""
    rows = [
        (info.name, info.parent, "" if info.normal is None else str(int(info.normal)))
        for info in sorted(selection.manifest.classes, key=lambda info: (info.parent, info.order))
        if info.name in images.classes
    ]
    write_table(path, pd.DataFrame(rows, columns=["class", "parent", "normal"]))


def _format_card(selection: Selection, images: Images, format: str, with_truth: bool) -> str:
    """Return the dataset card, in Markdown."""
    lines = []
    if format == "hub":
        lines += ["---", "task_categories: [image-classification]", "tags: [medical, category-discovery]"]
        lines += ["configs:", "- config_name: default", "  data_files:"]
        for subset_name in ["train", "test"] if selection.test_ids else ["train"]:
            lines += [f"  - split: {subset_name}", f"    path: data/{subset_name}-*.parquet"]
        lines += ["---", ""]
    lines += [f"# {_escape_markdown(selection.name)}", ""]
    lines += [f"{len(images):,} images in {images.class_count} classes, exported by gbd-bench {__version__}.", ""]
    if split := selection.split:
        visibility = "included, so this export is for analysis and not for training" if with_truth else "masked"
        lines += [
            f"This is a category discovery task with {sum(images.labelled):,} labelled images. The labels of "
            f"the others are {visibility}. Cluster them into the known classes and new ones, and score the clusters "
            f"with `gbd-bench evaluate`. The split's fingerprint is `{split.fingerprint}`.",
            "",
        ]
    if test_ids := selection.test_ids:
        location = "the split `test`" if format == "hub" else "`test.csv`"
        lines += [
            f"Another {len(test_ids):,} images are in {location}. Predict their clusters, but do not train on them.",
            "",
        ]
    label_counts = Counter(images.labels)
    lines += ["| Class | Images with this label |", "|---|---|"]
    lines += [f"| {_escape_markdown(name)} | {label_counts[index]:,} |" for index, name in enumerate(images.classes)]
    lines += ["", "## Source and licence", ""]
    if selection.manifest.dataset in list_benchmark_names():
        dataset = get_dataset(selection.manifest.dataset)
        lines += [f"The images are from {dataset.title}. Licence: {dataset.licence}.", "", dataset.citation]
    else:
        lines += ["State where the images come from, and their licence, before you publish this directory."]
    return "\n".join(lines) + "\n"


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$:@])", r"\\\1", " ".join(text.split()))
