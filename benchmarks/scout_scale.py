"""Measure Scout's time and memory after feature extraction: `python -m benchmarks.scout_scale`.

The features are synthetic, as wide as ViT-B's, in long-tailed classes. Each size runs in a separate process, to
isolate its peak memory, which includes the features.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import torch

from benchmarks.markdown import print_header, print_row
from gbd_bench.features.probes import POOLING_COUNT, PROBED_LAYER_COUNT
from gbd_bench.methods.scout import ScoutSettings, fit

DEFAULT_WIDTH = PROBED_LAYER_COUNT * POOLING_COUNT * 768
FACTOR_COUNT = 500


def generate_features(image_count, class_count, width, has_second_site):
    """Return features [n, width] from a linear factor model, and their partial labels [n]."""
    torch.manual_seed(0)
    classes = torch.multinomial(1 / torch.arange(1.0, class_count + 1), image_count, replacement=True)
    factors = 0.5 * torch.randn(class_count, FACTOR_COUNT)[classes] + torch.randn(image_count, FACTOR_COUNT)
    features = factors @ (torch.randn(FACTOR_COUNT, width) / torch.arange(10, FACTOR_COUNT + 10)[:, None].sqrt())
    labels = classes.where((classes < class_count // 2) & (torch.rand(image_count) < 0.5), -1)
    if has_second_site:
        features[: image_count * 2 // 5] += 2 * torch.randn(width)
        labels[: image_count * 2 // 5] = -1
    return features, labels


def profile_fit(image_count, count_mode, arguments):
    """Return the cluster count, the site count, the wall and CPU seconds, and the peak gigabytes."""
    features, labels = generate_features(image_count, arguments.classes, arguments.width, arguments.second_site)
    cluster_count = None if count_mode == "estimated" else arguments.classes
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    result = fit(features, labels, cluster_count, settings=ScoutSettings(restarts=arguments.restarts))
    wall_seconds, cpu_seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return int(result.clusters.max()) + 1, int(result.site.max()) + 1, wall_seconds, cpu_seconds, peak_gigabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, nargs="+", default=[4_200, 42_000])
    parser.add_argument("--classes", type=int, default=18, help="MLL23 has 18")
    parser.add_argument("--width", type=int, default=DEFAULT_WIDTH)
    parser.add_argument("--restarts", type=int, default=ScoutSettings().restarts)
    parser.add_argument("--second-site", action="store_true", help="Shift 40%% of the images")
    parser.add_argument("--counts", nargs="+", choices=["given", "estimated"], default=["given", "estimated"])
    arguments = parser.parse_args()
    print_header("Images", "Count", "Clusters", "Sites", "Seconds", "CPU seconds", "Peak GB", text_column_count=2)
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for count_mode, image_count in product(arguments.counts, arguments.images):
            measurements = pool.submit(profile_fit, image_count, count_mode, arguments).result()
            print_row(f"{image_count:,}", count_mode, *measurements)


if __name__ == "__main__":
    main()
