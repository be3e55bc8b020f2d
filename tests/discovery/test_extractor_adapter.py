import io
import json
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from gbd_bench.core.errors import GbdError
from gbd_bench.discovery import extractor_adapter
from gbd_bench.discovery.assign import assign
from gbd_bench.discovery.collection import read_collection
from gbd_bench.discovery.discover import discover
from gbd_bench.discovery.extractor_adapter import ExtractorAdapter
from gbd_bench.discovery.review.thumbnails import ThumbnailCache, load_thumbnails
from gbd_bench.discovery.run import DiscoveryRun
from gbd_bench.features.cache.directory import clear_caches
from gbd_bench.features.extractor import ExtractionConfig, FeatureExtractor
from gbd_bench.images import metadata
from gbd_bench.images.reader import ImageSource
from gbd_bench.models.loading.loader import load_backbone
from gbd_bench.models.runtime.device import choose_hardware
from gbd_bench.models.runtime.truncation import TRUNCATION_CONFIGS, TruncationConfig, digest_blocks
from tests.discovery.helpers import get_cohort_by_path, get_paths_by_cohort


@pytest.fixture
def truncation(tiny_backbone, monkeypatch):
    """Register a truncation for the tiny backbone, as DINOv2 has."""
    config = TruncationConfig(digest_blocks(load_backbone(str(tiny_backbone))), 2, 168)
    monkeypatch.setitem(TRUNCATION_CONFIGS, "tiny", config)


@pytest.fixture
def read_counts(monkeypatch):
    """Count the files that are decoded for their metadata, and those that are decoded again."""
    counts, decode_image, read_source = Counter(), metadata.decode_image, ImageSource.read
    monkeypatch.setattr(metadata, "decode_image", lambda *args: counts.update(["checked"]) or decode_image(*args))
    monkeypatch.setattr(ImageSource, "read", lambda *args: counts.update(["reread"]) or read_source(*args))
    return counts


@pytest.mark.parametrize("method", ["scout", "kmeans"])
def test_a_discovery_run_decodes_each_file_once_and_a_repeat_decodes_none(
    run_discovery, truncation, read_counts, method
):
    run_directory = run_discovery(method=method).report.parent
    assert read_counts == {"checked": 60}
    run_discovery(method=method)
    assert read_counts == {"checked": 60}
    assert DiscoveryRun(run_directory).load_model()[0].extraction.block_count == 2
    assert json.loads((run_directory / "model.json").read_text())["extraction"]["blocks"] == 2


def test_features_and_thumbnails_are_identical_from_the_check_and_from_a_later_decode(tiny_backbone, tmp_path):
    coarse_image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), dtype=np.uint8))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    coarse_image.resize((2403, 1801)).save(tmp_path / "rotated.jpg", exif=exif)
    coarse_image.resize((500, 90)).save(tmp_path / "strip.png")
    Image.fromarray(np.arange(6000, dtype=np.uint16).reshape(60, 100)).save(tmp_path / "16_bit.png")
    (tmp_path / "truncated.jpg").write_bytes((tmp_path / "rotated.jpg").read_bytes()[:20_000])
    config = ExtractionConfig(image_size=168, block_count=2, precision="int8")
    extractor = FeatureExtractor(load_backbone(str(tiny_backbone)), choose_hardware("cpu"), config)

    adapter = ExtractorAdapter(extractor, ThumbnailCache(384))
    collection = read_collection(tmp_path, read_metadata=adapter.check_images)
    reader = collection.create_reader()
    features, thumbnails = adapter.extract_features(reader), load_thumbnails(reader, 384)
    assert list(collection.skipped) == ["truncated.jpg"]
    images = collection.images.assign(thumbnail_size=[Image.open(io.BytesIO(data)).size for data in thumbnails])
    assert images.set_index("path")[["width", "height", "thumbnail_size"]].T.to_dict("list") == {
        "rotated.jpg": [1801, 2403, (226, 301)],
        "strip.png": [500, 90, (384, 69)],
        "16_bit.png": [100, 60, (100, 60)],
    }
    clear_caches()
    assert torch.equal(ExtractorAdapter(extractor).extract_features(reader), features)
    assert load_thumbnails(reader, 384) == thumbnails


@pytest.mark.parametrize(
    "options", [{}, {"precision": "fp32"}, {"method": "kmeans"}, {"method": "gcd", "epochs": 1, "views": 2}]
)
def test_a_lesion_at_the_edge_of_a_wide_frame_is_detected(tiny_backbone, truncation, tmp_path, options):
    rng = np.random.default_rng(0)
    directory = tmp_path / "frames"
    directory.mkdir()
    for index in range(24):
        frame = rng.normal((200, 130, 120), 4, (90, 160, 3))
        if index % 2:
            frame[10:80, 135:] = (20, 40, 160)
        Image.fromarray(frame.astype(np.uint8)).save(directory / f"{index}.png")
    (tmp_path / "labels.csv").write_text("path,label\n" + "".join(f"{n}.png,healthy\n" for n in (0, 2, 4, 6)))
    options = {"clusters": 2, "validate": False, "backbone": tiny_backbone} | options
    if "epochs" in options:
        options["settings"] = {"batch_size": 8}
    discovery = discover(directory, tmp_path / "labels.csv", out=tmp_path / "out", **options)
    assert get_paths_by_cohort(discovery)["healthy"] == {f"{index}.png" for index in range(0, 24, 2)}
    clear_caches()
    assert dict(assign(tmp_path / "out", directory)[["path", "cohort"]].to_numpy()) == get_cohort_by_path(discovery)


def test_a_model_keeps_its_features_when_the_default_changes(run_discovery, image_directory, truncation, monkeypatch):
    run_directory = run_discovery().report.parent
    expected = assign(run_directory, image_directory)
    monkeypatch.delitem(TRUNCATION_CONFIGS, "tiny")
    clear_caches()
    assert assign(run_directory, image_directory).equals(expected)


def test_a_model_of_the_first_release_still_uses_the_centre_crop(
    run_discovery, image_directory, tiny_backbone, truncation
):
    run_directory = run_discovery().report.parent
    card = json.loads((run_directory / "model.json").read_text())
    released_keys = ("format", "cohorts", "known", "method", "backbone", "weights", "precision")
    (run_directory / "model.json").write_text(json.dumps({key: card[key] for key in released_keys}))
    collection = read_collection(image_directory)
    rows = collection.images["path"].argsort().to_numpy()
    task = collection.build_task(rows)
    features = FeatureExtractor.from_backbone_name(tiny_backbone).extract_features(task.read_image, task.content_hashes)
    expected = DiscoveryRun(run_directory).load_model()[1].assign(features)
    assert (
        assign(run_directory, image_directory)["novelty"].tolist()
        == expected.novelty.double().numpy().round(4).tolist()
    )


def test_an_impossible_cluster_count_is_rejected_before_an_image_is_read(run_discovery, read_counts):
    with pytest.raises(GbdError, match="from 2 to 60"):
        run_discovery(clusters=61)
    assert not read_counts


def test_the_remaining_time_is_estimated_early(run_discovery, monkeypatch, caplog):
    clock = [0.0]
    encode_images = FeatureExtractor._encode_images

    def encode_slowly(self, images, network):
        clock[0] += 10 * len(images)
        return encode_images(self, images, network)

    monkeypatch.setattr(FeatureExtractor, "_encode_images", encode_slowly)
    monkeypatch.setattr(extractor_adapter, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    run_discovery(device="cpu")
    assert "read the images: about 0:07:20" in caplog.text  # 44 of 60 images remain.
