"""The same work, in okulo's words and in those of Stable-Baselines3, which SBX shares."""

from typing import Any, NamedTuple


class Workload(NamedTuple):
    method: str
    env: str
    num_envs: int
    warm: int
    """Steps that are not timed. They include the first updates, and so any compiling."""
    timed: int
    ours: dict[str, Any]
    theirs: dict[str, Any]

    @property
    def is_atari(self) -> bool:
        return self.env.startswith("Pong")


_POLE, _PONG = "CartPole-v1", "PongNoFrameskip-v4"
_WIDE = {"rollout_steps": 128, "batch_size": 256, "epochs": 4}
_THEIR_WIDE = {"n_steps": 128, "batch_size": 256, "n_epochs": 4}
_DQN = {"preset": "paper", "lr": 1e-4, "batch_size": 32, "train_every": 4, "gradient_steps": 1}
_DQN |= {"buffer_size": 100_000, "learning_starts": 100, "epsilon": "linear:1:0.05:10%", "target_every": 1000}
_THEIR_DQN = {"buffer_size": 100_000, "target_update_interval": 1000}
_NARROW = {"policy_kwargs": {"net_arch": [64, 64]}}  # SB3's default, and not SBX's

WORKLOADS = {
    "ppo": Workload("ppo", _POLE, 1, 2048, 6 * 2048, {"preset": "sb3"}, {}),
    "ppo-8x128": Workload("ppo", _POLE, 8, 2 * 1024, 60 * 1024, {"preset": "sb3"} | _WIDE, _THEIR_WIDE),
    "dqn": Workload("dqn", _POLE, 1, 1600, 12_000, _DQN | {"hidden_sizes": [64, 64]}, _THEIR_DQN | _NARROW),
    "sac": Workload("sac", "Pendulum-v1", 1, 200, 600, {"preset": "paper", "lr": 3e-4}, {}),
    "ppo-pong": Workload("ppo", _PONG, 8, 2 * 1024, 6 * 1024, {"preset": "sb3"} | _WIDE, _THEIR_WIDE),
    "dqn-pong": Workload("dqn", _PONG, 1, 400, 1600, _DQN, _THEIR_DQN),
}
