"""Networks. The names in `__all__` are public, for writing a method of your own."""

from okulo.nn.actor_critic import ActorCritic
from okulo.nn.dense import MLP
from okulo.nn.encoders import make_encoder
from okulo.nn.preprocess import Preprocess

__all__ = ["MLP", "ActorCritic", "Preprocess", "make_encoder"]
