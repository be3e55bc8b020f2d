"""Time semi-supervised k-means against scikit-learn's Lloyd and the published algorithm, from the same centres.

Run as `python -m benchmarks.kmeans`. Every time includes the implementation's set-up.
"""

import argparse
import time
import timeit
from collections.abc import Callable

import torch
from sklearn.cluster import KMeans
from torch.nn import functional as F

from benchmarks.published import kmeans as published
from gbd_bench.clustering.kmeans import SemiSupervisedKMeans


def time_call(function: Callable[[], object], repeat_count: int) -> float:
    """Return the minimum milliseconds of `repeat_count` calls."""
    return 1000 * min(timeit.repeat(function, number=1, repeat=repeat_count))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=42_000)
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--clusters", type=int, default=40)
    parser.add_argument("--iterations", type=int, default=10)
    arguments = parser.parse_args()
    cluster_count, iterations = arguments.clusters, arguments.iterations

    # Half of the points of half of the classes are labelled. The classes overlap, so k-means does not converge early.
    torch.manual_seed(0)
    classes = torch.randint(cluster_count, (arguments.points,))
    means = 0.05 * torch.randn(cluster_count, arguments.width)
    points = F.normalize(means[classes] + torch.randn(arguments.points, arguments.width), dim=1)
    labels = classes.where((classes < cluster_count // 2) & (torch.rand(arguments.points) < 0.5), -1)
    draws = torch.rand(1, cluster_count - cluster_count // 2)

    kmeans = SemiSupervisedKMeans(points, labels, cluster_count)
    centres = kmeans.initialise_centres(draws)
    result = kmeans.fit(centres, iterations)
    if torch.equal(result.centres, kmeans.fit(centres, iterations - 1).centres):
        parser.error(f"k-means converges in fewer than --iterations {iterations} at this size. Reduce --iterations.")

    fit_ms = time_call(lambda: SemiSupervisedKMeans(points, labels, cluster_count).fit(centres, iterations), 5)
    optimised_ms = fit_ms / iterations
    lloyd = KMeans(cluster_count, init=centres[0].numpy(), n_init=1, max_iter=iterations, tol=0, algorithm="lloyd")
    lloyd_ms = time_call(lambda: lloyd.fit(points.numpy()), 5) / lloyd.n_iter_
    start_time = time.perf_counter()
    published_clusters, _ = published.fit(points, labels, centres[0], iterations)
    published_ms = 1000 * (time.perf_counter() - start_time) / iterations
    optimised_seeding_ms = time_call(lambda: kmeans.initialise_centres(draws), 3)
    published_seeding_ms = time_call(lambda: published.initialise_centres(points, labels, cluster_count, draws[0]), 1)

    print(f"{arguments.points:,} x {arguments.width}, K = {cluster_count}, {torch.get_num_threads()} threads")
    print(f"ms per iteration: gbd-bench {optimised_ms:.1f}, scikit-learn {lloyd_ms:.1f}, published {published_ms:.0f}")
    print(f"ms to seed: gbd-bench {optimised_seeding_ms:.0f}, published {published_seeding_ms:.0f}")
    print(f"Time relative to scikit-learn: {optimised_ms / lloyd_ms:.2f} (target: at most 2)")
    print(f"Speed-up over the published algorithm: {published_ms / optimised_ms:.0f}x (target: at least 20x)")
    print(f"Agreement with the published algorithm: {(published_clusters == result.clusters).float().mean():.2%}")


if __name__ == "__main__":
    main()
