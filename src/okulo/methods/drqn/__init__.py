"""DRQN."""
