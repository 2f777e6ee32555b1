"""The reward machine, the grounder's memory and training, and what it is kept from seeing."""

import math
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import flat, make_trainer, metrics, train, work_until
from hypothesis import given
from hypothesis import strategies as st

import okulo
from okulo.core.envs import Step
from okulo.envs.worlds.bootcamp import Bootcamp
from okulo.envs.worlds.play import WorldEnvs
from okulo.methods.ltl.formula import FALSE, LETTERS, TRUE, progress
from okulo.methods.ltl.grounding.buffer import EpisodeBuffer
from okulo.methods.ltl.grounding.machine import reward_loss, reward_probabilities
from okulo.methods.ltl.spelling import Alphabet
from okulo.methods.ltl.syntax import parse
from okulo.methods.ltl.task import read_task
from okulo.methods.ltl.task_sets import source_of
from okulo.nn.encoders import strongest_responses

GRID = "okulo/GridWorld-v1"
PLANES = {"env_kwargs": "observation=symbols"}


@given(st.integers(0, 10**6))
def test_certain_symbols_give_the_true_rewards_and_uncertain_ones_a_distribution(seed):
    source, rng = (
        source_of(["Eventually_1_2_1_2", "Default"], Alphabet(LETTERS[:4]), seed),
        np.random.default_rng(seed),
    )
    formulas, symbols = [source(number).formula for number in range(4)], rng.integers(5, size=(12, 4))
    remaining, expected = formulas, []
    for row in symbols.tolist():
        remaining = [progress(f, 1 << index) for f, index in zip(remaining, row, strict=True)]
        expected.append([{FALSE: 0, TRUE: 2}.get(f, 1) for f in remaining])
    assert torch.equal(
        reward_probabilities(formulas, torch.eye(5)[symbols].log()), torch.eye(3)[np.array(expected)]
    )
    uncertain = reward_probabilities(formulas, torch.tensor(rng.dirichlet(np.ones(5), (12, 4))).log())
    np.testing.assert_allclose(uncertain.sum(2), 1)


def test_the_machine_and_its_losses_by_hand():
    symbols = torch.tensor([[[0.1, 0.5, 0.4]], [[0.5, 0.25, 0.25]]])  # a, b, nothing
    masses = reward_probabilities([parse("!a U b", LETTERS)], symbols.log())
    np.testing.assert_allclose(masses[:, 0], [[0.1, 0.4, 0.5], [0.3, 0.1, 0.6]], rtol=1e-6)
    rewards = torch.tensor([[0], [1]])
    assert reward_loss(masses, rewards, "log") == pytest.approx(-math.log(0.4 * 0.6) / 2, rel=1e-4)
    sharpened = math.log(1 + math.exp(-3) + math.exp(1)) + math.log(1 + math.exp(-3) + math.exp(-5))
    assert reward_loss(masses, rewards, "softmax") == pytest.approx(sharpened / 2, rel=1e-4)


@pytest.mark.parametrize("shape", [(5, 2, 2), (8, 8, 0)])
def test_the_sparse_backward_pass_equals_the_plain_one(shape):
    layer, images = torch.nn.Conv2d(3, 6, *shape), torch.randn(4, 3, 24, 32, requires_grad=True)
    outputs = strongest_responses(layer, images), layer(images).amax((2, 3))
    torch.testing.assert_close(*outputs)
    inputs = [images, *layer.parameters()]
    torch.testing.assert_close(*(torch.autograd.grad(x.square().sum(), inputs) for x in outputs))


def diary_of(**settings):
    trainer = make_trainer("grounder", GRID, num_envs=1, grounder_learning_starts=1, **PLANES | settings)
    return EpisodeBuffer(trainer.settings, trainer.policy.spaces, 1)


def write(buffer, values, reward=0, ending="terminated"):
    for time, value in enumerate(values, start=1):
        ends = {
            name: np.array([name == ending and time == len(values)])
            for name in ("terminated", "truncated", "belief")
        }
        seen = {"observation": np.full((1, 7, 7, 6), value, np.uint8)}
        step = Step(seen, reward * ends["terminated"], ends["terminated"], ends["truncated"], [])
        buffer.write(step, [read_task("F a", Alphabet(LETTERS))], ends["belief"])


def replayed(buffer, entries):
    frames = [buffer.unpack([entry.frames])[0]["observation"] for entry in entries]
    return [
        (x[entry.order, 0, 0, 0].tolist(), entry.reward) for x, entry in zip(frames, entries, strict=True)
    ]


def test_the_diary_keeps_rewarded_and_mistaken_episodes_only():
    buffer = diary_of(grounder_max_steps=4)
    write(buffer, [1, 2, 1, 3], +1)
    write(buffer, [4, 4], ending="truncated")
    write(buffer, [5] * 6, ending=None)
    assert len(buffer.state_dict()["orders"]) == 4  # it has let go of the episode that is too long
    write(buffer, [5], +1)
    write(buffer, [6], -1)
    write(buffer, [7, 8], ending="belief")
    assert replayed(buffer, buffer.training) == [([1, 2, 1, 3], 1), ([6], -1), ([7, 8], 0)]
    assert buffer.unpack([buffer.training[0].frames])[1] == [3]


@given(st.lists(st.lists(st.integers(0, 255), min_size=1, max_size=5), max_size=30))
def test_every_fifth_episode_validates_and_the_oldest_go(episodes):
    buffer, restored = diary_of(grounder_buffer_size=8), diary_of(grounder_buffer_size=8)
    for values in episodes:
        write(buffer, values, +1)
    write(buffer, [9, 9], ending=None)
    restored.load_state_dict(buffer.state_dict())
    write(restored, [3], +1)
    everything = [(values, 1) for values in [*episodes, [9, 9, 3]]]
    assert replayed(restored, restored.validation) == everything[4::5][-2:]
    assert replayed(restored, restored.training) == [x for i, x in enumerate(everything) if i % 5 != 4][-8:]
    assert sum(count for name, count in restored.sizes().items() if "total" in name) == len(everything)


def test_a_warm_up_without_rewards_gets_a_warning():
    with pytest.warns(okulo.OkuloWarning, match="learned nothing in its warm-up"):
        train("ltl", GRID, tasks="Sequence_20_20", bootcamp_steps=0)


def test_accumulation_averages_the_gradients_of_its_batches():
    def after(batches):  # every batch is the whole buffer
        sizes = {"grounder_buffer_size": 16, "grounder_batch_size": 16, "walk_steps": 2000}
        trainer = make_trainer(
            "grounder", GRID, grounder_batches=batches, grounder_accumulation=batches, **sizes
        )
        trainer.train_step()
        return trainer.learner.state_dict()["lessons"]["optimizer"]

    one, three = after(1), after(3)
    assert one["updates"] == three["updates"] == 1
    torch.testing.assert_close(one["mean"], three["mean"])


def test_early_stopping_ends_the_run_with_the_best_weights():
    settings = {
        "grounder_min_delta": 100,
        "grounder_patience": 2,
        "grounder_buffer_size": 16,
        "walk_steps": 2000,
    }
    trainer = make_trainer("grounder", GRID, **settings)
    weights = []
    while not trainer.status.is_done:
        trainer.train_step()
        weights.append(flat(trainer.policy))
    assert [torch.equal(weights[0], x) for x in weights] == [True, False, True]
    run = okulo.train(
        "grounder", GRID, tasks="ga211", grounder_batches=1, grounder_learning_starts=4, **settings
    )
    assert run.steps == okulo.resume(run).steps == 3 * 2048


def test_early_stopping_compares_weights_on_the_same_episodes():
    """The episodes get harder each round, so no loss beats the first, though the grounder always gains."""
    trainer = make_trainer("grounder", GRID, grounder_patience=1, grounder_buffer_size=16, walk_steps=2000)
    lessons, losses = trainer.learner, []
    bias = list(trainer.policy.parameters())[-1]
    lessons.loss = lambda entries, kind: 10 * lessons.rounds + 10 * bias.sum()
    for _ in range(3):
        losses.append(trainer.train_step().metrics["grounder/validation_loss"])
    assert losses == sorted(losses)
    assert not trainer.status.is_done


def test_a_grounder_learns_from_reward_alone_and_fails_with_shuffled_tasks(cli):
    settings = {
        "tasks": "ga211",
        "steps": 50_000,
        "walk_steps": 4096,
        "env_kwargs": "size=28",
        "eval_every": 25_000,
        "progress": False,
    }
    learned, control = (
        okulo.train("grounder", GRID, out=f"shuffled-{x}", shuffle_tasks=x, **settings) for x in (False, True)
    )
    good, bad = okulo.evaluate(learned, 100), okulo.evaluate(control, 100)
    assert (good.lowest_recall >= 0.98, good.mean >= 0.98) == (True, True)
    assert (bad.lowest_recall < 0.4, bad.mean < 0.6) == (True, True)
    assert "grounder recall: gem 1, door 1, key 1, lava 1, apple 1, _ 1" in cli("eval", learned.path)[1]
    assert {"train/grounder/loss", "train/grounder/validation_loss"} < metrics(learned)[1].keys()

    envs = WorldEnvs(make_trainer("grounder", GRID, env_kwargs="size=28").context.envs.inner.world, 1, seed=5)
    (observations, symbols), policy = envs.tour(), okulo.load(learned)
    names = (None, *policy.spaces.propositions)
    assert [policy.read(x) for x in observations["observation"]] == [
        names[x.bit_length()] for x in symbols.tolist()
    ]


def test_a_grounder_that_sees_nothing_scores_high_on_accuracy_and_zero_on_recall():
    run = train("grounder", GRID, steps=64, grounder_empty_bias=20)
    result = okulo.evaluate(run, 1)
    assert (result.grounder_accuracy, result.lowest_recall) == (pytest.approx(39 / 49), 0)


class Peeked(BaseException):
    pass


class Sealed:
    """Gives what it holds to code in the files named, and stops the test when any other touches it."""

    def __init__(self, value, *files):
        self._open = lambda: (
            value if Path(sys._getframe(2).f_code.co_filename).name in files else self._refuse()
        )

    def _refuse(self):
        raise Peeked(Path(sys._getframe(3).f_code.co_filename).name)

    def __getattr__(self, name):
        return getattr(self._open(), name)

    def __getitem__(self, index):
        return self._open()[index]

    def __setitem__(self, index, value):
        self._open()[index] = value

    def __len__(self):
        return len(self._open())

    def __array__(self, *_, **__):
        return self._open()


@pytest.fixture
def sealed_labels(monkeypatch):
    """Labels open to the tasks' reward and to the scores. Maps open to the world's own rules."""
    step, tour, start = WorldEnvs.step, WorldEnvs.tour, WorldEnvs.__init__

    def sealed_start(self, *arguments):
        start(self, *arguments)
        self.layouts = Sealed(self.layouts, "play.py", "grid.py")

    def sealed_step(self, actions):
        result = step(self, actions)
        if isinstance(self.world, Bootcamp):  # its symbols are the agent's own actions
            return result
        return result._replace(symbols=Sealed(result.symbols, "reward.py"))

    def sealed_tour(self):
        observations, symbols = tour(self)
        return observations, Sealed(symbols, "scores.py")

    for name, method in {"__init__": sealed_start, "step": sealed_step, "tour": sealed_tour}.items():
        monkeypatch.setattr(WorldEnvs, name, method)


@pytest.mark.parametrize("progression", ["full", "partial"])
def test_true_labels_reach_only_the_reward_and_the_scores(sealed_labels, progression):
    run = train("ltl", GRID, steps=1000, progression=progression)
    assert {"warmup/grounder/loss", "train/grounder/loss", "eval/lowest_recall"} < set().union(*metrics(run))
    okulo.evaluate(run, 2, video="film.gif")
    train("grounder", GRID, out="alone", steps=1000)


@pytest.mark.parametrize("settings", [{"grounder": "oracle"}, {"progression": "real"}])
def test_the_seal_breaks_when_labels_are_used(sealed_labels, settings):
    with pytest.raises(Peeked, match=r"progression\.py"):
        work_until(make_trainer("ltl", GRID, bootcamp_steps=0, steps=1000, **settings), 1000)


def test_labels_that_change_no_reward_change_no_weight(monkeypatch):
    """The referee could leak what it reads, so here it reads other labels, with the same rewards."""

    def trained():
        settings = {"tasks": "F(gem | door),F key,!lava U apple", "progress_bonus": 0.1, "bootcamp_steps": 0}
        with pytest.warns(okulo.OkuloWarning, match="tells gem from door"):
            return flat(work_until(make_trainer("ltl", GRID, steps=1000, **settings), 1000).policy)

    def relabel(order):
        def relabelled(self, actions):
            result = step(self, actions)
            return result._replace(symbols=np.array([order.get(x, x) for x in result.symbols.tolist()]))

        monkeypatch.setattr(WorldEnvs, "step", relabelled)
        return trained()

    step, plain = WorldEnvs.step, trained()
    assert torch.equal(plain, relabel({1: 2, 2: 1}))
    assert not torch.equal(plain, relabel({1: 4, 4: 1}))
