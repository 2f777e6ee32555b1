"""Batches of envs: Catch, Gymnasium's, and those in other processes."""

import contextlib

import gymnasium
import numpy as np
import psutil
import pytest
import toy_envs
from gymnasium.utils.env_checker import check_env
from helpers import assert_same_run, train

import okulo
from okulo.config.planning import plan
from okulo.envs.cartpoles import CartPoles
from okulo.envs.catch import BALL_COLOUR, PADDLE_COLOUR, CatchEnvs


def envs_of(env, seed=0, **settings):
    return contextlib.closing(plan("ppo", env, {"num_envs": 3} | settings).source.for_training(seed))


def trace(envs, steps, seed=0):
    rng = np.random.default_rng(seed)
    return [
        (envs.observation, envs.first, tuple(envs.step(rng.integers(2, size=envs.num_envs))))
        for _ in range(steps)
    ]


def columns(screens, colour):
    return (screens == colour).all(-1).any(1)


@pytest.mark.filterwarnings("ignore:.*out of date")
def test_a_batch_of_cartpoles_plays_and_saves_as_single_ones_do():
    def play(envs, steps):
        """Half of them balance until the time limit, and the others fall."""
        for _ in range(steps):
            seen = envs.observation["observation"]
            actions = (seen[:, 2] + 0.5 * seen[:, 3] > 0) ^ (np.arange(6) < 3)
            yield envs.observation, envs.first, tuple(envs.step(actions.astype(np.int64)))

    def history(envs, other):
        found = [*play(envs, 150), envs.state_dict(), *play(envs, 70)]
        envs.restart(np.arange(6) % 2 == 0)
        found += [*play(envs, 9)]
        other.load_state_dict(envs.state_dict())
        return [*found, *play(other, 230), other.state_dict()]

    with (
        envs_of("CartPole-v0", num_envs=6) as batch,
        envs_of("CartPole-v0", num_envs=6, env_kwargs={"sutton_barto_reward": False}) as single,
        envs_of("CartPole-v0", num_envs=6) as new_batch,
        envs_of("CartPole-v0", num_envs=6, env_kwargs={"sutton_barto_reward": False}) as new_single,
    ):
        assert [isinstance(x.inner, CartPoles) for x in (batch, single)] == [True, False]
        expected = history(single, new_single)
        np.testing.assert_equal(history(batch, new_batch), expected)
    ends = np.array([x[2][2:4] for x in expected if isinstance(x, tuple)])
    assert ends.any((0, 2)).tolist() == [True, True]


def test_catch_is_a_gymnasium_env():
    check_env(gymnasium.make("okulo/Catch-v0", render_mode="rgb_array").unwrapped)


def test_catch_follows_its_rules():
    envs, rng = CatchEnvs(2000, seed=0), np.random.default_rng(0)
    balls = []
    for time in range(11):
        screens = envs.observation["observation"]
        assert (screens[:, 2 * time : 2 * time + 2] == BALL_COLOUR).all(-1).sum((1, 2)).tolist() == [4] * 2000
        assert (screens[:, 22:] == PADDLE_COLOUR).all(-1).sum((1, 2)).tolist() == [10] * 2000
        balls.append(columns(screens, BALL_COLOUR).argmax(1))
        step = envs.step(rng.integers(3, size=2000))
        assert step.terminated.all() == (time == 10) == bool(step.episodes) == step.reward.any()
    assert set(np.diff(balls, axis=0).ravel()) == {-2, -1, 0, 1, 2}
    covers_paddle = columns(step.next_observation["observation"], PADDLE_COLOUR).sum(1) < 5
    assert np.array_equal(step.reward, np.where(covers_paddle, 1, -1))
    assert covers_paddle.mean() == pytest.approx(0.25, abs=0.03)


def test_catch_can_be_played_perfectly():
    """Two frames give the drift; follow it through the bounces, and head for where the ball will land."""
    envs = CatchEnvs(2000, seed=1)
    for time in range(11):
        screens = envs.observation["observation"]
        ball, paddle = (columns(screens, colour).argmax(1) for colour in (BALL_COLOUR, PADDLE_COLOUR))
        landing = 22 - np.abs(22 - np.abs(ball + (11 - time) * envs._drift))
        step = envs.step(1 + np.sign(landing - 2 - paddle) * (np.abs(landing - 1.5 - paddle) > 1))
    assert step.reward.mean() == 1


def test_steps_are_gymnasiums_own():
    """Including the last observation of an episode, with no reset step in between."""
    with envs_of("CartPole-v1", num_envs=1) as envs:
        reference, ends = gymnasium.make("CartPole-v1"), 0
        for _ in range(60):
            if envs.first[0]:
                reference.reset()
                reference.unwrapped.state = envs.observation["observation"][0].astype(float)
            step, expected = envs.step(np.array([1])), reference.step(1)
            np.testing.assert_allclose(step.next_observation["observation"][0], expected[0], atol=1e-5)
            assert (step.reward[0], step.terminated[0], step.truncated[0]) == expected[1:4]
            ends += len(step.episodes)
        assert ends >= 5


def test_an_env_that_reuses_its_array_does_not_change_what_was_handed_out():
    class Reusing(toy_envs.TimeLimited):
        shared = None

        def observe(self):
            self.shared = np.zeros(1, np.float32) if self.shared is None else self.shared
            self.shared[:] = self.time
            return self.shared

    with envs_of(Reusing, num_envs=1) as envs:
        assert [step[0]["observation"].item() for _, _, step in trace(envs, 6)] == [1, 2, 3, 4, 5, 1]


@pytest.mark.parametrize("env", ["CartPole-v1", "Blackjack-v1", "FrozenLake-v1", "okulo/Catch-v0"])
def test_restored_envs_go_on_identically(env):
    with envs_of(env, frame_stack=2) as envs, envs_of(env, frame_stack=2) as restored:
        trace(envs, 37)
        restored.load_state_dict(envs.state_dict())
        np.testing.assert_equal(trace(restored, 50), trace(envs, 50))


def test_an_env_that_cannot_be_replayed_starts_new_episodes_with_a_warning():
    with (
        envs_of(toy_envs.Unseeded, frame_stack=2) as envs,
        envs_of(toy_envs.Unseeded, frame_stack=2) as restored,
    ):
        trace(envs, 2)
        with pytest.warns(okulo.OkuloWarning, match="resume is not exact"):
            restored.load_state_dict(envs.state_dict())
        assert restored.first.all()
        assert np.array_equal(*restored.observation["observation"].swapaxes(0, 1))


@pytest.mark.usefixtures("without_kinds")
def test_processes_change_nothing():
    train("dqn", lambda: gymnasium.make("CartPole-v1"), "here", num_envs=3, train_every=3, steps=384)
    for steps, processes in [(129, 2), (258, 0), (384, 1)]:
        settings = {"num_envs": 3, "train_every": 3, "steps": steps, "env_processes": processes}
        train("dqn", lambda: gymnasium.make("CartPole-v1"), "apart", **settings)
    assert_same_run("here", "apart")
    assert not [
        child for child in psutil.Process().children() if "okulo.core.children" in " ".join(child.cmdline())
    ]


@pytest.mark.parametrize("processes", [0, 2])
@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("raise", r"ZeroDivisionError: the simulator broke \(toy_envs.py, line \d+\)"),
        ("shape", r"shape \(1,\)"),
    ],
)
def test_an_exception_names_the_env_and_the_step(processes, fault, says):
    with pytest.raises(okulo.EnvError, match=f"toy_envs:Faulty-v0, env 0, at step 120: .*{says}"):
        train("ppo", "toy_envs:Faulty-v0", env_kwargs={"fault": fault}, env_processes=processes, eval_every=0)


def test_a_nan_reward_is_found_beneath_a_wrapper_that_hides_it():
    hide = [lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: 0.0)]
    with pytest.raises(okulo.EnvError, match=r"at step 120: .*reward of nan"):
        train("ppo", toy_envs.Faulty, wrappers=hide, eval_every=0)


def test_evaluation_uses_the_wrappers_of_training_or_says_that_it_does_not():
    mirror = [lambda env: gymnasium.wrappers.TransformObservation(env, np.negative, env.observation_space)]
    run = train("ppo", "toy_envs:Walk-v0", wrappers=mirror)
    with pytest.warns(okulo.OkuloWarning, match="without the wrappers"):
        bare = okulo.evaluate(run.path).scores
    assert okulo.evaluate(run).scores == okulo.evaluate(run.path, wrappers=mirror).scores != bare


def test_an_env_process_that_dies_is_reported():
    with pytest.raises(okulo.OkuloError, match="Env process 0 was killed by SIGKILL"):
        train("ppo", "toy_envs:Faulty-v0", env_kwargs="fault=die", env_processes=1, eval_every=0)


def test_an_episode_that_never_ends_is_cut_in_evaluation():
    with pytest.warns(okulo.OkuloWarning, match="cut"):
        run = train("dqn", "CliffWalking-v1", eval_max_steps=7)
    with pytest.warns(okulo.OkuloWarning, match="3 episodes were cut"):
        assert okulo.evaluate(run, 3).lengths == (7, 7, 7)
    with pytest.warns(okulo.OkuloWarning, match="cut"):
        assert okulo.evaluate(run, 1, eval_max_steps=9).lengths == (9,)
