"""Search for rare or similar images."""
