"""Callbacks, kept checkpoints, early ends, fine-tuning, and evaluation on another env."""

import gymnasium
import numpy as np
import pytest
from helpers import AGENTS, assert_same_run, contents, flat, metrics, same_weights, train, walk
from toy_envs import PaysObservation

import okulo

WALK, BANDIT = "toy_envs:Walk-v0", "toy_envs:Bandit-v0"


class Listener(okulo.Callback):
    def __init__(self, ends=None, fails=None):
        self.heard, self.ends, self.fails = [], ends, fails

    def hear(self, kind, event):
        self.heard.append((kind, event.step, dict(event.metrics)))
        if (kind, event.step) == self.ends:
            event.end_run()
        if (kind, event.step) == self.fails:
            raise ValueError("the callback broke")

    def on_log(self, event):
        self.hear("log", event)

    def on_evaluation(self, event):
        self.hear("evaluation", event)

    def on_checkpoint(self, event):
        assert flat(okulo.load(event.path, event.step)).equal(flat(event.policy))
        self.hear("checkpoint", event)

    def steps(self, kind):
        return [step for own, step, _ in self.heard if own == kind]


def evaluated_steps(run):
    return [row["step"] for row in metrics(run) if "eval/mean" in row]


def test_a_callback_hears_of_everything_and_changes_nothing():
    listener = Listener()
    train("ppo", WALK, checkpoint_every=192, callbacks=[listener], lr=0.01)
    okulo.resume("run", steps=384, callbacks=[listener], progress=False)
    assert listener.steps("log") == [64, 128, 192, 256, 320, 384]
    assert listener.steps("evaluation") == [128, 256, 384]
    assert listener.steps("checkpoint") == [192, 256, 384]
    rows = [{k: x for k, x in row.items() if k != "steps_per_second"} for *_, row in listener.heard if row]
    assert rows == metrics("run")
    train("ppo", WALK, "alone", steps=384, lr=0.01)
    assert_same_run("run", "alone")


@pytest.mark.parametrize("ends", [("log", 64), ("evaluation", 128), ("checkpoint", 192)])
def test_a_run_that_a_callback_ends_is_finished(ends):
    run = train("ppo", WALK, checkpoint_every=192, callbacks=[Listener(ends)])
    assert run.steps == evaluated_steps(run)[-1] == ends[1]
    before = metrics(run)
    assert train("ppo", WALK, checkpoint_every=192).steps == okulo.resume(run).steps == ends[1]
    assert metrics(run) == before
    assert okulo.resume(run, steps=320, progress=False).steps == 320


def test_after_a_callback_fails_the_run_goes_on_from_its_checkpoint():
    with pytest.raises(okulo.OkuloError, match=r"Listener.on_log raised .*the callback broke.*step 192"):
        train("ppo", WALK, checkpoint_every=128, callbacks=[Listener(fails=("log", 192))])
    okulo.resume("run", progress=False)
    train("ppo", WALK, "whole")
    assert_same_run("run", "whole")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"callbacks": [print]}, "instances of okulo.Callback"),
        ({"callbacks": [Listener()], "copies": 2}, "one run"),
    ],
)
def test_callbacks_that_cannot_work_are_refused(options, message):
    with pytest.raises(okulo.UsageError, match=message):
        train("ppo", WALK, **options)


def test_a_kept_checkpoint_is_picked_by_its_step(cli):
    train("ppo", WALK, steps=384, checkpoint_every=64, keep_checkpoints=4, lr=0.01)
    train("ppo", WALK, "short", steps=192, lr=0.01)
    assert flat(okulo.load("run", 192)).equal(flat(okulo.load("short", "last")))
    assert okulo.evaluate("run", checkpoint=192).scores == okulo.evaluate("short", checkpoint="last").scores
    assert cli("eval", "run", "--checkpoint", 256)[0] == 0
    status, _, errors = cli("eval", "run", "--checkpoint", 64)
    assert status == 2
    assert "192" in errors


def test_vision_picks_a_checkpoint_by_its_step():
    sprites = "toy_envs:Sprites-v0"
    options = {"eval_every": 0, "log_every": 1, "checkpoint_every": 4, "lr": 0.01}
    train("transporter", sprites, "long", steps=12, keep_checkpoints="all", **options)
    train("transporter", sprites, "short", steps=4, **options)
    for out, vision in (("picked", "long@4"), ("same", "short"), ("latest", "long")):
        train("ppo", sprites, out, vision=vision, steps=64, eval_every=0)
    assert metrics("picked") == metrics("same") != metrics("latest")


def test_a_run_ends_at_its_target_score_until_that_is_lifted():
    run = train("ppo", BANDIT, steps=1024, lr=0.01, target_score=1)
    scores = [row["eval/mean"] for row in metrics(run) if "eval/mean" in row]
    assert scores == [-1] * (len(scores) - 1) + [1]
    assert run.steps == 128 * len(scores)
    with pytest.warns(okulo.OkuloWarning, match="--target-score none"):
        assert okulo.resume(run).steps == run.steps
    assert okulo.resume(run, target_score="none", progress=False).steps == 1024


def test_target_kl_ends_an_update_early():
    options = {"lr": 0.05, "epochs": 20, "steps": 64, "eval_every": 0}
    free, held = (metrics(train("ppo", WALK, str(x), target_kl=x, **options))[0] for x in (0, 0.002))
    assert held["train/approx_kl"] < free["train/approx_kl"] / 2
    train("ppo", WALK, "loose", target_kl=100, **options)
    assert same_weights("loose", "0")


def test_the_periodic_evaluation_can_play_another_env():
    usual = train("ppo", WALK, "usual")
    richer = train("ppo", WALK, "richer", eval_env_kwargs={"pay": 30})
    assert same_weights(usual, richer)
    assert richer.score == pytest.approx(10 * usual.score)
    other = train("ppo", WALK, "other", eval_env="task_envs:Telling-v0")
    assert metrics(other)[-1]["eval/mean_length"] == 3
    okulo.resume(other, steps=384, progress=False)
    assert metrics("other")[-1]["eval/mean_length"] == 3
    with pytest.raises(okulo.UsageError, match="the env of the periodic evaluation has"):
        train("ppo", WALK, "unfit", eval_env="CartPole-v1")


def test_by_default_evaluation_takes_a_tenth_of_the_steps_at_most():
    run = okulo.train("ppo", "Pendulum-v1", out="run", steps=40_000, epochs=1, progress=False)
    rows = [row for row in metrics(run) if "eval/mean" in row]
    assert len(rows) > 1
    assert rows[-1]["step"] == run.steps
    assert sum(5 * row["eval/mean_length"] for row in rows) <= 4000


@pytest.mark.parametrize("method", AGENTS)
def test_fine_tuning_starts_from_the_weights_and_the_normaliser(method):
    source = train(method, **walk(method), out="source", normalize_observations=True, lr=0.01)
    before = contents(source)
    run = train(method, **walk(method), init_from="source", lr=1e-12, steps=64, seed=1)
    old, new = okulo.load(source), okulo.load(run)
    for one, other in zip(old.parameters(), new.parameters(), strict=True):
        assert one.allclose(other, atol=1e-6)
    counts = [next(x for name, x in p.state_dict().items() if name.endswith("count")) for p in (old, new)]
    assert counts[1] > counts[0] >= 128
    assert contents(source) == before


def test_a_fine_tuned_run_goes_on_exactly_without_its_source(tmp_path):
    train("sac", **walk("sac"), out="source", keep_checkpoints="all", checkpoint_every=64)
    for out, steps in (("whole", 256), ("parts", 128)):
        train("sac", **walk("sac"), out=out, init_from="source@64", steps=steps)
    (tmp_path / "source").rename("gone")
    okulo.resume("parts", steps=256, progress=False)
    assert_same_run("whole", "parts")


@pytest.mark.parametrize(
    ("method", "env", "options", "message"),
    [
        ("ppo", "CartPole-v1", {}, "--init-from: .* is for .*, but CartPole-v1 has"),
        ("ppo", WALK, {"hidden_sizes": "8"}, "network of .* differs"),
        ("dqn", WALK, {}, "network of .* differs"),
        ("ppo", WALK, {"init_from": "nowhere"}, "nowhere"),
    ],
)
def test_a_source_that_does_not_fit_is_refused(tmp_path, method, env, options, message):
    train("ppo", WALK, "source")
    with pytest.raises(okulo.UsageError, match=message):
        train(method, env, **{"init_from": "source"} | options)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("options", [{}, {"lstm": True, "lstm_size": 8, "frame_stack": 2}])
def test_a_batch_is_played_like_its_rows(options):
    run = train("ppo", "CartPole-v1", lr=0.05, **options)
    together, alone = okulo.load(run), [okulo.load(run) for _ in range(3)]
    observations = np.random.default_rng(0).normal(size=(6, 3, 4)).astype(np.float32)
    for time, batch in enumerate(observations):
        first = [False, time == 3, False]
        if first[1]:
            alone[1].reset()
        for name in ("value", "probabilities", "act"):
            rows = [getattr(policy, name)(row) for policy, row in zip(alone, batch, strict=True)]
            assert getattr(together, name)(batch, first=first) == pytest.approx(np.array(rows), abs=1e-5)


@pytest.mark.parametrize(("method", "options"), [("ppo", {"normalize_rewards": True}), ("dqn", {})])
def test_a_value_is_in_the_units_of_the_rewards(method, options):
    tenfold = [lambda env: gymnasium.wrappers.TransformReward(env, lambda x: 10 * x)]
    options |= {"steps": 2500, "lr": "linear:0.03:0", "eval_every": 0}
    policy = okulo.load(train(method, PaysObservation, wrappers=tenfold, **options))
    assert policy.value(np.float32([[1], [-1]])) == pytest.approx([10, -10], abs=0.5)


def test_probabilities_are_those_of_sampled_actions():
    policy = okulo.load(train("ppo", BANDIT, lr=0.01))
    chances = policy.probabilities(np.ones(1, np.float32))
    policy.reset(seed=0)
    assert 0.6 < chances[1] < 0.99
    assert policy.act(np.ones((4000, 1), np.float32), temperature=1).mean() == pytest.approx(
        chances[1], abs=0.03
    )
    with pytest.raises(okulo.UsageError, match="for discrete actions"):
        okulo.load(train("ppo", **walk("sac"), out="continuous")).probabilities(np.ones(2, np.float32))
