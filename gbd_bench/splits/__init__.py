"""Split a dataset into known and novel classes, and into labelled and unlabelled images."""
