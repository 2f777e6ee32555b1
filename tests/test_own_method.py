"""A user's own method and loss term, from the examples."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from helpers import OKULO, assert_same_run, contents, flat, journal, metrics
from own_methods import POLE, PQN, QUICK, STEADY, forget, variant

import okulo
from okulo.core import AddOn, Presets, Settings, find_method, setting
from okulo.storage import folder

pytestmark = pytest.mark.usefixtures("beside_the_examples")


def test_pqn_learns_cartpole(cli):
    status, out, _ = cli("train", PQN, POLE, "--steps", "40k", "--eval-every", "10k", "--out", "run")
    assert (status, out.startswith("Trained pqn on CartPole-v1")) == (0, True)
    assert json.loads(cli("eval", "run", "--episodes", 5, "--json")[1])["mean"] > 150


def test_it_resumes_exactly_with_torchs_own_optimiser(cli):
    whole = okulo.train(PQN, POLE, out="whole", **STEADY)
    okulo.train(PQN, POLE, out="cut", **STEADY | {"steps": 128})
    forget()
    assert cli("resume", "cut", "--steps", 256)[0] == 0
    assert_same_run(whole, "cut")
    other = okulo.train(PQN, POLE, out="other", seed=1, **STEADY)
    assert not torch.equal(flat(okulo.load(other)), flat(okulo.load(whole)))


def test_copies_are_the_runs_of_their_seeds_and_one_group_in_a_report(forking):
    okulo.train(PQN, POLE, out="both", copies=2, **QUICK)
    assert_same_run(okulo.train(PQN, POLE, out="one", seed=1, **QUICK), "both/seed-1")
    (group,) = okulo.report("both", "report.html")["groups"]
    assert (group["label"], len(group["scores"])) == ("pqn", 2)


def test_a_population_tunes_it(forking, cli):
    Path("space.toml").write_text("[q_lambda]\nlow = 0.1\nhigh = 0.9\n[lr]\nchoices = [1e-4, 1e-2]\n")
    words = "--num-envs 4 --rollout-steps 16 --steps 256 --ready 64 --population 2 --eval-every 0 --out run"
    assert cli("tune", PQN, POLE, "--space", "space.toml", *words.split())[0] == 0
    rounds = journal("run")
    assert rounds[-1][0]["settings"].keys() == {"q_lambda", "lr"}
    assert any(entry["donor"] is not None for entries in rounds for entry in entries)
    assert okulo.evaluate("run", 1).episodes == 1


def test_its_exported_graph_acts_as_it_does(cli):
    policy = okulo.load(okulo.train(PQN, POLE, out="run", **QUICK))
    assert cli("export", "run", "--out", "pqn.onnx")[0] == 0
    observations = np.random.default_rng(0).normal(size=(50, 4)).astype(np.float32)
    (actions,) = onnxruntime.InferenceSession("pqn.onnx").run(None, {"observation": observations})
    assert actions.tolist() == [policy.act(x) for x in observations]
    assert len(set(actions.tolist())) == 2


def test_a_spec_from_python_is_the_same_method_as_its_name(cli):
    import own_method

    run = okulo.train(own_method.METHOD, POLE, out="run", **QUICK)
    assert_same_run(run, okulo.train(PQN, POLE, out="named", **QUICK))
    forget()
    assert cli("eval", "run", "--episodes", 1)[0] == 0


def test_a_script_that_holds_its_method_is_never_run_again_unasked(cli):
    call = f"import okulo; okulo.train(METHOD, {POLE!r}, out='run', copies=2, **{QUICK})"
    Path("script.py").write_text(f"{Path('own_method.py').read_text()}\n{call}\n")
    subprocess.run([sys.executable, "script.py"], check=True)
    status, _, error = cli("eval", "run")
    assert (status, "came from Python. Give it as method (--method module:NAME)" in error) == (2, True)
    assert cli("eval", "run", "--episodes", 1, "--method", PQN)[0] == 0
    assert "script" not in sys.modules


def test_a_strangers_run_imports_nothing_until_its_method_is_named(cli):
    okulo.train(variant("open('imported', 'w').close()"), POLE, out="run", **STEADY)
    forget()
    shutil.rmtree("state")
    Path("imported").unlink()
    before = contents("run")
    for words in (["eval", "run"], ["resume", "run", "--steps", 512], ["export", "run", "--out", "x.onnx"]):
        status, _, error = cli(*words)
        assert (status, "add --method with the name 'mine:METHOD'" in error) == (2, True)
    with pytest.raises(okulo.UsageError, match="runs its code"):
        okulo.load("run")
    assert okulo.report("run", "report.html")["groups"][0]["label"] == "pqn"
    assert (Path("imported").exists(), contents("run")) == (False, before)

    assert "run of pqn, not of ppo-kl" in cli("eval", "run", "--method", "own_loss:METHOD")[2]
    assert cli("eval", "run", "--episodes", 1, "--method", "mine:METHOD")[0] == 0
    forget()
    assert cli("resume", "run", "--steps", 320)[0] == 0


@pytest.mark.parametrize("header", ['method = "mine:METHOD"', 'method = "x"\nmethod_source = "mine:METHOD"'])
def test_no_edit_of_a_config_imports_a_module(header):
    config = okulo.train("ppo", POLE, out="run", **QUICK).path / "config.toml"
    variant("open('imported', 'w').close()")
    config.write_text(config.read_text().replace('method = "ppo"', header))
    with pytest.raises(okulo.UsageError, match="mine"):
        okulo.evaluate("run")
    assert not Path("imported").exists()


def test_changed_code_is_another_experiment():
    okulo.train(PQN, POLE, out="run", **STEADY)
    forget()
    Path("own_method.py").write_text(Path("own_method.py").read_text().replace("mse_loss", "huber_loss"))
    with pytest.raises(okulo.UsageError, match="method code has changed"):
        okulo.train(PQN, POLE, out="run", **STEADY)
    okulo.train(PQN, POLE, out="new", **STEADY)
    assert len(okulo.report(["run", "new"])["groups"]) == 2


def test_a_setting_is_only_a_setting_whatever_its_name(forking):
    names = {"space": "x", "vision": "y", "difficulty": "z", "num_levels": 3, "sticky_actions": 1, "tasks": 2}
    names |= {"stop_after": 1, "patience": 1, "encoder": "resnet", "hidden_sizes": "w", "learner": "v"}
    fields = [f"    {name}: {type(value).__name__} = {value!r}" for name, value in names.items()]
    method = variant("class Odd(PQNSettings):", *fields, "METHOD = replace(METHOD, settings=Odd)")
    for env in (POLE, "okulo/Catch-v0"):
        odd = okulo.train(method, env, out=f"odd/{env}", space="a", patience=2, **QUICK)
        assert_same_run(odd, okulo.train(PQN, env, out=f"plain/{env}", **QUICK))
        config = folder.read_config(odd.path)
        assert dict(config.agent).items() >= (names | {"space": "a", "patience": 2}).items()
        assert config.tuning is config.suite is None
    space = {"gamma": {"low": 0.5, "high": 0.9}}
    tuned = okulo.tune(method, POLE, space=space, population=2, ready=128, **QUICK)
    assert (tuned.tuned.keys(), folder.read_config(tuned.path).agent.space) == ({"gamma"}, "x")
    with pytest.raises(okulo.UsageError, match="pqn has a setting sticky_actions, and so has ALE/Pong-v5"):
        okulo.train(method, "ALE/Pong-v5")


def test_a_loss_term_changes_ppo_and_is_reported_apart():
    plain = okulo.train("ppo", POLE, out="runs/plain", **QUICK)
    idle = okulo.train("own_loss:METHOD", POLE, out="idle", kl_coef=0, **QUICK)
    own = okulo.train("own_loss:METHOD", POLE, out="runs/own", kl_coef=50, **QUICK)
    assert [torch.equal(*(flat(okulo.load(x, "last")) for x in (plain, y))) for y in (idle, own)] == [
        True,
        False,
    ]
    assert metrics(own)[0]["train/kl_penalty"] < metrics(idle)[0]["train/kl_penalty"]
    assert [group["label"] for group in okulo.report("runs")["groups"]] == ["ppo-kl", "ppo"]


def test_a_run_with_a_loss_term_goes_on_after_okulo_has_renamed_its_own_parts(tmp_path):
    import own_loss

    earlier = replace(own_loss.METHOD, trainer="okulo.methods.ppo.ppo:PPO")
    okulo.train(earlier, POLE, out="run", **QUICK | {"lr": 1e-3, "steps": 128})
    assert okulo.train(own_loss.METHOD, POLE, out="run", **QUICK | {"lr": 1e-3}).steps == 256
    functions = [x.wrap.partition(":")[2] for x in own_loss.METHOD.add_ons if x.wrap]
    assert functions
    assert not [name for name in functions if name in (tmp_path / "run/config.toml").read_text()]


def test_a_loss_term_joins_those_that_a_method_has():
    import own_loss

    both = find_method("drac").with_add_on(
        "drac-kl", AddOn(settings=own_loss.KLSettings, loss_term=own_loss.KLPenalty)
    )
    settings = QUICK | {"lr": 1e-3, "epochs": 1, "hidden_sizes": 8}
    whole = okulo.train(both, "okulo/Doors-v0", out="whole", **settings)
    assert {"train/kl_penalty", "train/aug_policy_loss"} <= metrics(whole)[0].keys()
    okulo.train(both, "okulo/Doors-v0", out="cut", **settings | {"steps": 128})
    assert_same_run(whole, okulo.resume("cut", steps=256, progress=False))


def test_help_lists_its_settings(cli):
    out = cli("train", PQN, POLE, "--help")[1]
    assert "--q-lambda" in out
    assert "(default: 16)" in out.partition("--num-envs")[2].partition("--env-processes")[0]


@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("nowhere:METHOD", [], "Cannot import 'nowhere' for the method nowhere:METHOD"),
        ("mine.py:METHOD", [], "without .py"),
        ("mine:OTHER", [], "mine has no 'OTHER'. It has: METHOD."),
        ("mine:PQN", [], "mine:PQN must be an okulo.core.MethodSpec; it is a type."),
        ("mine:METHOD", ["1 / 0"], "ZeroDivisionError: division by zero (mine.py, line 3)"),
        ("mine:METHOD", ["raise SystemExit(0)"], "Cannot import 'mine'"),
        ("mine:METHOD", ["METHOD = replace(METHOD, name='ppo')"], "has the name of the built-in ppo"),
        ("mine:METHOD", ["METHOD = replace(METHOD, name='../x')"], "mine:METHOD needs a name of"),
        ("mine:METHOD", ["METHOD = replace(METHOD, settings=dict)"], "subclass of okulo.core.Settings"),
        ("mine:METHOD", ["METHOD = replace(METHOD, actions='discrete')"], "needs as its actions a tuple"),
        ("mine:METHOD", ["METHOD = replace(METHOD, trainer='mine:Gone')"], "Cannot import mine:Gone"),
        ("mine:METHOD", ["del PQN.load_state_dict"], "own_method.PQN needs a method load_state_dict"),
        ("mine:METHOD", ["METHOD = replace(METHOD, policy=lambda *_: nn.Linear(1, 1))"], "has other weights"),
    ],
)
def test_a_faulty_method_is_refused_before_a_folder_is_made(cli, name, lines, message):
    variant(*lines)
    status, _, error = cli("train", name, POLE, "--out", "run")
    assert (status, Path("run").exists()) == (2, False)
    assert message in error


def test_what_a_method_has_not_declared_is_refused():
    import own_loss
    import own_method

    class Clashing(Settings):
        seed: int = setting(1, "its own")

    cases = [
        (PQN, {"workers": 2}, "does not share gradients"),
        (PQN, {"compile": "on"}, "does not say that its update can be compiled"),
        (PQN, {"encoder": torch.nn.Linear(4, 4)}, "takes no encoder"),
        (PQN, {"vision": "eyes"}, "pqn has no setting --vision"),
        (replace(own_method.METHOD, settings=Clashing), {}, "has a setting seed, which is a name of okulo's"),
        (
            replace(own_method.METHOD, presets=Presets(tuned={"n_envs": 2})),
            {},
            "n_envs in its presets, which is no setting",
        ),
        (
            find_method("dqn").with_add_on("x", AddOn(loss_term=own_loss.KLPenalty)),
            {},
            "a trainer that takes none",
        ),
    ]
    for method, settings, message in cases:
        with pytest.raises(okulo.UsageError, match=message):
            okulo.train(method, POLE, **settings)
    with pytest.raises(okulo.UsageError, match="pqn needs discrete actions"):
        okulo.train(PQN, "Pendulum-v1")


@pytest.mark.parametrize("after", [0, 128])
def test_a_state_that_cannot_be_saved_is_named_and_the_last_checkpoint_stays(after):
    method = variant(
        "class Sloppy(PQN):",
        "    def state_dict(self):",
        f"        return super().state_dict() | {{'seen': set() if self.status.steps >= {after} else []}}",
        "METHOD = replace(METHOD, trainer=Sloppy)",
    )
    with pytest.raises(okulo.OkuloError, match=r"mine.Sloppy.state_dict gives: /seen is of type set"):
        okulo.train(method, POLE, out="run", checkpoint_every=64, **QUICK)
    if after:
        assert okulo.evaluate("run", 1, checkpoint="last").about["step"] == 64
    else:
        assert not Path("run").exists()


def test_the_research_methods_can_be_deleted(tmp_path):
    earlier = okulo.train("ppo", POLE, out="earlier", **QUICK)
    package = Path(okulo.__file__).parent
    gone = [package / "methods" / name for name in ("ltl", "keypoints", "simple")]
    shutil.copytree(
        package, "lib/okulo", ignore=lambda place, names: [x for x in names if Path(place, x) in gone]
    )
    script = f"""
        import sys; sys.path.insert(0, "lib")
        import okulo
        from okulo.cli import main
        assert okulo.__file__.startswith({str(tmp_path)!r})
        small = "--steps 64 --num-envs 2 --rollout-steps 16 --eval-episodes 1 --out"
        lines = [f"train ppo {POLE} {{small}} a", f"train drac okulo/Doors-v0 {{small}} b"]
        lines += ["eval a --episodes 1", "eval {earlier.path} --episodes 1", "report a b", "list"]
        lines += ["train ltl okulo/GridWorld-v0", "dream"]
        print([main(line.split()) for line in lines])
    """
    done = subprocess.run(
        [OKULO[0], "-c", script.replace("\n        ", "\n")], capture_output=True, text=True
    )
    assert done.stdout.endswith("[0, 0, 0, 0, 0, 0, 2, 2]\n"), done.stderr
    assert "Unknown method 'ltl'" in done.stderr
    assert "Unknown command 'dream'" in done.stderr
