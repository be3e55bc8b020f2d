"""Clustering algorithms and their linear algebra."""
