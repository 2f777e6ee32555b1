"""Ask a goal env what a step would have given, had it had another goal."""

from typing import Any

import numpy as np

from okulo.core.envs import GoalOutcomes
from okulo.core.errors import UsageError
from okulo.core.usercode import explain, with_traceback
from okulo.envs.layers import GymEnv


def outcomes(env: GymEnv, achieved: np.ndarray, desired: np.ndarray) -> GoalOutcomes:
    if not env.has_wrapper_attr("compute_reward"):
        raise UsageError(
            "--her needs an env with the method compute_reward(achieved_goal, desired_goal, info)."
        )
    info: dict[str, Any] = {}
    terminated = None
    try:
        infos = np.full(len(achieved), info)
        rewards = np.asarray(env.get_wrapper_attr("compute_reward")(achieved, desired, infos), np.float32)
        if env.has_wrapper_attr("compute_terminated"):  # Gymnasium-Robotics' own take no batches
            ends = env.get_wrapper_attr("compute_terminated")
            terminated = np.array([bool(ends(*pair, info)) for pair in zip(achieved, desired, strict=True)])
    except Exception as error:
        refusal = f"--her gave the env a batch of goals and empty infos, and it raised {explain(error)}."
        raise with_traceback(UsageError(refusal), error) from error
    if rewards.shape != (len(achieved),) or not np.isfinite(rewards).all():
        raise UsageError(
            f"--her needs compute_reward to give a finite reward for each of a batch of goals. For "
            f"{len(achieved)} goals it gave an array of shape {rewards.shape}."
        )
    return GoalOutcomes(rewards, terminated)
