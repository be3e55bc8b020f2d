"""Split whole slides and large images into tiles."""
