"""Chula-RBC-12: 19,076 red cells from 623 blood smears, in 12 classes.

Layout: `Dataset/<n>.jpg` at 640 x 480, and `Label/<n>.txt` with a line `x y type` for each cell. An image is
the 64 x 64 box around each distinct point, except type 10 and the boxes that cross the edge. Smears group them.
GitHub does not promise stable bytes for its archives, so `chula_rbc.pins` has each file's size and SHA-256.
Taxonomy: model-labelled groups, with siblings in the order of the authors' type numbers.
Normal: `normal_cell` alone.
Problems: the stain varies from smear to smear. The elliptocytes' 32 smears were added later and have a
brighter background, which reveals that class.
"""

from collections.abc import Iterator, Mapping
from pathlib import Path

from PIL import Image

from gbd_bench.datasets.dataset import Dataset, ImageFile
from gbd_bench.datasets.manifest_builder import ImageEntry
from gbd_bench.io.remote.download import RemoteFile
from gbd_bench.io.remote.hosts import GitHub

_HOST = GitHub("Chula-PIC-Lab/Chula-RBC-12-Dataset", "fa130f48135d79bbd69f8e540b533511017d6896")
_PINS = [line.split() for line in Path(__file__).with_suffix(".pins").read_text().splitlines()]
_CLASS_NAMES = {
    "0": "normal_cell", "1": "macrocyte", "2": "microcyte", "3": "spherocyte", "4": "target_cell",
    "5": "stomatocyte", "6": "ovalocyte", "7": "teardrop", "8": "burr_cell", "9": "schistocyte",
    "11": "hypochromia", "12": "elliptocyte",
}  # fmt: skip
_CROP_PIXELS = 64


def _crop_cells(files: Mapping[str, Path], directory: Path) -> None:
    for name in _CLASS_NAMES.values():
        (directory / name).mkdir(parents=True)
    for name, file in files.items():
        smear = Path(name).stem
        if name.endswith(".jpg") and (points := files.get(f"Label/{smear}.txt")):
            with Image.open(file) as image:
                for x, y, code in {tuple(line.split()) for line in points.read_text().splitlines() if line.strip()}:
                    left, top = int(x) - _CROP_PIXELS // 2, int(y) - _CROP_PIXELS // 2
                    box = (left, top, left + _CROP_PIXELS, top + _CROP_PIXELS)
                    if code in _CLASS_NAMES and min(box) >= 0 and box[2] <= image.width and box[3] <= image.height:
                        # BMP, since a compressor's version would change the bytes, which key the cached views.
                        image.crop(box).save(directory / _CLASS_NAMES[code] / f"{smear}_{x}_{y}.bmp")


def _assign_keys(images: list[ImageFile], other_files: list[str]) -> Iterator[ImageEntry]:
    return (ImageEntry(image.stem, image.file, image.label, image.stem.partition("_")[0]) for image in images)


DATASET = Dataset(
    name="chula_rbc",
    title="Chula-RBC-12",
    subject="red blood cells",
    licence="MIT",
    citation="Naruenatthanaset, Chalidabhongse, Palasuwan, Anantrasirichai and Palasuwan (2020). "
    "Chula-RBC-12. arXiv:2012.01321",
    host=_HOST,
    pins=tuple(RemoteFile(name, size=int(size), checksums=(f"sha256:{digest}",)) for name, size, digest in _PINS),
    archive=_HOST.archive,
    size=180_000_000,  # Approximate. The pinned files are 68 MB of it, and the rest is unlabelled smears.
    cut=_crop_cells,
    layout=_assign_keys,
    taxonomy={
        "normal": {"normal_cell": 5368},
        "size_or_colour": {"macrocyte": 656, "microcyte": 394, "hypochromia": 944},
        "pallor_pattern": {"spherocyte": 2982, "target_cell": 2391, "stomatocyte": 1738},
        "elongated": {"ovalocyte": 1858, "teardrop": 279, "elliptocyte": 975},
        "irregular_outline": {"burr_cell": 690, "schistocyte": 801},
    },
    normal=("normal_cell",),
    split_options={"by_patient": True, "subsample": 0.06},
)
