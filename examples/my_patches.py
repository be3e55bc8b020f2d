"""Patch tokens: `gbd-bench run SPLIT --method examples/my_patches.py:BestPatch --out DIR`."""

from gbd_bench import Batch, Context
from gbd_bench.methods.losses import cross_entropy
from gbd_bench.methods.simgcd import SimGCD


class BestPatch(SimGCD):
    """SimGCD that adds each prototype's maximum patch similarity to its logit, to detect small lesions."""

    reads_patches = True

    def classify_patches(self, patches):
        """Return max-pooled cosine logits [B, K] for `patches` [B, P, D]."""
        return self.classify(patches.flatten(0, 1)).unflatten(0, patches.shape[:2]).amax(1)

    def loss(self, batch: Batch):
        terms = super().loss(batch)
        patch_loss = cross_entropy(self.classify_patches(batch.patches) / 0.1, batch.labels)
        return terms | {"local": patch_loss, "total": terms["total"] + 0.2 * patch_loss}

    def predict(self, ctx: Context):
        return ctx.patches(lambda features, patches: self.classify(features) + self.classify_patches(patches)).argmax(1)
