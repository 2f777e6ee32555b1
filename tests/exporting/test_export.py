"""onnxruntime acts as `policy.act` does, on raw observations."""

import functools
import sys
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium import spaces
from helpers import contents, train
from toy_envs import AnySpaces

import okulo
from okulo.core.errors import UsageError
from okulo.envs.registry import find
from okulo.evaluation import saved

ENVS, STEPS, GRID, TASK = 8, 125, "okulo/GridWorld-v1", "F(gem & F door) | F(key & X key)"
QUICK = {"eval_every": 0, "steps": 128}
MIXED = spaces.Dict(
    {
        "state": spaces.Box(-3, 3, (2,), np.float64),
        "picture": spaces.Box(0, 255, (3, 9, 9), np.uint8),
        "mode": spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 4])]),
    }
)
ODD = functools.partial(AnySpaces, MIXED, spaces.MultiDiscrete([3, 2], start=[1, -1]))
SHIFTED = functools.partial(AnySpaces, spaces.Box(-9, 9, (3,)), spaces.Box(2, 5, (1, 2)))
NORMALIZED = {"normalize_observations": True}
NOISY = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout())
CASES = {
    "parts, a stack and an LSTM": ("ppo", ODD, {"frame_stack": 2, "lstm": True, "lstm_size": 8} | NORMALIZED),
    "continuous": ("sac", SHIFTED, NORMALIZED | {"encoder": NOISY}),
    "screens": ("drqn", "ALE/Pong-v5", {"encoder": "atari-small", "train_every": 64, "dueling": True}),
    "a lens": ("simple", "okulo/Catch-v0", {"cell_size": 3}),
    "a grounder": ("ltl", GRID, {"steps": 256}),
    "told": ("ltl", "okulo/LetterWorld-v2", {"grounder": "oracle", "lookahead": True}),
    "a grounder of sets": ("ltl", "okulo/VennWorld-v0", {"steps": 256, "encoder": "patches"}),
    "told sets": ("ltl", "okulo/VennWorld-v0", {"grounder": "oracle", "encoder": "patches"}),
    "told no end": ("ltl", GRID, {"task_encoder": "reach-avoid", "grounder": "oracle"}),
    "a tree": ("ltl", GRID, {"task_encoder": "compositional", "grounder": "oracle"}),
}


def episodes(policy, env, told):
    """Observations of random play, whether each opens an episode, and what the policy does."""
    env.action_space.seed(0)
    for index in range(ENVS):
        (observation, info), is_first = env.reset(seed=index), True
        for time in range(STEPS):
            if is_first:
                policy.reset()
            seen = {name: part.pick(observation) for name, part in policy.spaces.parts.items()}
            said = {"proposition": info.get("proposition")} if told else {}
            for name, x in said.items():
                names = policy.spaces.propositions
                seen[name] = [y in x for y in names] if isinstance(x, frozenset) else (*names, None).index(x)
            yield seen, is_first, policy.act(observation, **said)
            observation, _, terminated, truncated, info = env.step(env.action_space.sample())
            if is_first := terminated or truncated or time == 50 + index:
                observation, info = env.reset()


def scramble(monkeypatch):
    """A barely trained policy does much the same everywhere, which any graph could match."""

    def load(*arguments, real=saved.stored_policy, **options):
        policy, stream = real(*arguments, **options), torch.Generator().manual_seed(1)
        for name, weight in policy.named_parameters():
            noise = torch.randn(weight.shape, generator=stream) * 2 / weight[0].numel() ** 0.5
            weight.data = noise if weight.ndim > 1 else weight.data * ("logits" not in name)
        return policy

    monkeypatch.setattr("okulo.evaluation.saved.stored_policy", load)
    return load


@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_takes_the_same_actions_on_1000_observations(case, monkeypatch):
    method, env, settings = CASES[case]
    run, told = train(method, env, **QUICK | settings), case.startswith("told")
    tasks = {
        "a grounder": TASK,
        "told": "F(a & F b) | F(c & X d)",
        "a tree": TASK,
        "a grounder of sets": "G F(a | !b) & G F c",
    }
    task = (
        tasks | {"told sets": "F(a & !b & F(b | c)) | X !a", "told no end": "G F a & G F b & F G !c"}
    ).get(case)
    policy = scramble(monkeypatch)(run)
    inputs, outputs = okulo.export(run, "policy.onnx", task=task)
    if task:
        policy.instruct(task)
    session = onnxruntime.InferenceSession("policy.onnx")
    assert [x.name for x in session.get_inputs()] == inputs
    assert [x.name for x in session.get_outputs()] == outputs
    assert session.get_inputs()[0].shape[0] == "batch"
    assert str(Path(okulo.__file__).parent).encode() not in Path("policy.onnx").read_bytes()

    played = list(episodes(policy, env() if callable(env) else gymnasium.make(find(env)), told))
    state = np.zeros((ENVS, session.get_inputs()[-1].shape[1]), np.float32) if outputs[1:] else None
    for time in range(STEPS):
        seen, first, expected = zip(*played[time::STEPS], strict=True)
        batch = {name: np.array([x[name] for x in seen]) for name in seen[0]}
        batch = {x: y.astype(np.float32) if y.dtype == np.float64 else y for x, y in batch.items()}
        batch |= {} if state is None else {inputs[-1]: state * ~np.array(first)[:, None]}
        actions, state, *_ = *session.run(None, batch), None
        assert actions.dtype == policy.spaces.actions.dtype
        np.testing.assert_allclose(actions, np.array(expected), atol=1e-4, strict=False)
    assert len({np.asarray(action).tobytes() for *_, action in played}) > 1


def test_the_command_exports_the_checkpoint_that_it_is_told(cli):
    train("dqn", "CartPole-v1", out="a run", gradient_steps=1)
    status, printed, errors = cli("export", "a run", "--out", "new/Policy.ONNX", "--checkpoint", "last")
    assert (status, errors) == (0, "")
    assert printed == "Wrote the policy, from observation to action: new/Policy.ONNX\n"
    session, seen = onnxruntime.InferenceSession("new/Policy.ONNX"), np.float32([[0, 1, 0.1, -2]])
    assert session.run(None, {"observation": seen})[0].tolist() == [okulo.load("a run", "last").act(seen[0])]
    assert session.get_modelmeta().custom_metadata_map["env"] == "CartPole-v1"


def test_what_cannot_be_exported_says_why(cli, monkeypatch):
    train("permakey", "okulo/Catch-v0", out="eyes", **QUICK)
    train("dqn", "okulo/Catch-v0", out="sighted", vision="eyes", steps=32, eval_every=0)
    train("ltl", GRID, out="told", grounder="oracle", **QUICK)
    train("ppo", "CartPole-v1", out="plain", **QUICK)
    before = contents(".")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    for words, cause in [
        (["eyes"], "has no policy"),
        (["sighted"], "NumPy and SciPy"),
        (["told"], "add --task"),
        (["plain", "--task", "F gem"], "--task is for runs of ltl; this one is of ppo"),
        (["plain", "--out", "policy.pt"], "a file that ends in .onnx"),
        (["plain"], "pip install onnx onnxruntime onnxscript"),
    ]:
        status, _, errors = cli("export", "--out", "policy.onnx", *words)
        assert (status, errors.count("\n")) == (2, 1), errors
        assert cause in errors
    assert contents(".") == before


class Branching(torch.nn.Flatten):
    def forward(self, x):
        return x if x.sum() > 0 else -x


def test_an_encoder_that_branches_on_its_data_cannot_be_exported():
    with pytest.raises(UsageError, match="ONNX cannot express its network"):
        okulo.export(train("ppo", "CartPole-v1", encoder=Branching(), **QUICK), "policy.onnx")
    assert not Path("policy.onnx").exists()
