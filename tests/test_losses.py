"""Losses, returns and distributions against numbers worked by hand.

A [B] minus a [B, 1] broadcasts to [B, B] without complaint, and gives none of these numbers.
"""

import math

import numpy as np
import pytest
import torch
import toy_envs
from helpers import make_trainer, toy
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from okulo.buffers.returns import discounted_sums, generalized_advantages
from okulo.core import RolloutBatch
from okulo.core.settings.agents import AgentSettings
from okulo.core.workers import Workers
from okulo.methods.common import off_policy
from okulo.methods.common.exploration import ActionNoise, RandomActions
from okulo.methods.ddpg.settings import DDPGSettings
from okulo.nn.dense import Dense
from okulo.nn.distributions import Categorical, Gaussian, squashed_sample
from okulo.nn.moments import RunningMoments
from okulo.nn.optimizer import Optimizer

T = torch.tensor


def set_linear(layer, weight, bias):
    with torch.no_grad():
        layer.weight.copy_(T(weight))
        layer.bias.copy_(T(bias))


def linear_trainer(method, **settings):
    """With no hidden layers, each network is one linear map that a test can set."""
    return make_trainer(method, toy(toy_envs.PaysOne, method), hidden_sizes="none", **settings)


def two_transitions(actions, weights=(1.0, 1.0)):
    """From 1 to 3 with reward 1 and discount 0.5; from 2 to 4 with reward -1, terminal."""
    observations, next_observations = ({"observation": T(x)} for x in ([[1.0], [2.0]], [[3.0], [4.0]]))
    return off_policy.ReplayBatch(
        observations, T(actions), T([1.0, -1.0]), T([0.5, 0.0]), next_observations, T(weights)
    )


def test_gae_by_hand():
    """Step 1 is truncated: it bootstraps from 8 and takes nothing from step 2. Step 3 is terminal."""
    rewards, values, next_values = np.float32([[1, 2, 3, 4], [1, 2, 1, 2], [2, 8, 2, 100]])
    terminated, truncated = np.array([[0, 0, 0, 1], [0, 1, 0, 0]], bool)
    advantages = generalized_advantages(
        rewards, values, next_values, terminated, truncated, gamma=0.5, gae_lambda=0.5
    )
    assert advantages.tolist() == [1 + 0.25 * 4, 4, 3 + 0.25 * 2, 2]


@given(st.integers(0, 2**32), st.integers(1, 12), st.floats(0, 1), st.floats(0, 1))
def test_gae_is_its_definition(seed, length, gamma, gae_lambda):
    rng = np.random.default_rng(seed)
    rewards, values, next_values = rng.normal(size=(3, length, 3)).astype(np.float32)
    terminated, truncated = rng.random((2, length, 3)) < 0.2
    found = generalized_advantages(
        rewards, values, next_values, terminated, truncated, gamma=gamma, gae_lambda=gae_lambda
    )
    for time, env in np.ndindex(length, 3):
        expected = 0.0
        for later in range(time, length):
            bootstrap = 0 if terminated[later, env] else gamma * next_values[later, env]
            expected += (gamma * gae_lambda) ** (later - time) * (
                rewards[later, env] + bootstrap - values[later, env]
            )
            if terminated[later, env] or truncated[later, env]:
                break
        assert found[time, env] == pytest.approx(expected, abs=1e-4)


def test_discounted_sums_stop_at_a_zero():
    assert discounted_sums(np.float32([1, 2, 4, 8]), np.float32([0.5, 0, 0.5, 0])).tolist() == [2, 2, 8, 8]


def ppo_terms(count, value_clip=0, **columns):
    """Those of a policy that gives every action the chance 1/2, and values an observation as itself."""
    trainer = linear_trainer("ppo", value_clip=value_clip)
    set_linear(trainer.policy.head.linear, [[0.0], [0.0]], [0.0, 0.0])
    set_linear(trainer.policy.value, [[1.0]], [0.0])
    zeros = torch.zeros(count)
    inputs = {"observation": columns.pop("observations", zeros)[:, None]}
    batch = RolloutBatch(inputs, torch.empty(count, 0), zeros.bool(), zeros.long()[:, None], *[zeros] * 4)
    return trainer.loss(batch._replace(**columns), 0.2)[1]


def test_clipped_surrogate_by_hand():
    terms = ppo_terms(
        4, log_probs=(0.5 / T([1.5, 0.5, 1.5, 0.5])).log(), advantages=T([1.0, 1.0, -1.0, -1.0])
    )
    assert terms["policy_loss"].item() == pytest.approx(-(1.2 + 0.5 - 1.5 - 0.8) / 4)


@pytest.mark.parametrize("method", ["ppo", "a2c"])
def test_actor_critic_loss_by_hand(method):
    trainer = linear_trainer(method, normalize_advantages=False, entropy_coef=0.1, value_coef=0.5)
    set_linear(trainer.policy.head.linear, [[0.0], [0.0]], [0.0, math.log(3)])  # probabilities 1/4 and 3/4
    set_linear(trainer.policy.value, [[1.0]], [0.0])
    batch = RolloutBatch(
        inputs={"observation": T([[1.0], [2.0]])},
        rnn_state=torch.empty(2, 0),
        first=T([True, True]),
        actions=T([[0], [1]]),
        log_probs=T([0.5, 0.5]).log(),
        advantages=T([1.0, 2.0]),
        returns=T([2.0, 5.0]),
        values=T([1.0, 3.0]),
    )
    if method == "ppo":
        loss, policy_loss = trainer.loss(batch, 0.2)[0], -(0.5 * 1 + 1.2 * 2) / 2
    else:
        loss, policy_loss = trainer.loss(batch)[0], -(math.log(0.25) + 2 * math.log(0.75)) / 2
    entropy = -(0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert loss.item() == pytest.approx(policy_loss + 0.5 * (1 + 9) / 2 - 0.1 * entropy)


def test_reinforce_loss_by_hand():
    """One episode paying 0 then 1. Its returns 0.5 and 1 standardise to -1/sqrt(2) and 1/sqrt(2)."""
    trainer = make_trainer(
        "reinforce", toy_envs.PaysLater, hidden_sizes="none", num_envs=1, batch_episodes=1, gamma=0.5
    )
    set_linear(trainer.policy.head.linear, [[0.0], [1.0]], [0.0, 0.3])  # the odds of action 1 are e^(s + 0.3)
    play, taken = trainer.play, []
    trainer.play = lambda actions: taken.append(actions.item()) or play(actions)
    trainer.train_step()
    loss = trainer.train_step().metrics["policy_loss"]
    first, second = (
        a * (s + 0.3) - math.log(1 + math.exp(s + 0.3)) for a, s in zip(taken, (-1, 1), strict=True)
    )
    assert loss == pytest.approx(-(second - first) / math.sqrt(2) / 2, rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "errors", "loss"),
    [
        ({"double": False}, [1 - (1 + 0.5 * 10), 4 + 1], (4.5 + 0.5 * 4.5) / 2),
        ({"double": True}, [1 - (1 + 0.5 * 3), 4 + 1], (1.0 + 0.5 * 4.5) / 2),
        ({"double": True, "loss": "squared"}, [-1.5, 5], (2.25 + 0.5 * 25) / 2),
    ],
)
def test_dqn_loss_by_hand(settings, errors, loss):
    trainer = linear_trainer("dqn", **settings)
    set_linear(trainer.policy.actions, [[1.0], [2.0]], [0.0, 0.0])  # Q = (s, 2s)
    set_linear(trainer.target.network.actions, [[0.0], [1.0]], [10.0, 0.0])  # target Q = (10, s)
    metrics, found = trainer.update(two_transitions([[0], [1]], weights=(1.0, 0.5)), trainer.update_context())
    assert found.tolist() == errors
    assert metrics["value_loss"].item() == pytest.approx(loss)


def test_dueling_centres_the_advantages():
    policy = linear_trainer("dqn", dueling=True).policy
    set_linear(policy.actions, [[1.0], [3.0]], [0.0, 0.0])
    set_linear(policy.value, [[10.0]], [0.0])
    assert policy({"observation": T([[1.0], [2.0]])}).tolist() == [[9, 11], [18, 22]]


def set_critics(critics):
    """Q1 = s + a and Q2 = s - 1"""
    for estimate, numbers in zip(
        critics.estimates, [([[1.0, 1.0]], [0.0]), ([[1.0, 0.0]], [-1.0])], strict=False
    ):
        set_linear(estimate[1], *numbers)


@pytest.mark.parametrize(
    ("method", "settings", "value_loss"),
    [
        # Targets 1 + 0.5 (3 + 0.5) and -1, against Q1 = 1.5 and 1.
        ("ddpg", {}, (1.25**2 + 2**2) / 2),
        # Targets 1 + 0.5 min(3.5, 2) and -1, against that Q1 and Q2 = 0 and 1.
        ("td3", {"target_noise": 0, "policy_delay": 1}, (0.5**2 + 2**2) / 2 + (2**2 + 2**2) / 2),
    ],
)
def test_deterministic_losses_by_hand(method, settings, value_loss):
    trainer = linear_trainer(method, lr=1e-12, **settings)
    set_critics(trainer.critics)
    set_critics(trainer.target_critics.network)
    set_linear(trainer.policy.head, [[0.0]], [math.atanh(0.25)])
    set_linear(trainer.target_actor.network.head, [[0.0]], [math.atanh(0.5)])
    metrics, _ = trainer.update(two_transitions([[0.5], [-1.0]]), trainer.update_context())
    assert metrics["value_loss"].item() == pytest.approx(value_loss)
    assert metrics["policy_loss"].item() == pytest.approx(-(1.25 + 2.25) / 2)


def test_sac_losses_by_hand(monkeypatch):
    """The policy is N(0, 1) and the noise 0, so a = 0 with log-probability -log sqrt(2 pi)."""
    monkeypatch.setattr("okulo.nn.continuous.normal", lambda rng, shape, device: torch.zeros(shape))
    trainer = linear_trainer("sac", lr=1e-12, entropy_coef=0.2)
    set_critics(trainer.critics)
    set_critics(trainer.target_critics.network)
    set_linear(trainer.policy.head, [[0.0], [0.0]], [0.0, 0.0])
    metrics, _ = trainer.update(two_transitions([[0.5], [-1.0]]), trainer.update_context())
    bonus = 0.2 * math.log(math.sqrt(2 * math.pi))
    target = 1 + 0.5 * (2 + bonus)
    assert metrics["value_loss"].item() == pytest.approx(((1.5 - target) ** 2 + 4 + target**2 + 4) / 2)
    assert metrics["policy_loss"].item() == pytest.approx(-bonus - (0 + 1) / 2)


@pytest.mark.parametrize(("mean", "log_std"), [(0.0, 0.0), (1.5, -1.0), (-0.5, 0.5)])
def test_squashed_density_integrates_to_one(mean, log_std):
    noise = torch.linspace(-6, 6, 20_001, dtype=torch.float64)[:, None]
    actions, log_probs = squashed_sample(
        T([[mean, log_std]], dtype=torch.float64).expand(len(noise), 2), noise
    )
    assert float(torch.trapezoid(log_probs.exp(), actions[:, 0])) == pytest.approx(1, abs=1e-3)


def test_squashed_log_probability_stays_finite_at_the_bounds():
    assert squashed_sample(T([[50.0, 0.0]]), T([[0.0]]))[1].isfinite().all()


@torch.no_grad()
def test_heads_agree_with_torch_distributions():
    rng, features = np.random.default_rng(0), torch.randn(5, 4, generator=torch.Generator().manual_seed(0))
    head = Gaussian(4, 2)
    head.log_std.copy_(T([0.3, -0.7]))
    means = head(features)
    actions, reference = (
        head.sample(means, head.noise(rng, 5)),
        torch.distributions.Normal(means, head.log_std.exp()),
    )
    torch.testing.assert_close(head.log_prob(means, actions), reference.log_prob(actions).sum(1))
    torch.testing.assert_close(head.entropy(means), reference.entropy().sum(1).mean())

    head = Categorical(4, (2, 3))
    logits = head(features)
    actions = head.sample(logits, head.noise(rng, 5))
    two, three = (torch.distributions.Categorical(logits=x) for x in (logits[:, 0, :2], logits[:, 1]))
    torch.testing.assert_close(
        head.log_prob(logits, actions), two.log_prob(actions[:, 0]) + three.log_prob(actions[:, 1])
    )
    torch.testing.assert_close(head.entropy(logits), (two.entropy() + three.entropy()).mean())


@pytest.mark.parametrize(("temperature", "share"), [(0, 1), (0.5, 0.9), (1, 0.75)])
@pytest.mark.parametrize("method", ["ppo", "dqn"])
def test_temperature_divides_the_logits(method, temperature, share):
    policy = linear_trainer(method).policy
    set_linear(policy.head.linear if method == "ppo" else policy.actions, [[0.0], [0.0]], [0.0, math.log(3)])
    batch, rng = {"observation": np.ones((20_000, 1), np.float32)}, np.random.default_rng(0)
    actions, _ = policy.act_in_batch(batch, np.ones(20_000, bool), None, temperature, rng)
    assert actions.mean() == pytest.approx(share, abs=0.01)


@torch.no_grad()
def test_a_noisy_layer_has_the_papers_weights():
    layer, x = Dense(3, 2, noisy_std=0.5), T([[1.0, -2.0, 0.5]])
    noise = torch.from_numpy(np.random.default_rng(0).standard_normal(5, np.float32))
    before, after = (noise.sign() * noise.abs().sqrt()).split([3, 2])
    std = 0.5 / math.sqrt(3)
    expected = x @ (layer.weight + std * torch.outer(after, before)).T + layer.bias + std * after
    torch.testing.assert_close(layer(x, np.random.default_rng(0)), expected)
    torch.testing.assert_close(layer(x), x @ layer.weight.T + layer.bias)


@pytest.mark.parametrize(("kind", "correlation"), [("gaussian", 0), ("ou", 0.85)])
def test_action_noise_has_its_deviation_and_forgets_between_episodes(kind, correlation):
    noise, rng, settings = ActionNoise(20_000, 1), np.random.default_rng(0), DDPGSettings(noise=kind)
    draws = [
        noise.add(torch.zeros(20_000, 1), 0.1, np.full(20_000, first), settings, rng)[:, 0]
        for first in (True, False, True)
    ]
    assert np.std(draws, axis=1) == pytest.approx(0.1, rel=0.03)
    assert np.corrcoef(draws)[1, [0, 2]] == pytest.approx([correlation, 0], abs=0.03)


@pytest.mark.parametrize(("longest", "opens", "share"), [(1, False, 0.2), (7, False, 0.5), (7, True, 0.2)])
def test_epsilon_is_the_chance_of_starting_a_random_action(longest, opens, share):
    """Held for 4 steps on average, random actions fill 0.2 x 4 of every 0.2 x 4 + 0.8 steps."""
    random, rng = RandomActions(20_000, 3), np.random.default_rng(0)
    for _ in range(40):
        actions, taken = random.draw(0.2, longest, np.full(20_000, opens), rng)
    assert taken.mean() == pytest.approx(share, abs=0.01)
    assert np.bincount(actions[taken]) / taken.sum() == pytest.approx(1 / 3, abs=0.02)


@pytest.mark.parametrize("kind", ["adam", "rmsprop"])
def test_the_flat_optimizer_is_torchs(kind):
    torch.manual_seed(0)
    ours, theirs = (nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)) for _ in range(2))
    theirs.load_state_dict(ours.state_dict())
    optimizer, settings = Optimizer(ours, Workers()), AgentSettings(optimizer=kind, max_grad_norm=0.5)
    reference = (torch.optim.Adam if kind == "adam" else torch.optim.RMSprop)(
        theirs.parameters(), 0.01, eps=1e-5
    )
    for x in torch.randn(20, 16, 3):
        norm = optimizer.step((ours(x) - 1).square().mean(), 0.01, settings)
        reference.zero_grad()
        (theirs(x) - 1).square().mean().backward()
        torch.testing.assert_close(norm, nn.utils.clip_grad_norm_(theirs.parameters(), 0.5))
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@given(st.lists(st.integers(1, 30), min_size=1, max_size=6))
def test_running_moments_are_those_of_all_batches(sizes):
    data = 3 * torch.randn(sum(sizes), 2, generator=torch.Generator().manual_seed(0)) + 100
    moments = RunningMoments((2,))
    for batch in data.split(sizes):
        moments.update(batch, Workers())
    torch.testing.assert_close(moments.mean, data.mean(0))
    torch.testing.assert_close(moments.variance, data.var(0, correction=0), rtol=1e-3, atol=1e-3)


def test_rewards_are_scaled_by_the_deviation_of_returns():
    """Episodes pay 0 then 1, so discounted rewards so far are 0 and 1, with deviation 0.5."""
    trainer = make_trainer("a2c", toy_envs.PaysLater, normalize_rewards=True, gamma=0.9)
    returns = trainer.collector.collect(trainer.settings).steps.returns.view(8, 4)
    torch.testing.assert_close(returns, T([1.8, 2.0]).repeat(4)[:, None].expand(8, 4))


def test_clipped_value_error_by_hand():
    """The first value has moved too far towards its return to gain more; the second has moved away."""
    values, before, returns = torch.tensor([[1.0, -1.0], [0.0, 0.0], [2.0, 2.0]])
    terms = ppo_terms(2, value_clip=0.5, observations=values, values=before, returns=returns)
    assert terms["value_loss"] == (1.5**2 + 3**2) / 2
