"""Mistakes that raise no error and only make an agent worse, each over all the agents that it can befall.

Time limits and bounds are in test_probes, episode ends and priorities in test_replay, and broadcasting and
the tanh correction in test_losses.
"""

import functools
import itertools
import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import task_envs
import torch
import toy_envs
from helpers import (
    AGENTS,
    METHODS,
    OFF_POLICY,
    ON_POLICY,
    flat,
    make_trainer,
    metrics,
    same_weights,
    toy,
    train,
    walk,
    work_until,
)

import okulo
from okulo.core.evaluator import EvalSpec
from okulo.core.settings.run import EnvSettings
from okulo.envs.source import EnvSource
from okulo.evaluation import scoring
from okulo.methods.keypoints.settings import KeypointAgentSettings
from okulo.training.loop import Loop


def stateful(method):
    """The settings that give a method the most state to lose."""
    shared = {"normalize_observations": True, "frame_stack": 2}
    if method in OFF_POLICY:
        extra = {"dqn": {"noisy": True, "dueling": True, "epsilon_hold": 5}, "ddpg": {"noise": "ou"}}.get(
            method, {}
        )
        return {"prioritized": True, "n_step": 3, "buffer_size": 100} | extra | shared
    extra = {} if method == "reinforce" else {"normalize_rewards": True, "lstm": True, "lstm_size": 8}
    return shared | extra


@pytest.mark.parametrize("continuous", [False, True])
@pytest.mark.parametrize(
    "settings", [{}, stateful("ppo") | {"sequence_steps": 4}, {"lstm": True, "shared_network": True}]
)
def test_ppos_first_ratio_is_one(continuous, settings):
    trainer = make_trainer("ppo", toy(toy_envs.Walk, "ppo", continuous=continuous), lr=0.01, **settings)
    loss, ratios = trainer.loss, []
    trainer.loss = lambda *x, **y: (result := loss(*x, **y), ratios.append(result[1]["ratios"].detach()))[0]
    for _ in range(3):
        ratios.clear()
        trainer.train_step()
        torch.testing.assert_close(ratios[0], torch.ones(32))
        assert not torch.allclose(ratios[-1], torch.ones(32))


def test_ppos_first_ratio_is_one_under_dropout_and_batch_norm():
    encoder = torch.nn.Sequential(torch.nn.Linear(2, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(0.3))
    with pytest.warns(okulo.OkuloWarning, match="stay in evaluation mode"):
        trainer = make_trainer("ppo", toy_envs.Walk, encoder=encoder, lr=0.01)
    batch = work_until(trainer, 128).collector.collect(trainer.settings).whole()
    torch.testing.assert_close(trainer.loss(batch, 0.2)[1]["ratios"], torch.ones(64))


@pytest.mark.parametrize("method", OFF_POLICY)
@pytest.mark.usefixtures("without_kinds")
def test_only_a_sync_changes_a_target(method):
    trainer = make_trainer(method, toy(toy_envs.Walk, method), lr=0.01)
    online = {"target": "policy", "target_actor": "policy", "target_critics": "critics"}
    pairs = [(trainer.saved[name], trainer.saved[online[name]]) for name in online if name in trainer.saved]
    before, syncs = [flat(target.network) for target, _ in pairs], []
    assert pairs
    for target, _ in pairs:
        target.sync = syncs.append
    work_until(trainer, 100)
    assert set(syncs) == {trainer.settings.tau}
    for (target, network), start in zip(pairs, before, strict=True):
        assert torch.equal(flat(target.network), start)
        assert not torch.equal(flat(network), start)
        assert not any(parameter.requires_grad for parameter in target.network.parameters())
        type(target).sync(target, 0.25)
        torch.testing.assert_close(
            flat(target.network), 0.75 * start + 0.25 * flat(network), rtol=0, atol=1e-6
        )


@pytest.mark.parametrize(("fault", "says"), [("reward", "reward of nan"), ("observation", "NaN or infinity")])
@pytest.mark.parametrize("method", AGENTS)
@pytest.mark.usefixtures("without_probe")
def test_a_nan_is_reported_with_its_env_and_step(method, fault, says):
    made = itertools.count()

    def make():  # only the second env of the training batch is faulty
        env = toy(toy_envs.Faulty, method, fault=fault, at=-1)()
        reset = env.reset

        def arm_on_first_reset(**options):
            env.reset, env.at = reset, 50 if next(made) == 1 else -1
            return reset(**options)

        env.reset = arm_on_first_reset
        return env

    with pytest.raises(okulo.EnvError, match=f"Faulty, env 1, at step 150: .*{says}"):
        train(method, make, num_envs=3, eval_every=0, checkpoint_every=40)
    assert flat(okulo.load("run")).isfinite().all()


@pytest.mark.parametrize("method", AGENTS)
def test_a_seed_fixes_everything_and_seeds_share_nothing(method):
    runs = [
        train(method, out=name, seed=seed, **walk(method))
        for name, seed in zip("abc", (0, 0, 1), strict=True)
    ]
    assert same_weights(runs[0], runs[1])
    assert metrics(runs[0]) == metrics(runs[1])
    assert metrics(runs[0])[0]["train/score"] != metrics(runs[2])[0]["train/score"]
    one, other = (make_trainer(method, toy(toy_envs.Walk, method), seed=seed, num_envs=3) for seed in (0, 1))
    assert (
        len({float(x) for trainer in (one, other) for x in trainer.envs.observation["observation"][:, 0]})
        == 6
    )
    assert not torch.equal(flat(one.policy), flat(other.policy))


OTHER_VALUES = {
    "encoder": "mlp", "hidden_sizes": "16,16", "optimizer_eps": 0.01, "lr": "stepped:0.01:0.5:64",
    "max_grad_norm": 0.001, "gamma": 0.5, "entropy_coef": 0.3, "batch_episodes": 3, "rollout_steps": 32,
    "gae_lambda": 0.5, "value_coef": 3, "lstm_size": 8, "epochs": 3, "batch_size": 16, "clip_range": 0.001,
    "sequence_steps": 4, "buffer_size": 20, "learning_starts": 64, "train_every": 4, "gradient_steps": 2,
    "tau": 0.5, "n_step": 2, "priority_alpha": 0.2, "priority_beta": 0.1, "target_every": 50, "epsilon": 0.9,
    "loss": "squared", "noisy_std": 0.1, "actor_lr_scale": 0.1, "noise": "ou", "noise_std": 0.5,
    "ou_theta": 0.9, "policy_delay": 3, "target_noise": 0.05, "target_noise_clip": 0.05,
    "target_entropy": 0.69, "epsilon_hold": 4, "num_envs": 3, "frame_stack": 2, "env_kwargs": "pay=1",
    "weight_decay": 0.5, "adam_betas": "0.5,0.9", "rmsprop_alpha": 0.5,
    "noise_hold": 4, "value_clip": 0.001, "reward_gamma": 0.5, "advantages_over": "rollout",
    "initial_std": 0.2, "target_kl": 1e-5, "wrapper": "task_envs:Scale by=3", "action_repeat": 2,
    "random_shift": 1, "random_brightness": 0.2, "pixel_size": 12, "replay_ratio": 2, "distribution": "c51",
    "her_share": 0.3,
    "atoms": 5, "value_limit": 1, "target_std": 3, "n_step_start": 8, "gamma_start": 0.5, "anneal_steps": 20,
    "reset_every": 50, "reset_keep": 0.1, "spr_weight": 1, "spr_steps": 2,
}  # fmt: skip
SWAPS = {"tanh": "relu", "relu": "tanh", "adam": "rmsprop", "rmsprop": "adam", True: False, False: True}
SETTINGS = [
    (method, name)
    for method in AGENTS
    for name in [*METHODS[method].all_settings.model_fields, *EnvSettings.model_fields]
    # The first must change nothing: see test_envs. The others need images: see test_sighted, test_compile.
    if name not in ("env_processes", "hang_seconds", "bars", "bfloat16", *KeypointAgentSettings.model_fields)
    and name not in ("log_info", "action_mask", "from_pixels")  # see test_adapters and test_masks
]


def other_value(name, trainer):
    return OTHER_VALUES[name] if name in OTHER_VALUES else SWAPS[getattr(trainer.settings, name, False)]


OF_IMAGES = ("encoder", "shared_encoder", "random_shift", "random_brightness", "reset_keep")
CONDITIONS = {
    "atoms": {"distribution": "c51"},
    "value_limit": {"distribution": "c51"},
    "anneal_steps": {"gamma_start": 0.5},
    "reset_keep": {"reset_every": 50},
    "spr_steps": {"spr_weight": 1},
    "pixel_size": {"from_pixels": True, "pixel_size": 8},
    "her": {"n_step": 1},
    "loss": {"loss": "huber"},
}


def env_for(method, name):
    if name in OF_IMAGES:
        actions = toy(toy_envs.Walk, method)().action_space
        return functools.partial(toy_envs.AnySpaces, gymnasium.spaces.Box(0, 255, (8, 8), np.uint8), actions)
    if name in ("her", "her_share"):
        return task_envs.Bits if method == "dqn" else task_envs.Reach
    env = task_envs.Lamp if name == "pixel_size" else toy_envs.Walk
    return toy(env, method, **{"continuous": True} if name == "initial_std" else {})


def trainer_for(method, name, **settings):
    group = METHODS[method].all_settings
    needs = group.traits(name).needs if name in group.model_fields else None
    conditions = CONDITIONS.get(name) or dict([needs] if needs else [])
    return make_trainer(method, env_for(method, name), **{"lr": 0.01} | conditions | settings)


_HISTORIES = {}


def history(method, name, plain):
    """What becomes of the plain trainer, which most settings share."""
    if (key := (method, repr(plain.envs.spaces), plain.settings)) not in _HISTORIES:
        twin = work_until(trainer_for(method, name), 64)
        _HISTORIES[key] = {"state at 64": twin.state_dict()}
        _HISTORIES[key] |= {steps: flat(work_until(plain, steps).policy) for steps in (128, 192)}
    return _HISTORIES[key]


@pytest.mark.parametrize(("method", "name"), SETTINGS)
def test_every_setting_changes_the_weights(method, name):
    plain = trainer_for(method, name)
    changed = trainer_for(method, name, **{name: other_value(name, plain)})
    assert not torch.equal(history(method, name, plain)[128], flat(work_until(changed, 128).policy))


@pytest.mark.parametrize(
    ("method", "name"),
    [(method, name) for method, name in SETTINGS if name in METHODS[method].settings.having("live")],
)
def test_a_live_setting_acts_on_a_run_that_goes_on(method, name):
    """The saved state must bring no old value back."""
    plain = trainer_for(method, name)
    changed = trainer_for(method, name, **{name: other_value(name, plain)})
    unchanged = history(method, name, plain)
    changed.load_state_dict(unchanged["state at 64"])
    assert not torch.equal(unchanged[192], flat(work_until(changed, 192).policy))


@pytest.mark.parametrize("method", AGENTS)
def test_every_tensor_that_a_switch_adds_is_trained(method):
    trainer = make_trainer(method, toy(toy_envs.Walk, method), **stateful(method))
    before = {name: tensor.clone() for name, tensor in trainer.policy.state_dict().items()}
    after = work_until(trainer, 256).policy.state_dict()
    assert [name for name, tensor in before.items() if torch.equal(tensor, after[name])] == []


@pytest.mark.parametrize(("noisy", "actions"), [(False, 1), (True, 2)])
def test_noisy_layers_explore_without_epsilon_and_are_silent_in_evaluation(noisy, actions):
    trainer = make_trainer("dqn", toy_envs.Bandit, epsilon=0, noisy=noisy, num_envs=200)
    with torch.no_grad():
        assert len(np.unique(trainer.explore())) == actions
    assert len({trainer.policy.act([1.0]) for _ in range(50)}) == 1


def test_a_wrapper_that_ends_episodes_early_does_not_split_the_score():
    class PerLife(gymnasium.Wrapper):
        """Ends an episode at the game's second step, and lets the game go on."""

        is_over = True

        def step(self, action):
            observation, reward, _, self.is_over, info = self.env.step(action)
            return observation, reward, self.unwrapped.time == 2, self.is_over, info

        def reset(self, **options):
            return self.env.reset(**options) if self.is_over else (self.unwrapped.observe(), {})

    for steps in (64, 256):  # stopping in the second life
        run = train("ppo", toy_envs.TimeLimited, wrappers=[PerLife], steps=steps, num_envs=2, rollout_steps=4)
    assert {row.get("train/score", row.get("eval/mean")) for row in metrics(run)} == {5}


def test_each_env_plays_a_fixed_quota():
    """Half of the envs have episodes of 1 step and half of 100. The first 20 to finish would all be short."""
    lengths = itertools.cycle([1, 100])

    class OfFixedLength(toy_envs.Toy):
        def __init__(self):
            super().__init__()
            self.length = next(lengths)

        def outcome(self, choice):
            return 1.0, self.time == self.length, False

    policy = make_trainer("ppo", toy_envs.Toy).policy
    assert (
        scoring.score(policy, EnvSource("toy", OfFixedLength, EnvSettings()), EvalSpec(episodes=20), 0).mean
        == 50.5
    )


@pytest.mark.parametrize("method", AGENTS)
def test_evaluation_leaves_training_alone(method):
    on, off = (
        train(method, out=f"every-{n}", eval_every=n, **walk(method), **stateful(method)) for n in (32, 0)
    )
    assert same_weights(on, off)
    assert [row for row in metrics(on) if "eval/mean" not in row] == metrics(off)
    assert len(metrics(on)) > len(metrics(off))


def test_a_loaded_policy_acts_the_same_in_a_new_process(monkeypatch):
    observations = np.random.default_rng(0).normal(size=(40, 2)).tolist()
    expected, built = {}, []
    run = Loop.run
    monkeypatch.setattr(Loop, "run", lambda self, *x: built.append(self._trainer) or run(self, *x))
    for method in AGENTS:
        continuous = {"env_kwargs": "continuous=true"} if method in ON_POLICY else {}
        train(method, out=method, lr=0.01, **walk(method) | continuous, **stateful(method))
        expected[method] = [np.ravel(built[-1].policy.act(x)).tolist() for x in observations]
    script = (
        f"import json, numpy, okulo; policies = {{m: okulo.load(m, 'last') for m in {AGENTS}}};"
        f"acts = lambda policy: [numpy.ravel(policy.act(x)).tolist() for x in {observations}];"
        "print(json.dumps({m: acts(policy) for m, policy in policies.items()}))"
    )
    found = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    for method in AGENTS:
        np.testing.assert_allclose(found[method], expected[method], atol=1e-6)
        assert len(np.unique(expected[method])) > 1


@pytest.mark.parametrize("method", AGENTS)
@pytest.mark.usefixtures("without_kinds")
def test_two_halves_equal_the_whole(method):
    settings = walk(method) | stateful(method) | ({"priority_beta": 0.5} if method in OFF_POLICY else {})
    whole = train(method, out="whole", steps=512, **settings)
    train(method, out="halves", steps=256, **settings)
    first_half = Path("halves/metrics.jsonl").read_text()
    halves = okulo.resume("halves", steps=512, progress=False)
    assert Path("halves/metrics.jsonl").read_text().startswith(first_half)  # timings too: nothing was redone
    assert metrics(halves) == metrics(whole)
    assert same_weights(halves, whole)


@pytest.mark.parametrize("method", AGENTS)
def test_scores_are_raw_whatever_the_agent_learns_from(method):
    """The game pays 1 five times. The agent learns from -7 clipped to -1."""
    shape = [lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: -7 * reward)]
    env = toy(toy_envs.TimeLimited, method)
    normalize = {"normalize_rewards": True} if method in ("ppo", "a2c") else {}
    run = train(method, env, wrappers=shape, clip_rewards=True, **normalize)
    assert {row.get("train/score", row.get("eval/mean")) for row in metrics(run)} == {5}
    assert okulo.evaluate(run.path, 3, env=env, wrappers=shape).scores == (5, 5, 5)
    assert okulo.evaluate(run, 3).scores == (5, 5, 5)
    trainer = make_trainer(method, env, shape, clip_rewards=True)
    actions = np.zeros((trainer.envs.num_envs, 1), trainer.envs.spaces.actions.standard_dtype)
    assert set(trainer.step_envs(actions).reward) == {-1}
