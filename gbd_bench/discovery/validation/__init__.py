"""Cross-validation of a discovery run on its labelled images."""
