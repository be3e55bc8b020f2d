"""The training loop, with its sampler and checkpoints. It has no access to hidden labels."""

# The files that the loop writes into a run directory.
LOG_FILE = "log.jsonl"
CHECKPOINT_FILE = "checkpoint.safetensors"
