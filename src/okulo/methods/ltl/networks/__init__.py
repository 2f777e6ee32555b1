"""Networks that read a task, and act on it."""
