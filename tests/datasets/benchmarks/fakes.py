"""Create fakes of the four datasets: their layouts and file names, with tiny images."""

import csv
import io
import struct
import zipfile
import zlib
from dataclasses import replace
from functools import cache
from importlib import import_module

from PIL import Image

from gbd_bench.datasets.registry import get_dataset
from tests.datasets.mirror import compute_md5

BENCHMARKS = ("gastrovision", "histoset", "mll23", "derm12345")


@cache
def make_image_bytes(image_format="PNG", seed=0):
    Image.new("RGB", (8, 8), (seed % 256, seed // 256 % 256, 128)).save(buffer := io.BytesIO(), image_format)
    return buffer.getvalue()


def make_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def parse_rows(table):
    return list(csv.DictReader(io.StringIO(table.decode("utf-8-sig"))))


def make_gastrovision(table):
    """Build the archive from the published `table`, which has the columns Filename and Class."""
    members = {f"Gastrovision/{row['Class']}/{row['Filename']}": make_image_bytes("JPEG") for row in parse_rows(table)}
    return {"Gastrovision.zip": make_zip(members)}


def make_histoset():
    members = {
        f"HistoSet-5x14/HistoSet-5x14/{name}/{('orig', 'aug')[n % 2]}_{n:04}.png": make_image_bytes(
            "PNG", 2000 * class_index + n
        )
        for class_index, (name, count) in enumerate(get_dataset("histoset").class_sizes.items())
        for n in range(count)
    }
    return {"HistoSet-5x14.zip": make_zip(members)}


def make_mll23():
    class_names = list(get_dataset("mll23").class_sizes)

    def make_archive(name, count):
        members = {
            f"{name}/{name}_{n + 1:04}.TIF": make_image_bytes("TIFF", n + 3 * class_names.index(name))
            for n in range(count)
        }
        return make_zip(members | {f"__MACOSX/._{name}": b"junk", f"{name}/.DS_Store": b"junk"})

    return {f"{name}.zip": make_archive(name, count) for name, count in get_dataset("mll23").class_sizes.items()}


def make_derm12345(table):
    """Build the files from the published `table`. Only the test zip has a top-level directory, to cover both forms."""
    parts = {"train_part_1": {}, "train_part_2": {}, "test": {}}
    for row in parse_rows(table):
        part = "test" if row["split"] == "test" else f"train_part_{1 + (row['label'] > 'jb')}"
        prefix = "derm12345_test/" if part == "test" else ""
        parts[part][f"{prefix}{row['label']}/{row['image_id']}.jpg"] = make_image_bytes("JPEG")
    files = {f"derm12345_{part}.zip": make_zip(members) for part, members in parts.items()}
    header, *lines = table.splitlines(keepends=True)
    for subset in ("train", "test"):
        subset_lines = [line for line in lines if f",{subset},".encode() in line]
        files[f"derm12345_metadata_{subset}.csv"] = b"".join([header, *subset_lines])
    return files


def make_rar(members):
    """Write uncompressed `members` in the RAR 4 format, for which there is no free encoder."""

    def make_block(block_type, flags, fields):
        body = struct.pack("<BHH", block_type, flags, 7 + len(fields)) + fields
        return struct.pack("<H", zlib.crc32(body) & 0xFFFF) + body

    parts = [b"Rar!\x1a\x07\x00", make_block(0x73, 0, bytes(6))]
    for name, content in members.items():
        size, crc = len(content), zlib.crc32(content)
        fields = struct.pack("<IIBIIBBHI", size, size, 3, crc, 0x50210000, 20, 0x30, len(name), 0o100644)
        parts += [make_block(0x74, 0x8000, fields + name.encode()), content]
    return b"".join([*parts, make_block(0x7B, 0, b"")])


def patch_dataset(name, patch=setattr, **changes):
    patch(import_module(f"gbd_bench.datasets.benchmarks.{name}"), "DATASET", replace(get_dataset(name), **changes))


def shrink_dataset(name, patch=setattr, count=3):
    """Make the dataset `name` expect only `count` images per class."""
    taxonomy = {parent: dict.fromkeys(siblings, count) for parent, siblings in get_dataset(name).taxonomy.items()}
    patch_dataset(name, patch, taxonomy=taxonomy)


def pin_files(name, files, patch=setattr):
    """Replace the checksums of the dataset `name` with those of `files`."""
    pins = [
        replace(pin, size=pin.size and len(files[pin.name]), checksums=(f"md5:{compute_md5(files[pin.name])}",))
        if pin.checksums
        else pin
        for pin in get_dataset(name).pins
    ]
    patch_dataset(name, patch, pins=tuple(pins))


def write_file_tree(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory
