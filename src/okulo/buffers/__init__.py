"""Experience: rollouts, replay and returns."""
