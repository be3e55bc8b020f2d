"""Define the backbones, the trainable encoder, SCAN and the heads."""
