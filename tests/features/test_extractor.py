import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from gbd_bench.features import extractor as extractor_module
from gbd_bench.features.cache.directory import clear_caches, list_caches
from gbd_bench.features.extractor import ExtractionConfig, FeatureExtractor, select_extraction_config
from gbd_bench.features.probes import PROBE, PooledProbe, pool_tokens
from gbd_bench.features.rotations import RotatedProbe
from gbd_bench.features.transforms import repeat_centre_view, stream_pixels
from gbd_bench.features.trunk import Trunk
from gbd_bench.features.views import ViewBank
from gbd_bench.features.whole_image import convert_to_image, fit_images_to_crop
from gbd_bench.models.loading.loader import load_backbone
from gbd_bench.models.runtime.device import choose_hardware
from gbd_bench.models.runtime.int8 import has_int8
from gbd_bench.models.runtime.truncation import TRUNCATION_CONFIGS, TruncationConfig, digest_blocks
from tests.toy import make_toy_task

CPU = choose_hardware("cpu")
COARSE_PIXELS = np.random.default_rng(0).integers(0, 256, (21, 4, 6, 3), dtype=np.uint8)
IMAGES = [Image.fromarray(pixels).resize((320, 180)) for pixels in COARSE_PIXELS]
TRUNCATED = {"image_size": 168, "block_count": 2}


@pytest.fixture
def backbone(tiny_backbone):
    return load_backbone(str(tiny_backbone))


def extract_features(backbone, rows=range(21), probe=PROBE, hardware=CPU, **config):
    extractor = FeatureExtractor(backbone, hardware, ExtractionConfig(**config))
    return extractor.extract_features(lambda index: IMAGES[rows[index]], list(map(str, rows)), probe)


def compute_max_relative_error(actual, expected):
    return ((actual - expected).norm(dim=1) / expected.norm(dim=1)).max()


def resize_and_normalise(backbone, image_size):
    pixels = np.stack([image.resize((image_size, image_size), Image.Resampling.BICUBIC) for image in IMAGES])
    return backbone.normalise_pixels(torch.tensor(pixels).permute(0, 3, 1, 2) / 255)


def test_the_whole_network_encodes_the_whole_image(tiny_backbone, backbone, device):
    hardware = choose_hardware(device, "fp32")
    options = {"hardware": hardware, "image_size": 224, "precision": "fp32"}
    device_backbone = load_backbone(str(tiny_backbone), hardware.device)
    pixels = resize_and_normalise(backbone, 224)
    for probe, expected in [(PooledProbe(), backbone.model(pixels)), (PROBE, PROBE(backbone, pixels))]:
        # Pillow and torch round differently when they resample.
        assert compute_max_relative_error(extract_features(device_backbone, probe=probe, **options), expected) < 0.015


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_truncated_backbone_runs_the_first_blocks_at_the_configured_size(tiny_backbone, backbone, precision):
    small_backbone = load_backbone(str(tiny_backbone), image_size=168)
    tokens = small_backbone.blocks[0](small_backbone.forward_stem(resize_and_normalise(small_backbone, 168)))
    first = pool_tokens(tokens, small_backbone.prefix_token_count)
    second = pool_tokens(small_backbone.blocks[1](tokens), small_backbone.prefix_token_count)
    cases = [(PROBE, torch.cat([first, second, second], 1)), (PooledProbe(), second.unflatten(1, (4, -1)).mean(1))]
    for probe, expected in cases:
        actual = extract_features(backbone, probe=probe, precision=precision, **TRUNCATED)
        assert compute_max_relative_error(actual, expected) < 0.04
    assert (len(backbone.blocks), backbone.model.patch_embed.img_size) == (3, (224, 224))


@pytest.mark.parametrize("precision", ["fp32", "bf16", "int8"])
def test_features_depend_neither_on_the_batch_nor_on_the_thread_count(backbone, precision):
    thread_count = torch.get_num_threads()
    expected = extract_features(backbone, precision=precision, **TRUNCATED)[[20, 3]]
    clear_caches()
    try:
        torch.set_num_threads(3)
        assert torch.equal(extract_features(backbone, [20, 3], precision=precision, **TRUNCATED), expected)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(thread_count)


def test_int8_falls_back_to_fp32_without_int8_kernels(backbone, monkeypatch):
    fp32_features = extract_features(backbone, precision="fp32", **TRUNCATED)
    assert torch.equal(extract_features(backbone, precision="int8", **TRUNCATED), fp32_features) != has_int8()
    monkeypatch.setattr(extractor_module, "has_int8", lambda: False)
    assert torch.equal(extract_features(backbone, precision="int8", **TRUNCATED), fp32_features)


def test_only_registered_weights_are_truncated_and_only_by_default(tiny_backbone, backbone, monkeypatch):
    def describe_config(precision=None, image_size=None):
        hardware = choose_hardware("cpu", precision)
        return str(select_extraction_config(str(tiny_backbone), backbone, hardware, precision, image_size))

    assert describe_config() == "the whole network at 224 px in fp32"
    monkeypatch.setitem(TRUNCATION_CONFIGS, "tiny", TruncationConfig(digest_blocks(backbone), 2, 168))
    monkeypatch.setattr(extractor_module, "has_int8", lambda: True)
    assert describe_config() == "the first 2 blocks at 168 px in int8"
    assert describe_config(image_size=224) == "the first 2 blocks at 224 px in int8"
    assert describe_config("fp32") == "the whole network at 224 px in fp32"
    assert describe_config("bf16") == "the whole network at 224 px in bf16"
    monkeypatch.setattr(extractor_module, "has_int8", lambda: False)
    assert describe_config() == "the first 2 blocks at 168 px in fp32"


def test_a_config_is_serialised_under_its_stored_keys():
    config = ExtractionConfig(precision="int8", rotation_count=4, **TRUNCATED)
    stored = {"side": 168, "blocks": 2, "precision": "int8", "turns": 4}
    assert json.loads(config.model_dump_json()) == stored
    assert ExtractionConfig.model_validate(stored) == config


def test_the_transform_and_every_config_field_change_the_cache_key(backbone):
    base = ExtractionConfig(image_size=224, precision="fp32")
    changes = [{}, {"block_count": 2}, TRUNCATED, {"precision": "bf16"}, {"rotation_count": 2}]
    for config in [None, *(base.model_copy(update=change) for change in changes)]:
        FeatureExtractor(backbone, CPU, config).extract_features(IMAGES.__getitem__, ["0"])
    assert len(list_caches()) == 6


def test_cache_features_yields_the_results_in_order_and_fills_the_cache(backbone):
    extractor = FeatureExtractor(backbone, CPU, ExtractionConfig(precision="fp32", **TRUNCATED))
    keys, decoded_keys = list(map(str, range(21))), []

    def load_file(name):
        return name, None if name == "corrupt" else (name, IMAGES[int(name)])

    batches = extractor.cache_features(load_file, ["corrupt", *keys], lambda key, _: decoded_keys.append(key))
    assert [result for batch in batches for result in batch] == ["corrupt", *keys]
    assert sorted(decoded_keys) == sorted(keys)
    cached_features = extractor.extract_features(lambda _: pytest.fail("An image was decoded again."), keys)
    clear_caches()
    assert torch.equal(extractor.extract_features(IMAGES.__getitem__, keys), cached_features)


def test_a_custom_probe_requires_the_centre_crop(backbone):
    with pytest.raises(ValueError, match="centre crop"):
        extract_features(backbone, probe=RotatedProbe(1), image_size=224, precision="fp32")


@pytest.mark.parametrize("image_size", [224, 168, 98])
def test_the_centre_crop_of_a_fitted_image_is_the_whole_image(image_size):
    task = replace(make_toy_task(1), read_image=lambda _: IMAGES[0])
    fitted_task = fit_images_to_crop(task, image_size)
    crop = next(stream_pixels(fitted_task.read_image, [0], repeat_centre_view(1), CPU, image_size))[0]
    expected = IMAGES[0].resize((image_size, image_size), Image.Resampling.BICUBIC)
    assert np.abs(np.array(convert_to_image((255 * crop).round().byte()), int) - np.array(expected)).max() <= 2
    assert fitted_task.content_hashes[0] != task.content_hashes[0]


@pytest.mark.parametrize("first_user", ["scout", "kmeans", "bank"])
def test_one_pass_over_the_centre_crops_serves_scout_and_kmeans(backbone, first_user):
    task, probes = make_toy_task(11), {"scout": PROBE, "kmeans": PooledProbe()}

    def extract_centre_features(probe, source=None):
        return FeatureExtractor(backbone, CPU).extract_features(task.read_image, task.content_hashes, probe, source)

    expected = {name: extract_centre_features(probe, "a plug-in's separate cache") for name, probe in probes.items()}
    if first_user == "bank":
        ViewBank(task, Trunk(backbone, CPU), 2, 2)
    else:
        extract_centre_features(probes[first_user])
    with backbone.blocks[0].register_forward_hook(lambda *_: pytest.fail("The backbone ran again.")):
        for name, probe in probes.items():
            assert torch.equal(extract_centre_features(probe), expected[name])
