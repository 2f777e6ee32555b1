"""Batches of environments: Gymnasium's, Atari and the built-in games."""
