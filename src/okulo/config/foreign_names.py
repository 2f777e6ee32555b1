"""What Stable-Baselines3 and CleanRL call okulo's settings."""

from collections.abc import Callable, Collection
from typing import NamedTuple


class Counterpart(NamedTuple):
    ours: str
    note: str = ""


_EPSILON = Counterpart("epsilon", "It is a schedule, such as linear:1:0.05:10%.")
_SCHEDULE = Counterpart("lr", "It takes a schedule, such as linear:3e-4:0.")
_NETWORK = Counterpart("hidden_sizes", "See also --activation and --encoder.")

COUNTERPARTS = {
    "total_timesteps": Counterpart("steps"),
    "n_timesteps": Counterpart("steps"),
    "learning_rate": Counterpart("lr"),
    "q_lr": Counterpart("lr"),
    "anneal_lr": _SCHEDULE,
    "policy_lr": Counterpart("actor_lr_scale", "It multiplies --lr."),
    "n_envs": Counterpart("num_envs"),
    "n_steps": Counterpart("rollout_steps"),
    "num_steps": Counterpart("rollout_steps"),
    "n_epochs": Counterpart("epochs"),
    "update_epochs": Counterpart("epochs"),
    "num_minibatches": Counterpart("batch_size", "It counts the steps in a minibatch."),
    "minibatch_size": Counterpart("batch_size"),
    "ent_coef": Counterpart("entropy_coef"),
    "alpha": Counterpart("entropy_coef"),
    "autotune": Counterpart("learn_entropy_coef"),
    "vf_coef": Counterpart("value_coef"),
    "clip_coef": Counterpart("clip_range"),
    "clip_range_vf": Counterpart("value_clip"),
    "clip_vloss": Counterpart("value_clip", "It is a number, and 0 turns it off."),
    "normalize_advantage": Counterpart("normalize_advantages"),
    "norm_adv": Counterpart("normalize_advantages"),
    "normalize": Counterpart("normalize_observations", "See also --normalize-rewards."),
    "norm_obs": Counterpart("normalize_observations"),
    "norm_reward": Counterpart("normalize_rewards"),
    "log_std_init": Counterpart("initial_std", "It is the deviation itself, and not its logarithm."),
    "use_sde": Counterpart("noise_hold", "It keeps the noise for several steps, whatever the state."),
    "rms_prop_eps": Counterpart("optimizer_eps"),
    "use_rms_prop": Counterpart("optimizer"),
    "train_freq": Counterpart("train_every", "It counts the steps of all envs together."),
    "train_frequency": Counterpart("train_every"),
    "target_update_interval": Counterpart("target_every"),
    "target_network_frequency": Counterpart("target_every"),
    "exploration_fraction": _EPSILON,
    "exploration_initial_eps": _EPSILON,
    "exploration_final_eps": _EPSILON,
    "start_e": _EPSILON,
    "end_e": _EPSILON,
    "action_noise": Counterpart("noise_std", "See also --noise."),
    "exploration_noise": Counterpart("noise_std"),
    "policy_frequency": Counterpart("policy_delay"),
    "target_policy_noise": Counterpart("target_noise"),
    "policy_noise": Counterpart("target_noise"),
    "noise_clip": Counterpart("target_noise_clip"),
    "replay_buffer_class": Counterpart("her", "See also --prioritized."),
    "n_sampled_goal": Counterpart("her_share", "4 goals are a share of 0.8."),
    "policy_kwargs": _NETWORK,
    "net_arch": _NETWORK,
    "activation_fn": Counterpart("activation"),
    "n_stack": Counterpart("frame_stack"),
    "env_wrapper": Counterpart("wrapper"),
    "info_keywords": Counterpart("log_info"),
    "eval_freq": Counterpart("eval_every"),
    "n_eval_episodes": Counterpart("eval_episodes"),
    "save_freq": Counterpart("checkpoint_every", "See also --keep-checkpoints."),
    "log_interval": Counterpart("log_every", "It counts steps."),
    "reward_threshold": Counterpart("target_score"),
    "trained_agent": Counterpart("init_from"),
    "track": Counterpart("logger"),
    "capture_video": Counterpart("video_every"),
    "exp_name": Counterpart("name"),
    "cuda": Counterpart("device"),
}
# The methods that replay have no rollout, and there SB3 means this.
_OTHERWISE = {"n_steps": Counterpart("n_step")}


def pointer(name: str, known: Collection[str], spell: Callable[[str], str]) -> str:
    """A sentence that names our setting, if the method has it."""
    for table in (COUNTERPARTS, _OTHERWISE):
        if name in table and table[name].ours in known:
            return f"In okulo it is {spell(table[name].ours)}. {table[name].note}".strip()
    return ""
