"""Time the default feature extraction against other runtimes: `python -m benchmarks.frozen_pass`.

gbd-bench is timed from files to validated images, cached features and thumbnails, with empty caches. Each peer runs
only the forward pass, on a prepared 224 px tensor, at its best batch size. Loading, conversion and warm-up are never
timed. The measurements are interleaved, and the minimum of each is reported.

OpenVINO is not a dependency. `pip install --no-deps openvino` installs it without its telemetry package.
"""

import argparse
import copy
import os
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from importlib import import_module
from pathlib import Path

import timm
import torch

from benchmarks.markdown import print_header, print_row
from benchmarks.synthetic_images import encode_noisy_images
from gbd_bench.discovery.collection import read_collection
from gbd_bench.discovery.extractor_adapter import ExtractorAdapter
from gbd_bench.discovery.review.thumbnails import THUMBNAIL_SIZES, ThumbnailCache
from gbd_bench.features.extractor import FeatureExtractor, select_extraction_config
from gbd_bench.models.loading.loader import load_backbone
from gbd_bench.models.runtime.device import choose_hardware
from gbd_bench.runs.spec import BENCHMARK_BACKBONE, SMALL_BACKBONE

MODELS = {"small": SMALL_BACKBONE, "base": BENCHMARK_BACKBONE}
IMAGE_SIZES = {"crops": (64, 64), "photos": (600, 450), "large": (3000, 2000)}
PEER_BATCH_SIZES = (1, 8)


def time_extraction(extractor, jpegs, image_count, clock=time.perf_counter):
    """Return the seconds per image. Each file gets unique trailing bytes, so that it misses every cache."""
    with tempfile.TemporaryDirectory() as directory:
        for index in range(image_count):
            Path(directory, f"{index}.jpg").write_bytes(jpegs[index % len(jpegs)] + os.urandom(8))
        start_time = clock()
        adapter = ExtractorAdapter(extractor, ThumbnailCache(THUMBNAIL_SIZES[0]))
        adapter.extract_features(read_collection(Path(directory), read_metadata=adapter.check_images).create_reader())
        return (clock() - start_time) / image_count


def create_timm_runner(model, batch_size, dtype):
    model = copy.deepcopy(model).to(dtype)
    pixels = torch.randn(batch_size, 3, 224, 224, dtype=dtype)

    @torch.inference_mode()
    def run_batches(batch_count):
        for _ in range(batch_count):
            model(pixels)

    return run_batches


def import_openvino():
    sys.modules["openvino_telemetry"] = None  # This disables the telemetry even if its package is installed.
    return import_module("openvino")


def compile_with_openvino(model, pixels):
    """Compile at OpenVINO's default precision: single images as one stream per core, batches on all cores."""
    openvino = import_openvino()
    converted = openvino.convert_model(torch.export.export(model, (pixels,)), input=list(pixels.shape))
    config = {"PERFORMANCE_HINT": "THROUGHPUT" if len(pixels) == 1 else "LATENCY"}
    return openvino.compile_model(converted, "CPU", config)


def create_openvino_runner(model, batch_size):
    pixels = torch.randn(batch_size, 3, 224, 224)
    queue = import_openvino().AsyncInferQueue(compile_with_openvino(model, pixels))

    def run_batches(batch_count):
        for _ in range(batch_count):
            queue.start_async([pixels.numpy()])
        queue.wait_all()

    return run_batches


PEERS = {
    "timm-fp32": partial(create_timm_runner, dtype=torch.float32),
    "timm-bf16": partial(create_timm_runner, dtype=torch.bfloat16),
    "openvino": create_openvino_runner,
}


def time_peer(run_batches, batch_size, image_count, clock):
    """Return the seconds per image, over the full batches in `image_count`."""
    batch_count = image_count // batch_size
    start_time = clock()
    run_batches(batch_count)
    return (clock() - start_time) / (batch_count * batch_size)


def compare_runtimes(backbone_name, arguments):
    """Print a row for each image size."""
    backbone, hardware = load_backbone(backbone_name), choose_hardware("cpu")
    config = select_extraction_config(backbone_name, backbone, hardware, precision=None, image_size=None)
    extractor = FeatureExtractor(backbone, hardware, config)
    model = timm.create_model(backbone_name, img_size=224, num_classes=0).eval()
    model.load_state_dict(backbone.model.state_dict())
    clock = time.process_time if arguments.cpu_time else time.perf_counter

    timers = []
    for peer in arguments.peers:
        for batch_size in PEER_BATCH_SIZES:
            run_batches = PEERS[peer](model, batch_size)
            run_batches(2 if batch_size == 1 else 1)  # Warm up.
            timers.append((peer, partial(time_peer, run_batches, batch_size, arguments.peer_images, clock)))
    time_extraction(extractor, encode_noisy_images(2, IMAGE_SIZES["crops"]), image_count=8)  # Warm up.
    jpegs_by_kind = {kind: encode_noisy_images(2, IMAGE_SIZES[kind]) for kind in arguments.kinds}
    for kind, jpegs in jpegs_by_kind.items():
        timers.append((kind, partial(time_extraction, extractor, jpegs, arguments.images, clock)))

    milliseconds = defaultdict(list)
    for _ in range(arguments.repeat_count):
        for name, timer in timers:
            milliseconds[name].append(1000 * timer())
    peer_times = [min(milliseconds[peer]) for peer in arguments.peers]
    for kind, jpegs in jpegs_by_kind.items():
        extraction_time = min(milliseconds[kind])
        description = "{} x {}, {:,} kB".format(*IMAGE_SIZES[kind], len(jpegs[0]) // 1000)
        speedup = f"{min(peer_times) / extraction_time:.2f}x"
        print_row(f"{backbone_name}: {config}", description, extraction_time, *peer_times, speedup)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for option, choices in (("--models", MODELS), ("--kinds", IMAGE_SIZES), ("--peers", PEERS)):
        parser.add_argument(option, nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--images", type=int, default=256, help="Files per measurement of gbd-bench")
    parser.add_argument("--peer-images", type=int, default=16, help="Images per measurement of a peer")
    parser.add_argument("--repeats", dest="repeat_count", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="For a loaded machine, under `taskset -c 0`")
    arguments = parser.parse_args()
    print_header("Model", "JPEG", "gbd-bench, ms/image", *arguments.peers, "Ratio to the fastest", text_column_count=2)
    with tempfile.TemporaryDirectory() as data_directory:
        os.environ["GBD_HOME"] = data_directory
        for model in arguments.models:
            compare_runtimes(MODELS[model], arguments)


if __name__ == "__main__":
    main()
