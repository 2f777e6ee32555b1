"""Building blocks of networks, and their optimiser."""
