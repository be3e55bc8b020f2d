"""File input and output: downloads, archives, tables and images."""
