"""The three interfaces (`envs`, `policy`, `trainer`) and the data that passes between them."""
