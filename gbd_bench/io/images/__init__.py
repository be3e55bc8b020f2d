"""Image decoders, one module per file format."""
