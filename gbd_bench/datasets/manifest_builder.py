"""Build and save a manifest from labelled image files, for benchmark and custom datasets alike."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import pandas as pd

from gbd_bench.core.errors import GbdError, format_items
from gbd_bench.core.logging import logger
from gbd_bench.datasets.manifest import Manifest, compute_image_id, load_manifest, lock_dataset
from gbd_bench.images.image_set import ImageSet
from gbd_bench.images.metadata import read_metadata_in_parallel
from gbd_bench.images.rendering import Channels, RenderingConfig, parse_channels
from gbd_bench.images.skipped import SKIPPED_FILE, write_skipped_table
from gbd_bench.labels.taxonomy import ClassInfo

_MAX_LISTED_FILES = 50


class ImageEntry(NamedTuple):
    """An image to prepare. Its id is derived from `key`, and `file` is its absolute path."""

    key: str
    file: str
    label: str = ""
    patient: str = ""


def build_manifest(
    dataset: str,
    entries: Sequence[ImageEntry],
    classes: Iterable[ClassInfo],
    departures: Callable[[list[ImageEntry], pd.DataFrame, dict[str, str]], list[str]] | None = None,
    skip_unreadable: bool = False,
    channels: Channels | None = None,
    rescale: bool = False,
    unsupported: dict[str, str] | None = None,
) -> Manifest:
    """Inspect every image and save the manifest. Classes without images are dropped.

    `departures` receives the readable entries, their rows and `ImageSet.unreadable`, and lists how a benchmark dataset
    differs from its pins. The previous channels and intensity scales persist unless `channels` or `rescale` replaces
    them, so that adding images changes no rendering. `unsupported` has additional rows for `skipped.csv`.
    """
    entries_by_id = {compute_image_id(dataset, normalize("NFC", entry.key)): entry for entry in entries}
    if len(entries_by_id) < len(entries):
        key_counts = Counter(normalize("NFC", entry.key) for entry in entries)
        files = [entry.file for entry in entries if key_counts[normalize("NFC", entry.key)] > 1]
        raise GbdError(f"Some images have the same key, and so the same id: {format_items(files, 6)}. Rename them.")

    with lock_dataset(dataset) as directory:
        for temporary_path in directory.glob(".*.part"):  # Left by a process that was killed while writing.
            temporary_path.unlink()
        previous = None
        with suppress(GbdError):
            previous = load_manifest(dataset)
        config = _get_initial_config(previous, channels, rescale)
        image_set = ImageSet({entry.key: entry.file for entry in entries}, unsupported or {})
        image_set = image_set.inspect(directory / "checked.parquet", config, read_metadata_in_parallel)
        _report_skipped(image_set, directory / SKIPPED_FILE, skip_unreadable)
        if previous and config.scales:
            image_set = image_set.drop_unused_scales(set(previous.images["sha256"].tolist()))
        image_set = image_set.fit_scales("--rescale fits a new scale, which changes every image.")

        ids = sorted(id_ for id_, entry in entries_by_id.items() if entry.key not in image_set.unreadable)
        if not ids:
            raise GbdError(f"No images are left for {dataset}. Check the directory and its labels.")
        readable_entries = [entries_by_id[id_] for id_ in ids]
        labels = {entry.label for entry in readable_entries}
        used_classes = sorted((info for info in classes if info.name in labels), key=lambda info: info.name)
        root, images = _build_table(ids, readable_entries, used_classes, image_set)
        differences = departures(readable_entries, images, image_set.unreadable) if departures else []
        manifest = Manifest(dataset, root, used_classes, images, differences, image_set.rendering_config)
        if previous:
            _report_changed_renderings(previous, manifest)
        manifest.save()
    return manifest


def _get_initial_config(previous: Manifest | None, channels: Channels | None, rescale: bool) -> RenderingConfig:
    saved = (previous and previous.display) or RenderingConfig()
    selected = saved.channels if channels is None else parse_channels(channels)
    if channels is None and selected:
        logger.info(f"Kept --channels {','.join(selected)} from before. `--channels all` shows every channel.")
    return saved if selected == saved.channels and not rescale else RenderingConfig(channels=selected)


def _report_skipped(image_set: ImageSet, table_path: Path, skip_unreadable: bool) -> None:
    """Write the table of skipped files. Unreadable ones are an error, unless `skip_unreadable` leaves some images."""
    write_skipped_table(table_path, image_set.skipped)
    errors = sorted((image_set.files[key], reason) for key, reason in image_set.unreadable.items())
    if not errors:
        return
    listing = "".join(f"\n  {file}: {reason}" for file, reason in errors[:_MAX_LISTED_FILES])
    listing += f"\n{table_path} lists them all."
    if not (skip_unreadable and image_set.metadata):
        raise GbdError(
            f"{len(errors):,} images cannot be read:{listing}\nReplace or remove them and run the command again, which "
            "checks only what changed. For your own data, --skip-unreadable leaves them out."
        )
    logger.warning(f"Left out {len(errors):,} images that cannot be read:{listing}")


def _report_changed_renderings(previous: Manifest, current: Manifest) -> None:
    previous_keys, current_keys = (
        {
            source.sha256: source.cache_key
            for source in manifest.create_reader(manifest.images["id"].tolist()).get_sources()
        }
        for manifest in (previous, current)
    )
    if changed_count := sum(previous_keys.get(sha256, key) != key for sha256, key in current_keys.items()):
        logger.warning(
            f"{changed_count:,} images of {current.dataset} are now rendered differently. Its splits remain valid, but "
            "previous results are not comparable with new ones: run those again."
        )


def _build_table(
    ids: list[str], entries: list[ImageEntry], classes: list[ClassInfo], image_set: ImageSet
) -> tuple[Path, pd.DataFrame]:
    """Return `Manifest.root` and `Manifest.images`."""
    keys, files, labels, patients = map(list, zip(*entries, strict=True))
    prefix = os.path.commonprefix(files)  # noqa: RUF071 (truncated to a directory below; far faster than commonpath)
    root_length = max(prefix.rfind("/"), prefix.rfind(os.sep)) + 1
    paths = [file[root_length:].replace(os.sep, "/") for file in files]
    images = pd.DataFrame({"id": ids, "key": keys, "path": paths, "class": labels})
    images["taxonomy"] = images["class"].map({"": ""} | {info.name: info.taxonomy for info in classes})
    images["normal"] = images["class"].map({info.name: info.normal for info in classes}).astype("boolean")
    images["patient"] = patients
    return Path(prefix[:root_length]), images.join(image_set.to_frame(keys).drop(columns=["path", "file"]))
