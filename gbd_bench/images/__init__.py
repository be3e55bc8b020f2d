"""Find, hash, render and tile a user's image files."""
