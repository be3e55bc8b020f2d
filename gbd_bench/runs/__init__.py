"""Specify, execute, score and restore runs and sweeps."""
