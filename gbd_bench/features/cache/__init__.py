"""On-disk caches of images, tokens and features."""
