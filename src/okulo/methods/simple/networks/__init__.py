"""The world model's networks."""
