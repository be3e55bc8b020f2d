"""Time `gbd-bench prepare` against one process that hashes and decodes each image.

    python -m benchmarks.prepare [--images 42000] [--kind endoscopy|cells] [--temp-dir DIR] [--against DIR]

Both run as whole processes on files that are in the page cache. Peak memory is the sum over `prepare` and its workers,
so shared libraries count more than once. With `--against`, it instead compares the CPU time of `prepare` in this
checkout and in another, as the minimum of five interleaved runs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks.processes import profile_process
from benchmarks.synthetic_images import encode_noisy_images

# The most common size in GastroVision, and the size and format of MLL23.
IMAGE_KINDS = {"endoscopy": ((768, 576), "JPEG", "jpg"), "cells": ((288, 288), "TIFF", "TIF")}
PREPARE_COMMAND = ("-m", "gbd_bench", "prepare", "timed")

BASELINE_SCRIPT = """
import hashlib, io, pathlib, sys
from PIL import Image
for path in pathlib.Path(sys.argv[1]).glob("*/*"):
    data = path.read_bytes()
    hashlib.sha256(data).hexdigest()
    Image.open(io.BytesIO(data)).convert("RGB")
"""


def write_images(directory: Path, image_count: int, kind: str) -> int:
    """Fill 18 class directories and return the byte count. The files repeat 50 images, with unique trailing bytes."""
    size, image_format, extension = IMAGE_KINDS[kind]
    images = encode_noisy_images(50, size, image_format)
    byte_count = 0
    for index in range(image_count):
        path = directory / f"class_{index % 18}" / f"{index}.{extension}"
        path.parent.mkdir(parents=True, exist_ok=True)
        byte_count += path.write_bytes(images[index % len(images)] + index.to_bytes(4))
    return byte_count


def measure_cpu_seconds(checkout: Path, image_directory: Path) -> float:
    """Return the CPU time of `prepare` in `checkout`, with an empty data directory."""
    with tempfile.TemporaryDirectory() as data_directory:
        command = [sys.executable, *PREPARE_COMMAND, "--from", str(image_directory), "--home", data_directory]
        start = os.times()
        subprocess.run(command, cwd=checkout, check=True, capture_output=True)
        end = os.times()
    return end.children_user + end.children_system - start.children_user - start.children_system


def compare_checkouts(image_directory: Path, baseline_checkout: Path) -> None:
    checkouts = (baseline_checkout, Path(__file__).parents[1])
    repeats = [[measure_cpu_seconds(checkout, image_directory) for checkout in checkouts] for _ in range(5)]
    baseline, current = map(min, zip(*repeats, strict=True))
    print(f"CPU time: {current:.2f} s here, {baseline:.2f} s in {baseline_checkout}, ratio {current / baseline:.2f}")


def compare_with_loop(image_directory: Path, data_directory: Path) -> None:
    loop_seconds, _ = profile_process("-c", BASELINE_SCRIPT, image_directory)
    print(f"plain loop   {loop_seconds:7.2f} s")
    command = (*PREPARE_COMMAND, "--from", image_directory, "--home", data_directory)
    seconds, peak_bytes = profile_process(*command)
    speedup = loop_seconds / seconds
    print(f"prepare      {seconds:7.2f} s   {speedup:.2f}x the plain loop, peak {peak_bytes / 1e6:,.0f} MB")
    cached_seconds, _ = profile_process(*command)
    print(f"repeat call  {cached_seconds:7.2f} s   {seconds / cached_seconds:.1f}x the first call")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=42_000)
    parser.add_argument("--kind", choices=IMAGE_KINDS, default="endoscopy")
    parser.add_argument("--temp-dir", type=Path, help="The parent directory of the images: 4 to 11 GB by default")
    parser.add_argument("--against", type=Path, help="Another checkout of gbd-bench")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.temp_dir) as directory:
        image_directory = Path(directory, "images")
        byte_count = write_images(image_directory, arguments.images, arguments.kind)
        print(f"{arguments.images:,} {arguments.kind} images, {byte_count / 1e9:.1f} GB, {psutil.cpu_count()} cores")
        if arguments.against:
            compare_checkouts(image_directory, arguments.against)
        else:
            compare_with_loop(image_directory, Path(directory, "home"))


if __name__ == "__main__":
    main()
