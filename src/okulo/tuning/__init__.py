"""Tune a population. Nothing here knows of reinforcement learning, or of where the members run."""
