"""A user's method as people really write and edit it."""

import enum
from dataclasses import replace
from pathlib import Path
from typing import Literal

import pytest
import torch
from helpers import metrics, same_weights, small
from own_methods import POLE, QUICK, STEADY, forget, variant

import okulo
from okulo.core import AddOn, LossTerm, Presets, Settings, find_method
from okulo.storage import folder

pytestmark = pytest.mark.usefixtures("beside_the_examples")


def trainer_with(*lines):
    return variant("class Mine(PQN):", *(f"    {x}" for x in lines), "METHOD = replace(METHOD, trainer=Mine)")


def policy_with(*lines):
    return variant(
        "import own_method",
        "class Net(QNetwork):",
        *(f"    {x}" for x in lines),
        "own_method.QNetwork = Net",
        "METHOD = replace(METHOD, policy=Net)",
    )


def with_term(function, method="ppo", state=None):
    class Term(LossTerm):
        def loss(self, policy, batch, dist_params, values):
            return function(values)

        def state_dict(self):
            return state or {}

    return find_method(method).with_add_on("mine", AddOn(loss_term=Term))


def test_an_evaluation_leaves_batch_norm_and_the_training_mode_alone():
    method = policy_with(
        "def __init__(self, *arguments):",
        "    super().__init__(*arguments)",
        "    self.layers.insert(1, nn.BatchNorm1d(128))",
    )
    on, off = (
        okulo.train(method, POLE, out=str(x), **QUICK | {"eval_every": x, "eval_episodes": 1})
        for x in (64, 0)
    )
    assert same_weights(on, off)


def test_numbers_of_numpy_and_torch_are_logged():
    method = trainer_with(
        "def train_step(self):",
        "    episodes = super().train_step().episodes",
        "    self.status = Status(np.int64(self.status.steps))",
        "    return StepResult({'a': np.float32(1), 'b': torch.ones((), requires_grad=True)}, episodes)",
    )
    row = metrics(okulo.train(method, POLE, **QUICK))[0]
    assert (row["train/a"], row["train/b"]) == (1, 1)
    assert metrics(okulo.train(with_term(lambda values: (0.0, {"c": 2.0})), POLE, **QUICK))[0]["train/c"] == 2


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ("None", "mine.Mine.train_step must return an okulo.core.StepResult; got NoneType"),
        ("StepResult({}, [1.0])", "The episodes of mine.Mine.train_step"),
        ("StepResult({'score': 1}, [])", "metric score, which okulo logs itself"),
        ("StepResult({'q': np.ones(2)}, [])", "metric q of mine.Mine.train_step must be one number"),
    ],
)
def test_a_wrong_result_names_the_trainer(result, message):
    with pytest.raises(okulo.OkuloError, match=message):
        okulo.train(trainer_with("def train_step(self):", f"    return {result}"), POLE, **QUICK)


@pytest.mark.filterwarnings("error::okulo.OkuloWarning")
def test_steps_that_never_advance_are_named():
    with pytest.raises(okulo.OkuloWarning, match=r"mine\.Mine\.status is the same after"):
        okulo.train(trainer_with("def train_step(self):", "    return StepResult({}, [])"), POLE, **QUICK)


def test_a_wrong_decision_is_refused_before_training():
    method = policy_with("def decide(self, inputs, *_):", "    return self(inputs).argmax(1)")
    with pytest.raises(
        okulo.UsageError, match=r"mine.Net.decide must return the actions, here of shape \(4, 1\)"
    ):
        okulo.train(method, POLE, out="run", **QUICK)
    assert not Path("run").exists()


def test_a_faulty_term_is_named_and_none_is_silently_idle():
    def plain(values):
        return values.mean(), {}

    cases = [
        (with_term(lambda values: values.mean()), POLE, QUICK, "Term.loss must return one number"),
        (with_term(lambda values: (values, {})), POLE, QUICK, "Term.loss must return one number"),
        (with_term(lambda values: (0.0, {"entropy": 1})), POLE, QUICK, "metric entropy, which okulo logs"),
        (with_term(plain, state={"seen": {1}}), POLE, QUICK, "Term.state_dict gives: /seen is of type set"),
        (with_term(plain), POLE, {"compile": "on"}, "would not see the Python state of your loss term"),
        (
            with_term(plain, "ltl"),
            "okulo/GridWorld-v0",
            small("ltl", learner="a2c"),
            "no effect with --learner",
        ),
    ]
    for index, (method, env, settings, message) in enumerate(cases):
        with pytest.raises(okulo.OkuloError, match=message):
            okulo.train(method, env, out=str(index), **settings)


class Kind(enum.Enum):
    RELU = "rectified"


class Plain(Settings):
    sizes: list[int] = [64, 64]
    shape: tuple[int, ...] = ()
    table: dict[str, float] = {}
    order: Literal[1, 2] = 1
    kind: Kind | None = None
    clip: float | None = 10.0
    count: int = 1


def test_plain_types_are_read_from_text():
    given = {"sizes": "[32, 32]", "shape": "4", "table": "a=2", "order": "2", "kind": "ReLU", "clip": "None"}
    expected = {
        "sizes": [32, 32],
        "shape": (4,),
        "table": {"a": 2},
        "order": 2,
        "kind": Kind.RELU,
        "clip": None,
    }
    assert dict(Plain.of(given | {"count": "1e6"})) == expected | {"count": 10**6}
    with pytest.raises(okulo.UsageError, match="--order must be 1 or 2"):
        Plain.of({"order": "3"})


def test_none_and_a_list_reach_the_config_from_flags(cli):
    lines = ["class More(PQNSettings):", "    clip: float | None = 10.0", "    sizes: list[int] = [1]"]
    words = ["train", variant(*lines, "METHOD = replace(METHOD, settings=More)"), POLE, "--out", "run"]
    for _ in range(2):
        assert cli(*words, "--steps", 8, "--eval-every", 0, "--clip", "none", "--sizes", 3, 4)[0] == 0
    agent = folder.read_config(Path("run")).agent
    assert (agent.clip, agent.sizes) == (None, [3, 4])


def test_a_misspelt_name_in_any_preset_is_refused():
    import own_method

    for presets in (Presets(presets={"fast": {"epohcs": 1}}), Presets(tuned={"pixels": {"epohcs": 1}})):
        with pytest.raises(okulo.UsageError, match="epohcs in its presets"):
            okulo.train(replace(own_method.METHOD, presets=presets), POLE)


def test_runs_stay_usable_and_apart_when_the_method_loses_a_setting():
    method = variant(
        "class More(PQNSettings):", "    unused: int = 0", "METHOD = replace(METHOD, settings=More)"
    )
    for value in (1, 2):
        okulo.train(method, POLE, out=f"runs/{value}", unused=value, **STEADY)
    forget()
    variant()
    assert okulo.evaluate("runs/1", 1).episodes == 1
    assert okulo.resume("runs/1", steps=320, progress=False).steps == 320
    assert [group["settings"]["unused"] for group in okulo.report("runs")["groups"]] == [1, 2]


def test_a_change_behind_a_partial_or_in_the_settings_is_noticed():
    def edited(trainer, settings):
        forget()
        return variant(
            "import functools",
            f"class Mine(PQN):\n    def sign(self):\n        return {trainer}",
            f"class More(PQNSettings):\n    def sign(self):\n        return {settings}",
            "METHOD = replace(METHOD, settings=More, trainer=functools.partial(Mine))",
        )

    okulo.train(edited("1", "1"), POLE, out="run", **STEADY)
    for signs in (("-1", "1"), ("1", "-100")):
        with pytest.raises(okulo.UsageError, match="method code has changed"):
            okulo.train(edited(*signs), POLE, out="run", **STEADY)


def test_a_run_keeps_its_own_spec_and_a_path_warns_of_other_code():
    import own_method

    def always(action):
        class Fixed(own_method.QNetwork):
            def decide(self, inputs, rnn_state, temperature, rng):
                return torch.full((len(rnn_state), 1), action), rnn_state

        return replace(own_method.METHOD, policy=Fixed)

    runs = [okulo.train(always(action), POLE, out=str(action), **QUICK) for action in (0, 1)]
    assert [okulo.load(run).act([0, 0, 0, 0]) for run in runs] == [0, 1]
    with pytest.warns(okulo.OkuloWarning, match="The code of pqn has changed since 0 was trained"):
        okulo.load("0")
