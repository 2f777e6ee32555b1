"""The three interfaces (`envs`, `policy`, `trainer`), how a policy is scored, and the data that passes between them."""
