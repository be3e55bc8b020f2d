"""Determine the label, patient, site and review status of each image."""
