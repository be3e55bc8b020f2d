"""Define the benchmark datasets, one per module. The module's name is the dataset's name."""
