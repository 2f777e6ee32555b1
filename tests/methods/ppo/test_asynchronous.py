"""PPO that collects one rollout while it learns from the one before."""

import copy
import threading
import time

import pytest
import torch
from helpers import assert_same_run, flat, make_trainer, train
from torch import nn

import okulo
from okulo.core.errors import UsageError
from okulo.core.machine import torch_threads
from okulo.methods.ppo.ppo import PPO

CATCH = "okulo/Catch-v0"


def before_each_call(monkeypatch, owner, name, action):
    inner = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: (action(), inner(*arguments))[1])


def test_it_learns_from_the_rollout_of_the_weights_one_update_ago(monkeypatch):
    trainer = make_trainer("ppo", CATCH, async_rollouts=True, lr=1e-2)
    learned, policies = [], []
    learn = trainer.learn
    monkeypatch.setattr(trainer, "learn", lambda x, *rest: (learned.append(x.whole()), learn(x, *rest))[1])
    for _ in range(5):
        policies.append(copy.deepcopy(trainer.policy))
        trainer.train_step()

    def has_played(policy, batch):
        log_probs = policy.head.log_prob(policy(batch.inputs, batch.rnn_state)[0], batch.actions)
        return torch.allclose(log_probs, batch.log_probs, atol=1e-6)

    players = [[index for index, x in enumerate(policies) if has_played(x, batch)] for batch in learned]
    assert players == [[0, 1], [0, 1], [2], [3]]  # the first step only collects


def test_the_envs_step_on_the_main_thread_while_it_learns(monkeypatch):
    trainer = make_trainer("ppo", CATCH, async_rollouts=True)
    trainer.train_step()
    both = threading.Barrier(2, timeout=30)
    threads = []

    def meet_once():
        if threading.current_thread() not in threads:
            threads.append(threading.current_thread())
            both.wait()

    before_each_call(monkeypatch, trainer, "learn", meet_once)
    before_each_call(monkeypatch, trainer.envs, "step", meet_once)
    assert "policy_loss" in trainer.train_step().metrics
    assert threading.main_thread() in threads


def test_no_result_depends_on_which_thread_is_slower(monkeypatch):
    settings = {"async_rollouts": True, "threads": 2, "normalize_rewards": True, "steps": 320}
    for slow in ("step_envs", "loss"):
        with monkeypatch.context() as patch:
            before_each_call(patch, PPO, slow, lambda: time.sleep(0.005))
            train("ppo", CATCH, out=slow, **settings)
    assert_same_run("step_envs", "loss")
    assert okulo.load("loss", "last").reward_scale > 0


@pytest.mark.parametrize("settings", [{}, {"lstm": True}, {"encoder": "resnet"}], ids=str)
def test_the_threads_together_take_the_step_of_the_whole_batch(settings):
    settings |= {"optimizer_eps": 1.0, "num_envs": 5}  # so that a step is in proportion to its gradient
    with torch_threads(3):
        plain, threaded = (make_trainer("ppo", CATCH, async_rollouts=x, **settings) for x in (False, True))
    batch, start = plain.collector.collect(plain.settings).whole(), flat(plain.policy)
    norms = [x.update(batch, 0.2, 1.0)[-1]["gradient_norm"].item() for x in (plain, threaded)]
    assert norms[1] == pytest.approx(norms[0], rel=1e-4)
    assert (flat(plain.policy) - start).abs().max() > 1e-3
    assert torch.allclose(flat(threaded.policy), flat(plain.policy), atol=1e-5)


def test_learning_has_ended_when_the_failure_of_an_env_is_raised(monkeypatch):
    trainer = make_trainer("ppo", CATCH, async_rollouts=True)
    trainer.train_step()
    before_each_call(monkeypatch, trainer, "loss", lambda: time.sleep(0.02))
    before_each_call(monkeypatch, trainer.envs, "step", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        trainer.train_step()
    assert trainer.optimizer.state_dict()["updates"] == 4


def test_it_learns_cartpole():
    run = okulo.train("ppo", "CartPole-v1", out="run", steps=20_000, async_rollouts=True, progress=False)
    assert okulo.evaluate(run, 5).mean > 150


@pytest.mark.parametrize(
    ("method", "settings", "reason"),
    [
        ("ppo", {"workers": 2}, "is for one worker"),
        ("ppo", {"compile": "on"}, "Cannot compile: --async-rollouts"),
        ("ppo", {"encoder": nn.Flatten()}, "your encoder or method"),
        ("drac", {"augmentation": "ucb"}, "judges an update by the next rollout"),
        ("simple", {}, "has no setting --async-rollouts"),
    ],
)
def test_what_it_cannot_join_is_refused(method, settings, reason, tmp_path):
    with pytest.raises(UsageError, match=reason):
        train(method, CATCH, async_rollouts=True, **settings)
    assert not (tmp_path / "run").exists()
