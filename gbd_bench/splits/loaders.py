"""Load a dataset or a split for PyTorch or Hugging Face, with the hidden labels masked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL.Image import Image
from rich.filesize import decimal

from gbd_bench.core.atomic import write_file
from gbd_bench.core.logging import logger
from gbd_bench.core.paths import require_disk_space
from gbd_bench.core.task import UNLABELLED
from gbd_bench.datasets.directory import get_dataset_directory
from gbd_bench.images.anonymisation import encode_anonymised_copy, requires_png
from gbd_bench.images.reader import ImageReader, ImageSource
from gbd_bench.io.parallel import map_files
from gbd_bench.splits.masking import mask_labels
from gbd_bench.splits.selection import Selection, load_selection
from gbd_bench.splits.split import Split

if TYPE_CHECKING:
    import datasets

type Transform = Callable[[Image], Any]


@dataclass(frozen=True)
class Images:
    """A map-style dataset for PyTorch. An item is (image, label, id), in the order of the ids.

    Attributes:
        labels: Indices into `classes`, or -1 where the label is hidden or missing.
        classes: The names of the known classes, followed by the novel ones only with `with_truth`.
        class_count: The number of classes, known and novel.
        labelled: Whether a method may see each image's label.
    """

    ids: list[str]
    labels: list[int]
    classes: list[str]
    class_count: int
    labelled: list[bool]
    _read_image: ImageReader
    transform: Transform | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> tuple[Any, int, str]:
        image = self._read_image(index)
        return self.transform(image) if self.transform else image, self.labels[index], self.ids[index]

    def __repr__(self) -> str:
        return f"Images({len(self):,} images, {sum(self.labelled):,} labelled, {self.class_count} classes)"


def build_dataset(selection: Selection, with_truth: bool, transform: Transform | None = None) -> Images:
    """Return the images of `selection`, with the hidden labels masked unless `with_truth` is set."""
    if split := selection.split:
        class_names, labels = mask_labels(split, with_truth, selection.ids)
        _, visible_labels = mask_labels(split, ids=selection.ids)
    else:
        class_names = [info.name for info in selection.manifest.classes]
        class_indices = {name: index for index, name in enumerate(class_names)}
        labels = [class_indices.get(name, UNLABELLED) for name in selection.manifest.images["class"].tolist()]
        visible_labels = labels
    labelled = [label != UNLABELLED for label in visible_labels]
    class_count = len(split.classes if split else class_names)
    reader = selection.manifest.create_reader(selection.ids)
    return Images(selection.ids, labels, class_names, class_count, labelled, reader, transform)


def torch_dataset(
    ref: str | Path | Split, transform: Transform | None = None, with_truth: bool = False, test: bool = False
) -> Images:
    """Load a split, or a prepared dataset by name, for a `DataLoader`. `transform` receives upright RGB images.

    A split gives its training images, or with `test` its test images.
    """
    selection = load_selection(ref)
    return build_dataset(selection.select_test_images() if test else selection, with_truth, transform)


def huggingface_dataset(ref: str | Path | Split, with_truth: bool = False, test: bool = False) -> datasets.Dataset:
    """Load a split, or a prepared dataset by name, with the columns id, image, label and labelled.

    The original paths may reveal the classes, so the images are anonymised copies, cached in the data directory.
    A split gives its training images, or with `test` its test images.
    """
    import datasets

    selection = load_selection(ref)
    selection = selection.select_test_images() if test else selection
    images = build_dataset(selection, with_truth)
    files = _cache_copies(selection, masked=bool(selection.split) and not with_truth)
    columns = {"id": images.ids, "image": files, "label": images.labels, "labelled": images.labelled}
    return datasets.Dataset.from_dict(columns, features=build_huggingface_features(images))


def build_huggingface_features(images: Images) -> datasets.Features:
    from datasets import ClassLabel, Features, Image, Value

    return Features(id=Value("string"), image=Image(), label=ClassLabel(names=images.classes), labelled=Value("bool"))


def _cache_copies(selection: Selection, masked: bool) -> list[str]:
    """Return the path of each image's anonymised copy. If labels are `masked`, all copies have the same extension."""
    directory = get_dataset_directory(selection.manifest.dataset) / "copies"
    sources = selection.manifest.create_reader(selection.ids).get_sources()
    keys = [source.cache_key for source in sources]
    jpegs, pngs = ({path.stem: str(path) for path in directory.glob(pattern)} for pattern in ("[!.]*.jpg", "[!.]*.png"))
    as_png = masked and not jpegs.keys() >= set(keys) and (pngs.keys() >= set(keys) or requires_png(sources))
    copies = (pngs if as_png else jpegs) if masked else pngs | jpegs
    if missing_rows := {key: row for row, key in enumerate(keys) if key not in copies}.values():
        byte_count = selection.manifest.estimate_copy_bytes([selection.ids[row] for row in missing_rows], as_png)
        require_disk_space(directory, byte_count, "Copying the images", "Free some space, or use torch_dataset.")
        logger.info(f"Copying {len(missing_rows):,} images (about {decimal(byte_count)}) to {directory}.")
        write_copy = partial(_write_copy, directory, as_png)
        copies.update(map_files(write_copy, [sources[row] for row in missing_rows], "Copying images"))
    return [copies[key] for key in keys]


def _write_copy(directory: Path, as_png: bool, source: ImageSource) -> tuple[str, str]:
    content, extension = encode_anonymised_copy(source, as_png)
    path = directory / f"{source.cache_key}{extension}"
    write_file(path, content)
    return source.cache_key, str(path)
