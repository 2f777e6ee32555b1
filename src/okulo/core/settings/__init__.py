"""Every setting's one typed definition: its default, range and help. Nothing here imports torch."""
