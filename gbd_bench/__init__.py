"""Benchmark suite and dataset toolkit for Generalized Biomedicine Discovery.

Each name loads on first use, so that scoring never waits for torch.
"""

import lazy_loader

# The names are listed in __init__.pyi, where type checkers see them too.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
