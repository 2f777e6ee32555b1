"""Memories hold what happened, and nothing that crosses an episode's end."""

import numpy as np
import pytest
import torch
import toy_envs
from helpers import OFF_POLICY, make_trainer, toy, work_until
from hypothesis import given
from hypothesis import strategies as st
from toy_envs import Counter

from okulo.buffers.priorities import Priorities
from okulo.buffers.replay import Replay
from okulo.core.envs import Step
from okulo.core.settings.run import EnvSettings
from okulo.envs.source import EnvSource


def counters(num_envs, stack, seed=0):
    return EnvSource("counter", Counter, EnvSettings(num_envs=num_envs, frame_stack=stack)).for_training(seed)


def fill(replay, envs, steps):
    """The action taken at step t is t % 2. Returns the (episode, step) pairs that were acted from."""
    sources = []
    for _ in range(steps):
        observation, first = envs.observation, envs.first
        latest = observation["observation"].reshape(envs.num_envs, -1, 2)[:, -1].astype(int)
        actions = latest[:, 1:] % 2
        replay.add(observation, first, actions, envs.step(actions[:, 0]))
        sources += map(tuple, latest.tolist())
    return sources


def expected_stack(episode, step, size):
    return [[episode, max(0, step - age)] for age in reversed(range(size))]


def check(drawn, stack, n_step, gamma, newest):
    """`newest` holds the (episode, step) of each env now: windows end there too."""
    stacks, next_stacks = (
        x["observation"].reshape(-1, stack, 2).astype(int).tolist()
        for x in (drawn.observations, drawn.next_observations)
    )
    for index, seen in enumerate(stacks):
        episode, step = seen[-1]
        end = min(step + n_step, Counter.length(episode), newest.get(episode, 99))
        assert step < end
        assert seen == expected_stack(episode, step, stack)
        assert next_stacks[index] == expected_stack(episode, end, stack)
        assert drawn.rewards[index] == pytest.approx(
            sum(gamma**k * (step + k + 1) for k in range(end - step))
        )
        is_terminal = end == Counter.length(episode) and Counter.terminates(episode)
        assert drawn.discounts[index] == pytest.approx(0 if is_terminal else gamma ** (end - step))
    return {tuple(seen[-1]) for seen in stacks}


def now(envs):
    return dict(envs.observation["observation"].reshape(envs.num_envs, -1, 2)[:, -1].astype(int).tolist())


@given(
    num_envs=st.integers(1, 4),
    length=st.integers(1, 9),
    n_step=st.integers(1, 4),
    steps=st.integers(1, 90),
    seed=st.integers(0, 1000),
)
def test_every_window_is_true_and_stops_with_its_episode(num_envs, length, n_step, steps, seed):
    envs = counters(num_envs, 1, seed)
    replay = Replay(envs.spaces, num_envs, 40)
    fill(replay, envs, steps)
    drawn = replay.windows(10, length, n_step, 0.5, np.random.default_rng(seed))
    seen = drawn.observations["observation"].astype(int)[drawn.places]
    for window, (episode, start) in enumerate(seen[0].tolist()):
        last = min(Counter.length(episode), now(envs).get(episode, 99))
        assert drawn.real[:, window].tolist() == [start + time < last for time in range(length)]
        for time, step in enumerate(range(start, min(start + length, last))):
            end = min(step + n_step, last)
            is_terminal = end == Counter.length(episode) and Counter.terminates(episode)
            assert seen[time, window].tolist() == [episode, step]
            assert seen[drawn.ends[time, window], window].tolist() == [episode, end]
            assert drawn.actions[time, window] == step % 2
            assert drawn.rewards[time, window] == sum(0.5**k * (step + k + 1) for k in range(end - step))
            assert drawn.discounts[time, window] == (0 if is_terminal else 0.5 ** (end - step))


@given(
    num_envs=st.integers(1, 4),
    stack=st.integers(1, 4),
    n_step=st.integers(1, 5),
    capacity=st.integers(24, 60),
    steps=st.integers(1, 90),
    alpha=st.sampled_from([None, 0.6]),
    seed=st.integers(0, 1000),
)
def test_every_sample_is_true_also_after_wrapping(num_envs, stack, n_step, capacity, steps, alpha, seed):
    envs = counters(num_envs, stack, seed)
    replay = Replay(envs.spaces, num_envs, capacity, alpha)
    sources = fill(replay, envs, steps)
    drawn = replay.sample(1000, n_step, 0.5, np.random.default_rng(seed))
    found = check(drawn, stack, n_step, 0.5, now(envs))
    assert np.array_equal(drawn.actions[:, 0], drawn.observations["observation"].reshape(1000, -1)[:, -1] % 2)
    # A step takes at most two rows, so at least the latest steps are there, and no very old ones.
    assert set(sources[-max(num_envs, (capacity // 2 // num_envs - 1) * num_envs) :]) <= found
    assert found <= set(sources[-capacity - num_envs :])


@given(st.integers(1, 3), st.integers(1, 4), st.integers(0, 70), st.sampled_from([None, 0.6]))
def test_a_restored_memory_goes_on_identically(num_envs, stack, steps, alpha):
    results = []
    for restored in (False, True):
        envs = counters(num_envs, stack)
        replay = Replay(envs.spaces, num_envs, 40, alpha)
        fill(replay, envs, steps)
        if restored:
            state, replay = replay.state_dict(), Replay(envs.spaces, num_envs, 40, alpha)
            replay.load_state_dict(state)
        fill(replay, envs, 3)
        results.append(replay.sample(200, 3, 0.9, np.random.default_rng(0)))
    np.testing.assert_equal(*map(tuple, results))


@pytest.mark.parametrize("method", OFF_POLICY)
def test_agents_store_no_step_across_an_end(method):
    trainer = make_trainer(method, toy(Counter, method), frame_stack=3, buffer_size=50, learning_starts=10**4)
    work_until(trainer, 300)
    check(trainer.replay.sample(500, 3, 0.5, trainer.rng), 3, 3, 0.5, now(trainer.envs))


@pytest.mark.parametrize("method", ["ppo", "a2c"])
@pytest.mark.usefixtures("without_kinds")
def test_rollout_returns_stop_at_an_end_and_bootstrap_from_the_true_last_observation(method):
    """The value is set to 100 x the step. At lambda 1, a return is then known from the episode alone."""
    trainer = make_trainer(method, Counter, hidden_sizes="none", frame_stack=2, gamma=0.5, gae_lambda=1)
    with torch.no_grad():
        trainer.policy.value_head.weight.copy_(torch.tensor([[0.0, 0.0, 0.0, 100.0]]))
    for _ in range(3):
        steps = trainer.collector.collect(trainer.settings).steps
        newest = now(trainer.envs)
        for seen, found in zip(
            steps.inputs["observation"].int().tolist(), steps.returns.tolist(), strict=True
        ):
            episode, step = seen[-1]
            end = min(Counter.length(episode), newest.get(episode, 99))
            is_terminal = end == Counter.length(episode) and Counter.terminates(episode)
            expected = sum(0.5**k * (step + k + 1) for k in range(end - step))
            assert seen == expected_stack(episode, step, 2)
            assert found == pytest.approx(
                expected + (not is_terminal) * 0.5 ** (end - step) * 100 * end, abs=1e-3
            )


def test_reinforce_keeps_whole_episodes_apart():
    trainer = work_until(make_trainer("reinforce", Counter, num_envs=3, batch_episodes=10**6), 90)
    observations, _, rewards, last = trainer.buffer.take()
    episodes = np.split(observations["observation"].astype(int), np.flatnonzero(last)[:-1] + 1)
    assert len(episodes) > 10
    for seen in episodes:
        assert seen.tolist() == [[seen[0, 0], step] for step in range(Counter.length(seen[0, 0]))]
    assert np.array_equal(rewards, observations["observation"][:, 1] + 1)


def test_an_episode_may_open_with_a_stack_of_different_frames():
    replay = Replay(counters(2, 3).spaces, 2, 20)
    frames = np.float32([[[1, 1, 2], [1, 2, 3]], [[5, 6, 6], [6, 6, 7]]])[..., None].repeat(2, -1)
    step = Step({"observation": frames[:, 1]}, np.float32([0, 1]), *np.zeros((2, 2), bool), [])
    replay.add({"observation": frames[:, 0]}, np.ones(2, bool), np.zeros((2, 1), int), step)
    drawn = replay.sample(20, 1, 0.9, np.random.default_rng(0))
    assert np.array_equal(drawn.observations["observation"], frames[drawn.rewards.astype(int), 0])
    assert np.array_equal(drawn.next_observations["observation"], frames[drawn.rewards.astype(int), 1])


def test_each_atari_frame_is_stored_once():
    trainer = make_trainer("dqn", "ALE/Pong-v5", buffer_size=100_000, num_envs=1, learning_starts=10**4)
    ring = work_until(trainer, 50).replay._ring
    assert ring.count == 50 + 1
    assert ring.columns["frame/observation"].shape[1:] == (84, 84)
    assert sum(column.nbytes for column in ring.columns.values()) < 0.72e9


@pytest.mark.parametrize("size", [5, 33, 70_000])
def test_sample_counts_follow_the_priorities(size):
    priorities, slots = Priorities(size, alpha=0.5), np.array([0, 1, size // 2, size - 1])
    priorities.update(slots, np.float32([1, -4, 9, 16]))
    drawn = priorities.sample(10_000, np.random.default_rng(0))
    assert [np.mean(drawn == slot) for slot in slots] == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.002)
    assert priorities.weights(slots, beta=0.5) == pytest.approx(np.array([1, 2, 3, 4]) ** -0.5)
    priorities.admit(np.array([3]), retired=slots[1:])
    assert np.mean(priorities.sample(10_000, np.random.default_rng(0)) == 3) == pytest.approx(0.8, abs=0.002)


@pytest.mark.parametrize("method", OFF_POLICY)
def test_agents_replay_what_surprises_them(method):
    """Steps pay 0 or 1. Told that only the 1s surprise, an agent draws only those."""
    settings = {"prioritized": True, "priority_alpha": 1, "batch_size": 64, "n_step": 1}
    settings |= {"sequence_steps": 1} if method == "drqn" else {}
    trainer = make_trainer(method, toy(toy_envs.PaysLater, method), **settings)
    batches = []
    trainer._update = lambda batch, *_: batches.append(batch) or ({}, batch.rewards + 0.01)
    trainer.td_loss = lambda batch, *_: (None, *trainer._update(batch))  # drqn's way in
    trainer.descend = lambda *_: {}
    work_until(trainer, 200)
    rewards, weights = (
        torch.cat([getattr(batch, name) for batch in batches[20:]]) for name in ("rewards", "weights")
    )
    assert rewards.mean() > 0.95
    assert float(weights[rewards == 1].min()) == pytest.approx(0.01**0.4, rel=0.02)  # beside a rare 0
