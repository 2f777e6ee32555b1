"""The run folder: its config, metrics and checkpoints."""
