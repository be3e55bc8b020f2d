"""Implement the `Backbone` interface, with one module for each model family."""
