"""A sampler and logging: `gbd-bench run SPLIT --method examples/my_sampler.py:BalancedSimGCD --out DIR`."""

import torch

from gbd_bench import Batch, Context
from gbd_bench.methods.simgcd import SimGCD


class BalancedSimGCD(SimGCD):
    """SimGCD that draws every class equally often, using the predicted cluster of each unlabelled image."""

    display_name = "Balanced SimGCD"

    def sample_batches(self, ctx: Context, step_count: int, batch_size: int):
        clusters = ctx.labels.where(ctx.labels >= 0, self.classify(ctx.embed()).argmax(1)).cpu()
        sizes = clusters.bincount()
        self.log(largest_cluster_fraction=sizes.max() / len(clusters))
        weights, generator = 1 / sizes[clusters], ctx.generator("sampler")
        return torch.multinomial(weights, step_count * batch_size, replacement=True, generator=generator)

    def loss(self, batch: Batch):
        self.log(labelled_fraction=(batch.labels >= 0).float().mean())  # The log holds the epoch's mean.
        return super().loss(batch)
