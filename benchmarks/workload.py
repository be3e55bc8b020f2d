"""Generate a dataset and a backbone for timing: random JPEG files of the size of blood-cell photographs."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import timm
from PIL import Image
from safetensors.torch import save_file

from gbd_bench import Split, make_split, prepare
from gbd_bench.splits.split import SETTINGS


def _write_image(path: Path, seed: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    coarse = np.random.default_rng(seed).integers(0, 256, (24, 24, 3), np.uint8)
    Image.fromarray(coarse).resize((360, 363), Image.Resampling.BICUBIC).save(path)


def make_splits(directory: Path, image_count: int, class_count: int) -> list[Split]:
    """Prepare a long-tailed dataset in the current data directory, and return its three splits, `longtail` first."""
    weights = 1 / np.arange(1, class_count + 1)
    labels = np.searchsorted(np.cumsum(weights) / np.sum(weights), (np.arange(image_count) + 0.5) / image_count)
    paths = [directory / f"images/class{label:02}/{index}.jpg" for index, label in enumerate(labels)]
    with ThreadPoolExecutor() as pool:
        list(pool.map(_write_image, paths, range(image_count)))
    rows = [f"class{label:02},group{label % 3},{label % 2}" for label in range(class_count)]
    (directory / "classes.csv").write_text("\n".join(["class,parent,normal", *rows]))
    prepare("timing", directory / "images", classes=directory / "classes.csv")
    return [make_split("timing", setting) for setting in SETTINGS]


def write_random_backbone(directory: Path, architecture: str) -> Path:
    """Write random weights for a timm `architecture`, and return their path. They run as fast as trained ones."""
    path = directory / "random.safetensors"
    vit = timm.create_model(architecture, img_size=224, num_classes=0, init_values=0.1)
    save_file(vit.state_dict(), path, {"num_heads": str(vit.blocks[0].attn.num_heads)})
    return path
