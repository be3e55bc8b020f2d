"""Time each command through the CLI and through Python, on a typical image count and on ten times as many.

    python -m benchmarks.commands [--images 2000 20000] [--through cli python]

The images and the backbone are tiny, so that the times show the program's overhead. `frozen_pass` times the backbone,
and `slide` times `tile`. A command's time includes Python's start-up; a call's does not.
"""

import argparse
import contextlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil
import torch
from PIL import Image
from safetensors.torch import save_file
from timm.models.vision_transformer import VisionTransformer

import gbd_bench as gbd
from benchmarks.processes import time_process

CLASS_COUNT = 8
KNOWN_CLASS_COUNT = 4
IMAGE_SIZE_PIXELS = 32
SPLIT = "timing/longtail"


def write_inputs(directory: Path, image_count: int) -> None:
    """Write two long-tailed image directories, labels for a tenth of the known classes' images, and a backbone."""
    rng = np.random.default_rng(0)
    weights = 1 / np.arange(1, CLASS_COUNT + 1)
    class_patterns = rng.integers(40, 215, (CLASS_COUNT, 4, 4, 3))
    labels = rng.choice(CLASS_COUNT, image_count, p=weights / weights.sum())
    for name in ("images", "new"):
        for index, label in enumerate(labels):
            path = directory / name / f"class{label}" / f"{index}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            coarse = (class_patterns[label] + rng.integers(-40, 40, (4, 4, 3))).astype(np.uint8)
            Image.fromarray(coarse).resize((IMAGE_SIZE_PIXELS, IMAGE_SIZE_PIXELS), Image.Resampling.BICUBIC).save(path)
    candidates = enumerate(labels[: image_count // 10])
    rows = [f"class{label}/{index}.jpg,class{label}" for index, label in candidates if label < KNOWN_CLASS_COUNT]
    (directory / "labels.csv").write_text("\n".join(["path,label", *rows]))
    torch.manual_seed(0)
    vit = VisionTransformer(patch_size=56, embed_dim=32, depth=3, num_heads=2, num_classes=0, init_values=0.5)
    save_file(vit.state_dict(), directory / "tiny.safetensors", {"num_heads": "2"})


def list_commands(input_directory: Path) -> list[tuple[str, Callable[[], object]]]:
    """Return each command line with its equivalent call. They must run in order: each may read previous outputs."""
    names = ("images", "new", "labels.csv", "tiny.safetensors")
    images, new_images, labels, backbone = (input_directory / name for name in names)
    query_image = str(min(images.glob("class7/*")))
    return [
        (f"prepare timing --from {images}", lambda: gbd.prepare("timing", images)),
        ("split timing --setting longtail", lambda: gbd.write_split(gbd.make_split("timing", "longtail"))),
        (f"audit {SPLIT} --report audit.html", lambda: gbd.audit(SPLIT, "audit.html")),
        (f"export {SPLIT} --out export", lambda: gbd.export(SPLIT, "export")),
        (f"run {SPLIT} --backbone {backbone} --out run", lambda: gbd.run(SPLIT, backbone=backbone, out="run")),
        (
            f"sweep {SPLIT} --method simgcd --epochs 1 --seed 0 --backbone {backbone} --out sweep",
            lambda: gbd.sweep(SPLIT, method="simgcd", epochs=1, seed=0, backbone=backbone, out="sweep"),
        ),
        ("evaluate run/predictions.csv", lambda: gbd.evaluate("run/predictions.csv").headline),
        ("report run", lambda: gbd.report("run")),
        ("compare run sweep", lambda: gbd.compare("run", "sweep")),
        ("submit run --name mine --dir board", lambda: gbd.submit("run", "mine", "board")),
        ("leaderboard build --dir board --out site", lambda: gbd.build_site("site", "board")),
        (
            f"discover {images} --labels {labels} --backbone {backbone} --out cohorts",
            lambda: gbd.discover(images, labels, backbone=backbone, out="cohorts"),
        ),
        (f"search cohorts --like {query_image}", lambda: gbd.search("cohorts", like=query_image)),
        (f"assign cohorts {new_images} --out new.csv", lambda: gbd.assign("cohorts", new_images, "new.csv")),
        (
            f"embed {new_images} --backbone {backbone} --out new.parquet",
            lambda: gbd.embed(new_images, "new.parquet", backbone=backbone),
        ),
    ]


def get_cpu_seconds() -> float:
    """Return the CPU time of this process and its running and exited children. Other load does not inflate it."""
    root = psutil.Process()
    return sum(sum(process.cpu_times()[:4]) for process in [root, *root.children(recursive=True)])


def time_commands(input_directory: Path, interface: str, image_count: int) -> None:
    working_directory = input_directory / interface
    working_directory.mkdir()
    os.environ["GBD_HOME"] = str(working_directory / "home")
    with contextlib.chdir(working_directory):
        for command_line, call in list_commands(input_directory):
            command, *arguments = command_line.split()
            start_seconds = get_cpu_seconds()
            if interface == "cli":
                time_process("-m", "gbd_bench", command, *arguments)
            else:
                call()
            seconds = get_cpu_seconds() - start_seconds
            print(f"{image_count:>7,} images  {interface:<6} {command:<12} {seconds:6.1f} CPU s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[2_000, 20_000])
    parser.add_argument("--through", nargs="+", choices=["cli", "python"], default=["cli", "python"])
    arguments = parser.parse_args()
    for name in gbd.__all__:  # Resolve the lazy imports, so that no call is timed with them.
        getattr(gbd, name)
    for image_count in arguments.images:
        with tempfile.TemporaryDirectory() as directory:
            write_inputs(Path(directory), image_count)
            for interface in arguments.through:
                time_commands(Path(directory), interface, image_count)


if __name__ == "__main__":
    main()
