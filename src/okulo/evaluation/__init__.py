"""Score a policy, and record videos of it."""
