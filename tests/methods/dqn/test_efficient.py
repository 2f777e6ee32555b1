"""Each of DQN's switches for learning from few steps, alone."""

import math

import numpy as np
import pytest
import torch
from by_hand import T, linear_trainer, set_linear, two_transitions
from gymnasium import spaces
from gymnasium.wrappers import TransformReward
from helpers import assert_same_run, flat, make_trainer, metrics, train, work_until
from toy_envs import Counter, PaysObservation, TimeLimited

import okulo
from okulo.config.planning import plan

WALK, CATCH = "toy_envs:Walk-v0", "okulo/Catch-v0"
SWITCHES = {
    "c51": {"distribution": "c51"},
    "hl-gauss": {"distribution": "hl-gauss", "dueling": True},
    "layer norm": {"layer_norm": True},
    "shifts": {"random_shift": 1},
    "brightness": {"random_brightness": 0.05},
    "annealing": {"n_step_start": 5, "gamma_start": 0.5, "anneal_steps": 200},
    "ema": {"target_every": 0, "tau": 0.1, "act_with_target": True},
    "decay": {"weight_decay": 0.1},
    "ratio": {"replay_ratio": 0.3},
    "spr": {"spr_weight": 1, "spr_steps": 2},
    "resets": {"reset_every": 160},
}
ALL = {name: x for own in SWITCHES.values() for name, x in own.items()} | {"reset_every": 80}


def test_c51_projects_the_moved_distribution():
    """Of the atoms -2..2, a half on -2 and on 1 become 0 and 1.5. A terminal -1 is certain."""
    model = linear_trainer("dqn", distribution="c51", atoms=5, value_limit=2).policy.value_model
    following = T([[0.5, 0, 0, 0.5, 0]] * 2).log()
    found = model.target_probabilities(two_transitions([[0], [1]]), following, None)
    assert found.tolist() == [[0, 0, 0.5, 0.25, 0.25], [0, 1, 0, 0, 0]]


def test_hl_gauss_integrates_a_gaussian_over_the_bins():
    model = linear_trainer("dqn", distribution="hl-gauss", atoms=21, value_limit=10).policy.value_model
    found = model.target_probabilities(None, None, T([0.0, 2.3, 50.0]))
    assert found[0, 10] == pytest.approx(math.erf(0.5 / 0.75 / math.sqrt(2)))
    assert (found @ model.atoms)[:2].tolist() == pytest.approx([0, 2.3], abs=1e-3)
    assert (found[2].argmax(), found[2].sum()) == (20, pytest.approx(1))


def test_the_loss_of_a_distribution_is_its_cross_entropy():
    """Uniform over three atoms; and for the second step, 2/3 on the atom that its reward is."""
    trainer = linear_trainer("dqn", distribution="c51", atoms=3, value_limit=1, dueling=False)
    set_linear(trainer.policy.actions, [[0.0]] * 6, [0, 0, 0, math.log(4), 0.0, 0])
    _, losses = trainer.update(two_transitions([[0], [1]]), trainer.update_context())
    assert losses.tolist() == pytest.approx([math.log(3), math.log(1.5)])


@pytest.mark.parametrize(("method", "distribution"), [("drqn", "c51"), ("dqn", "hl-gauss")])
def test_the_atoms_widen_until_the_returns_fit(method, distribution):
    wrappers = [lambda env: TransformReward(env, lambda x: 18 * x)]
    options = {"steps": 1300, "lr": "linear:0.05:0", "eval_every": 0, "distribution": distribution}
    run = train(method, PaysObservation, wrappers=wrappers, **options)
    assert metrics(run)[-1]["train/value_limit"] == pytest.approx(10 * 1.25**3)
    assert okulo.load(run).value(np.float32([[1], [-1]])) == pytest.approx([18, -18], abs=0.5)


def test_returns_beyond_a_fixed_limit_get_a_warning():
    with pytest.warns(okulo.OkuloWarning, match="Returns lie beyond --value-limit 0.5"):
        train("dqn", TimeLimited, distribution="c51", value_limit=0.5, steps=300)


def test_the_horizon_is_annealed_in_equal_ratios_and_again_after_a_reset():
    options = {"n_step_start": 16, "n_step": 1, "gamma_start": 0.9, "gamma": 0.999, "anneal_steps": 100}
    trainer = make_trainer("dqn", WALK, **options, learning_starts=50, reset_every=300, steps=1000)
    found = {}
    for trainer.steps in (0, 100, 150, 299, 300, 350, 600, 900):
        found[trainer.steps] = trainer.horizon()
    start, middle, end = (pytest.approx(x) for x in ((16, 0.9), (4, 0.99), (1, 0.999)))
    assert list(found.values()) == [start, middle, end, end, start, middle, start, end]


def test_a_reset_renews_the_later_layers_and_keeps_a_share_of_the_encoder():
    weights = {}
    for keep in (0, 0.25, 1):
        trainer = make_trainer("dqn", CATCH, reset_every=64, reset_keep=keep, steps=200, lr=0.01)
        before = work_until(trainer, 62).policy.actions.weight.clone()
        work_until(trainer, 64)
        assert (trainer.policy.actions.weight - before).abs().mean() > 0.05
        assert trainer.policy.actions.weight.allclose(trainer.target.network.actions.weight)
        assert not trainer.optimizer.state_dict()["mean"].any()
        weights[keep] = flat(trainer.policy.encoder)
    assert not weights[0].allclose(weights[1])
    assert weights[0.25].allclose(0.75 * weights[0] + 0.25 * weights[1], atol=1e-6)


def test_a_reset_interval_that_leaves_no_reset_gets_a_warning():
    with pytest.warns(okulo.OkuloWarning, match="makes no reset in 256 steps"):
        train("dqn", WALK, reset_every=1000)


@pytest.mark.parametrize(("ratio", "updates"), [(0.25, 25), (3, 300)])
def test_a_replay_ratio_is_updates_for_each_step(ratio, updates):
    trainer = work_until(make_trainer("dqn", WALK, replay_ratio=ratio), 100)
    before = trainer.updates
    assert work_until(trainer, 200).updates - before == updates


def test_the_target_that_acts_is_the_one_that_is_saved_and_carried():
    """It hardly moves, and the online network does."""
    options = SWITCHES["ema"] | {"tau": 1e-9, "lr": 0.01}
    trainer = make_trainer("dqn", WALK, **options)
    first = trainer.policy.actions.weight.clone()
    assert not work_until(trainer, 64).online.actions.weight.allclose(first)
    saved = okulo.load(train("dqn", WALK, **options), "last")
    assert saved.actions.weight.allclose(first)
    assert saved.preprocess.parts[0].moments.count == 256
    tuned = train("dqn", WALK, "tuned", **options | {"lr": 1e-12, "tau": 1}, init_from="run", seed=1)
    assert okulo.load(tuned).actions.weight.allclose(first)


def test_what_spr_predicts_are_the_next_steps_of_the_same_episode():
    trainer = work_until(make_trainer("dqn", Counter, spr_weight=1, spr_steps=4, buffer_size=60), 200)
    drawn = trainer.replay.sample(200, 1, 1, trainer.rng)
    futures = trainer.batch_of(drawn).futures
    episodes, times = drawn.observations["observation"].T
    for ahead, later in enumerate(futures.inputs["observation"].view(4, 200, 2).numpy(), 1):
        exists = futures.exist[ahead - 1].numpy()
        assert not (exists & (times + ahead > Counter.length(episodes))).any()
        assert exists.any()
        assert np.array_equal(later[exists], np.stack([episodes, times + ahead], 1)[exists])
    assert futures.actions[0].equal(torch.from_numpy(drawn.actions))


def test_spr_learns_to_predict():
    options = {"spr_weight": 1, "spr_steps": 2, "lr": 0.003, "batch_size": 16, "steps": 400, "eval_every": 0}
    losses = [row["train/spr_loss"] for row in metrics(train("dqn", CATCH, **options))]
    assert losses[-1] < losses[0] / 3


class Sides(PaysObservation):
    """A picture shows the side that pays in the second of two steps."""

    observation_space = spaces.Box(0, 255, (6, 6, 1), np.uint8)

    def observe(self):
        return np.tile(np.uint8([255, 255, 255, 0, 0, 0][:: int(self.coin)])[:, None], (6, 1, 1)) >> self.time

    def outcome(self, choice):
        return choice * self.coin * (self.time == 2), self.time == 2, False


@pytest.mark.parametrize("name", SWITCHES)
def test_each_switch_changes_the_run_and_still_learns(name):
    options = {"steps": 320, "lr": 0.01, "gamma": 0.9, "n_step": 1, "num_envs": 4, "train_every": 4}
    switched = work_until(make_trainer("dqn", Sides, **options | SWITCHES[name]), 320).policy
    plain = work_until(make_trainer("dqn", Sides, **options), 320).policy
    assert not plain.dense.layers[0].weight.equal(switched.dense.layers[0].weight)
    env = Sides()
    for env.coin in (-1, 1):
        env.time = 1
        assert switched.act(env.observe()) == (env.coin > 0)


def test_with_every_switch_a_killed_run_goes_on_exactly():
    class Failing(okulo.Callback):
        def on_log(self, event):
            assert event.step < 192

    options = ALL | {"prioritized": True, "batch_size": 8, "checkpoint_every": 64, "noisy": True}
    train("dqn", CATCH, "whole", **options)
    with pytest.raises(okulo.OkuloError):
        train("dqn", CATCH, "parts", callbacks=[Failing()], **options)
    okulo.resume("parts", progress=False)
    assert_same_run("whole", "parts")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"random_shift": 2}, "--random-shift needs images"),
        ({"atoms": 11}, "--atoms has no effect without --distribution"),
        ({"distribution": "c51", "loss": "huber"}, "--loss has no effect with --distribution"),
        ({"anneal_steps": 5}, "without --n-step-start or --gamma-start"),
        ({"replay_ratio": 2, "gradient_steps": 2}, "no effect with --replay-ratio"),
        ({"spr_weight": 1, "hidden_sizes": "none"}, "needs a dense layer"),
    ],
)
def test_a_switch_that_cannot_act_is_refused(options, message):
    with pytest.raises(okulo.UsageError, match=message):
        train("dqn", WALK, **options)


@pytest.mark.parametrize("preset", ["atari100k", "der", "drq", "spr", "bbf"])
def test_a_recipe_keeps_to_the_protocol_and_updates(preset):
    job = plan("dqn", "ALE/Breakout-v5", {}, preset=preset)
    values = job.config.values()
    assert [values[x] for x in ("steps", "sticky_actions", "fire_reset", "noop_max")] == [
        100_000,
        0,
        False,
        30,
    ]
    quick = {"steps": 12, "learning_starts": 12, "batch_size": 2, "buffer_size": 100, "eval_every": 0}
    quick |= {"hidden_sizes": "16", "reset_every": 0}
    run = okulo.train("dqn", "ALE/Breakout-v5", preset=preset, progress=False, **quick)
    assert metrics(run)[-1]["train/gradient_norm"] > 0
