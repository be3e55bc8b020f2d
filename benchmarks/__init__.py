"""Measure speed and accuracy. Run a benchmark as `python -m benchmarks.NAME`."""
