"""The baseline of every speed ratio: plain PyTorch written to the published recipes.

It shares no code with `gbd_bench`. It omits the releases' work that does not affect the recipe (diagnostic counts,
scoring hidden labels, a separate test set, emptying the GPU cache), so speed-ups against it are conservative.
"""

from benchmarks.published.loop import METHODS, Baseline

__all__ = ["METHODS", "Baseline"]
