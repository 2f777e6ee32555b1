"""The three interfaces (`envs`, `policy`, `trainer`), the data between them, and the `examiner`."""
