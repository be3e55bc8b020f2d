"""Compute the metrics of predictions on a split."""
