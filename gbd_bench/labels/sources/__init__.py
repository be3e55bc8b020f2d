"""Read labels from tables, class directories and imagefolder metadata."""
