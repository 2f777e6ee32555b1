"""Rollouts, replay and returns. The names in `__all__` are public, for writing a method of your own."""

from okulo.buffers.replay import Replay
from okulo.buffers.returns import discounted_sums, generalized_advantages
from okulo.buffers.rollouts import Collector, Rollout, standardize

__all__ = ["Collector", "Replay", "Rollout", "discounted_sums", "generalized_advantages", "standardize"]
