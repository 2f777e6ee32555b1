"""Runs: from a request to a folder, through the one training loop."""
