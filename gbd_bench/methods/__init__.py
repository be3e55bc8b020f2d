"""The discovery methods, one module per method, and their shared losses."""
