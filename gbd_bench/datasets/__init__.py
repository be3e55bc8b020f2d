"""Prepare benchmark and custom datasets as verified manifests of images."""
