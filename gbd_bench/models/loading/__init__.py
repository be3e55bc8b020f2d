"""Resolve a backbone's name and load its weights."""
