"""One run after another, with a callback: `python examples/two_stages.py SPLIT DIR`."""

import sys
from pathlib import Path

from gbd_bench import run


def print_epoch(run_directory, entry):
    print(f"{run_directory.name}, epoch {entry['epoch']}: {entry['total']:.3f}")


def run_two_stages(split, output_directory, **options):
    """Learn the features contrastively, then a classifier on top of them."""
    first, second = Path(output_directory, "features"), Path(output_directory, "classifier")
    run(split, "gcd", out=first, callbacks=[print_epoch], **options)
    return run(split, "simgcd", out=second, start_from=first, callbacks=[print_epoch], **options)


if __name__ == "__main__":
    print(run_two_stages(*sys.argv[1:], epochs=10, views=4).metrics["all"])
