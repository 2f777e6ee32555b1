"""Worlds to follow instructions in. They pay no reward, and report which proposition holds at each step."""
