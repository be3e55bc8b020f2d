"""Resolve, load, digest and store plug-ins."""
