"""Pretrain a task encoder where following a task is all that there is to learn."""

from dataclasses import replace

from okulo.core import seeding
from okulo.core.settings.values import steps_in
from okulo.core.trainer import Context, initialising
from okulo.envs.worlds.bootcamp import Bootcamp
from okulo.envs.worlds.play import WorldEnvs
from okulo.methods.ltl.formula import Formula
from okulo.methods.ltl.networks.actor_critic import TaskActorCritic
from okulo.methods.ltl.progression import ProgressionWrapper
from okulo.methods.ltl.reward import LTLRewardWrapper
from okulo.methods.ltl.settings import GRAPH_SETTINGS, LTLSettings
from okulo.methods.ltl.spelling import Alphabet
from okulo.methods.ltl.task_sets import source_of
from okulo.methods.ppo.ppo import PPO

_ENVS = 64
# Linear heads leave all that is learned in the encoder.
_SETTINGS = {
    "linear_heads": True,
    "gate_planes": 0,
    "bootcamp_steps": 0,
    "rollout_steps": 32,
    "batch_size": 256,
    "epochs": 2,
    "lr": 1e-3,
    "optimizer_eps": 1e-8,
    "gamma": 0.9,
    "gae_lambda": 0.5,
    "clip_range": 0.1,
    "entropy_coef": 0.01,
    "normalize_advantages": False,
}


def bootcamp_for(settings: LTLSettings, context: Context, met: set[Formula]) -> PPO:
    """PPO in the bootcamp, on the run's own tasks, with a task encoder of the same shape as the run's."""
    own = LTLSettings.of(_SETTINGS | {x: getattr(settings, x) for x in ("task_encoder", *GRAPH_SETTINGS)})
    names = context.envs.spaces.propositions
    seed = seeding.derive(context.seed, "bootcamp")
    own_seed = seeding.derive(seed, context.workers.rank)
    world = WorldEnvs(Bootcamp.of({"letters": len(names)}), _ENVS, own_seed)
    source = source_of(settings.tasks, Alphabet(names, settings.overlap), own_seed, settings.task_split)
    reward_wrapper = LTLRewardWrapper(world, source, own.gamma, 0, revealed=True)
    reward_wrapper.cycle_reward = settings.cycle_reward
    with initialising(seed, "policy"):
        network = TaskActorCritic(own, world.spaces, None)
    total = steps_in(settings.bootcamp_steps, context.total_steps)
    envs = ProgressionWrapper(reward_wrapper, "full", None, met=met)
    return PPO(own, replace(context, envs=envs, seed=seed, total_steps=total, policy=network, loss_terms=()))
