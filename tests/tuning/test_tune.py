"""`okulo tune`: populations of real runs."""

import json
import os
import shutil
import signal
import time
import typing
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
import toy_envs
from forked import Forked
from helpers import (
    AGENTS,
    CONTINUOUS,
    METHODS,
    assert_same_population,
    contents,
    flags,
    flat,
    journal,
    logged_step,
    metrics,
    same_weights,
    small,
    train,
    tune,
    wait_for_step,
    walk,
)
from PIL import Image

import okulo
from okulo import api
from okulo.config.job import TrainBudget
from okulo.config.planning import plan
from okulo.core import seeding
from okulo.core.evaluator import EvalSpec
from okulo.core.signals import Stop
from okulo.core.workers import Workers
from okulo.evaluation import scoring
from okulo.launch.executors import Executor
from okulo.launch.single import built, launch
from okulo.storage import checkpoints, folder, transfer
from okulo.storage.journal import Journal
from okulo.storage.run_progress import RunProgress
from okulo.training.loop import Loop
from okulo.training.state import LoopState
from okulo.tuning import population

WALK = "toy_envs:Walk-v0"
ENVS = {"drac": "okulo/Doors-v0", "ltl": "okulo/GridWorld-v1", "simple": "toy_screens:Clock-v0"}
TUNABLE = [*AGENTS, *ENVS]
pytestmark = pytest.mark.filterwarnings("ignore:The grounder learned nothing")


class InTurn(Executor):
    """In this process, which saves seconds."""

    def __init__(self, size, stop):
        super().__init__(1, stop)

    def _run(self, job, path, report):
        launch(job, path, report, self._stop)

    def close(self):
        pass


@pytest.fixture(autouse=True)
def _quick(monkeypatch, request):
    if "processes" not in request.node.name:
        monkeypatch.setattr(api, "LocalExecutor", InTurn)
    if "pictures" not in request.node.name:
        monkeypatch.setattr(population.lineage, "draw", lambda *_: None)


def env_of(method):
    return {"env": ENVS[method]} if method in ENVS else walk(method)


def other_value(settings, name):
    value, kind = settings.model_dump(mode="json")[name], type(settings).model_fields[name].annotation
    if isinstance(value, bool):
        return not value
    if typing.get_origin(kind) is typing.Literal:
        return next(choice for choice in typing.get_args(kind) if choice != value)
    return value + 1 if isinstance(value, int) else 0.37


def tensors(state):
    if isinstance(state, dict | list):
        return [x for part in (state.values() if isinstance(state, dict) else state) for x in tensors(part)]
    return [state] if isinstance(state, torch.Tensor) else []


@pytest.mark.parametrize("method", TUNABLE)
def test_a_copy_has_its_donors_weights_and_moments_and_each_new_setting(method):
    """It trains on as a trainer with those settings does from the donor's state."""
    given = small(method, steps=512, eval_every=0, threads=1, device="cpu", **env_of(method))
    given |= {"bootcamp_steps": 0, "warmup_steps": 64} if method == "ltl" else {}
    job = plan(method, given.pop("env"), given, config_file=given.pop("config", None))
    launch(
        replace(job, budget=TrainBudget(steps=128 if method != "simple" else 200)),
        Path("donor"),
        lambda _: None,
        Stop(),
    )
    saved = checkpoints.newest(Path("donor"))
    learned = tensors(saved.state_dict(0)["trainer"])
    assert any(
        key.endswith("optimizer/square") and x.any()
        for key, x in saved._arrays("worker-0.safetensors").items()
    )
    agent = job.config.agent
    changes = {name: other_value(agent, name) for name in type(agent).model_fields if agent.traits(name).live}
    assert METHODS[method].presets.space.keys() <= changes.keys()

    population.inherit(Path("donor"), Path("heir"), changed := job.with_values(**changes))
    heirs = replace(job, config=folder.read_config(Path("heir")))
    copy = checkpoints.newest(Path("heir"))
    with built(heirs, Workers(), copy) as (heir, envs), built(changed, Workers(), saved) as (donor, _):
        Loop(heirs, heir, envs, Workers(), copy)
        Loop(changed, donor, envs, Workers(), saved)
        assert all(torch.equal(*pair) for pair in zip(tensors(heir.state_dict()), learned, strict=True))
        for name in changes:
            assert getattr(heir.settings, name) == getattr(donor.settings, name) != getattr(agent, name), name
        before = flat(heir.policy)
        while heir.steps < 384:
            assert heir.train_step().metrics == donor.train_step().metrics
        assert torch.equal(flat(heir.policy), flat(donor.policy))
        assert not torch.equal(flat(heir.policy), before)


@pytest.mark.parametrize("method", TUNABLE)
def test_every_method_that_trains_a_policy_is_tuned_in_its_default_space(method):
    settings = {"ltl": {"steps": 768, "ready": 256, "task_steps": 8}, "simple": {"steps": 132}}.get(
        method, {}
    )
    run = tune(method, **env_of(method), **settings)
    rounds = journal(run)
    assert run.tuned == rounds[-1][run.member]["settings"]
    assert run.tuned.keys() == METHODS[method].presets.space.keys() - small(method).keys()
    assert any(entry["donor"] is not None for entries in rounds for entry in entries)
    assert okulo.evaluate(run, 1).episodes == 1
    assert {name for name, x in METHODS.items() if x.presets.space} == set(TUNABLE)
    assert (method in CONTINUOUS) == (okulo.load(run).spaces.actions.kind == "continuous")


def test_the_folder_stands_for_its_best_member_and_has_pictures(cli):
    Path("space.toml").write_bytes(
        '\ufeff[LR]\r\nLow = 1e-4 # note\r\nhigh = "1e-2"\r\nlog = True\r\n'.encode()
        + b'[batch-size]\r\nchoices = ["16", 32]\r\n'
    )
    words = [
        "tune",
        "ppo",
        WALK,
        "--search",
        "PB2_mix",
        "--space",
        "space.toml",
        "--population",
        3,
        "--out",
        "run",
    ]
    words += flags(
        {"steps": 320, "ready": 64, "num_envs": 4, "rollout_steps": 16, "log_every": 64, "score_episodes": 5}
    )
    status, text, _ = cli(*words)
    rounds = journal("run")
    scores = [entry["score"] for entry in rounds[-1]]
    best = int(np.argmax(scores))
    assert (status, len(rounds), len(set(scores))) == (0, 5, 3)
    assert f"Member {best} is the best" in text
    assert same_weights("run", f"run/members/{best}")
    assert json.loads(cli("eval", "run", "--json")[1])["run"] == f"run/members/{best}"
    assert [(row["step"], row["round"]) for row in metrics("run")] == [(64 * n, n) for n in range(1, 6)]
    # A member's log is that of its ancestors, and shows the rate that each really trained with.
    line = Journal.read(Path("run")).ancestors(best)
    rates = [row["train/lr"] for row in metrics(f"run/members/{best}") if "train/lr" in row]
    assert rates == [entries[member]["settings"]["lr"] for entries, member in zip(rounds, line, strict=True)]
    assert all(Image.open(f"run/media/{name}.png").width > 500 for name in ("lineage", "settings"))

    assert cli("tune", "ppo", WALK, "--config", "run/config.toml", "--out", "longer", "--steps", 448)[0] == 0
    assert cli("resume", "run", "--steps", 448)[0] == 0
    assert [[x["steps"] for x in entries] for entries in journal("run")][-2:] == [[384] * 3, [448] * 3]
    assert journal("run")[:4] == journal("longer")[:4]
    assert "--population is 3, not 4" in cli(*words, "--population", 4)[2]
    assert "it is a run of okulo tune" in cli("train", "ppo", WALK, "--out", "run")[2]


def test_rounds_do_not_disturb_a_member_and_its_score_is_of_the_rounds_own_episodes():
    same = {"search": "random", "space": {"lr": {"choices": [0.01]}}, "steps": 1024, "ready": 256}
    tune("ppo", toy_envs.Walk, log_every=256, **same)
    alone = train(
        "ppo", toy_envs.Walk, "alone", lr=0.01, seed=10_000, eval_every=0, steps=1024, log_every=256
    )
    assert metrics("run/members/1") == metrics(alone)
    assert same_weights("run/members/1", alone)
    assert np.diff([row["train/episodes"] for row in metrics(alone)]).min() >= 10
    scores = [entries[1]["score"] for entries in journal("run")]
    assert scores == pytest.approx([row["train/score"] for row in metrics(alone)])
    tune("ppo", toy_envs.Walk, "short", score_episodes=2, **same)
    assert [entries[1]["score"] for entries in journal("short")] != pytest.approx(scores)


def test_a_short_round_is_filled_up_with_earlier_episodes():
    assert LoopState(recent=[100] + [0] * 8 + [5] * 2, episodes=50, earlier_episodes=48).round_score == 1


def test_a_round_after_one_that_the_clock_ended_is_a_whole_round(monkeypatch):
    job = plan("ppo", WALK, {"steps": 1000, "ready": "10%", "max_seconds": 50, "threads": 1}, tunes=True)
    monkeypatch.setattr(population._Population, "_start", lambda *_: RunProgress(184, 10.0))
    budget = population._Population(job, Path("run"))._job_of(0).budget
    assert (budget.steps, budget.seconds) == (284, 15)


def test_a_share_of_the_run_is_also_a_share_of_its_seconds():
    tune("ppo", WALK, search="pbt", steps="100M", ready="50%", max_seconds=0.5)
    assert len(journal("run")) >= 2
    with pytest.warns(okulo.OkuloWarning, match="left a single round"):
        tune("ppo", WALK, "one", search="pbt", steps="100M", ready="1M", max_seconds=0.01)


@pytest.mark.filterwarnings("error")
def test_a_copy_with_the_same_settings_is_no_twin_of_its_donor():
    tune("ppo", WALK, space={"lr": {"choices": [0.01]}}, steps=128)
    assert metrics("run/members/0")[0] == metrics("run/members/1")[0]
    assert not same_weights("run/members/0", "run/members/1")


def test_a_population_finds_the_rate_that_learns():
    space = {"lr": {"low": 1e-12, "high": 0.03, "log": True}}
    run = tune("ppo", toy_envs.ObservedBandit, space=space, population=3, steps=1536, ready=128, seed=1)
    assert max(entry["settings"]["lr"] for entry in journal(run)[0]) < 1e-5
    assert okulo.evaluate(run, 50).mean == 1


def test_rounds_by_seconds():
    class Slow(toy_envs.Walk):
        def outcome(self, choice):
            time.sleep(0.001)
            return super().outcome(choice)

    run = tune("ppo", Slow, ready="0.1s", steps=384)
    steps = [max(entry["steps"] for entry in entries) for entries in journal(run)]
    assert run.steps == steps[-1] == 384
    assert max(np.diff([0, *steps])) <= 128  # a rollout sleeps for 0.064 seconds


@pytest.mark.filterwarnings("ignore:--max-seconds left")
def test_a_budget_of_seconds_ends_the_search_and_can_be_raised(cli):
    run = tune("ppo", WALK, max_seconds=1e-6, steps=384, ready=128)
    assert [[entry["steps"] for entry in entries] for entries in journal(run)] == [[64, 64]]
    assert okulo.resume(run, progress=False).steps == 64
    assert cli("resume", run.path, "--max-seconds", 0)[0] == 0
    assert journal(run)[-1][0]["steps"] == 384


def test_each_round_records_unseen_levels_and_the_search_does_not_see_them():
    settings = {"env": ENVS["drac"], "eval_episodes": 20, "steps": 192}
    run, blind = tune("drac", eval_every=10**6, **settings), tune("drac", out="blind", **settings)
    assert [[x | {"unseen": None} for x in entries] for entries in journal(run)] == journal(blind)
    assert [row["unseen/member-1"] for row in metrics(run)] == [x[1]["unseen"] for x in journal(run)]
    policy = okulo.load(run.path / "members" / "1", "last")
    source = plan("drac", ENVS["drac"], {"num_levels": 0}).source
    played = scoring.score(policy, source, EvalSpec(episodes=20, temperature=1), seeding.derive(0, "unseen"))
    assert journal(run)[-1][1]["unseen"] == played.mean


def test_the_schedule_has_the_settings_of_the_best_members_ancestors_and_trains_again(cli):
    run = tune(
        "ppo",
        WALK,
        space={"lr": {"low": 1e-4, "high": 1e-2}},
        population=3,
        replaced_share=0.5,
        steps=640,
        score_episodes=2,
    )
    assert any(x["donor"] is not None for x in journal(run)[-1])
    assert (
        cli("train", "ppo", WALK, "--config", run.path / "schedule.toml", "--seed", 7, "--out", "again")[0]
        == 0
    )
    winner, again = (
        [row["train/lr"] for row in metrics(x)] for x in (run.path / "members" / str(run.member), "again")
    )
    assert len(set(winner)) > 1
    assert again == winner


def test_a_member_that_diverges_is_replaced():
    space, wide = {"lr": {"choices": [1e15, 1e-3]}}, {"hidden_sizes": "8,8,8"}
    with pytest.warns(okulo.OkuloWarning, match="is replaced. Training diverged"):
        run = tune("dqn", WALK, space=space, population=4, search="pbt", steps=192, seed=1, **wide)
    rounds = journal(run)
    failed = [member for member, entry in enumerate(rounds[0]) if entry["failure"]]
    assert failed == [member for member, entry in enumerate(rounds[0]) if entry["settings"]["lr"] == 1e15]
    assert all(rounds[1][member]["donor"] not in (None, *failed) for member in failed)
    assert (run.steps, run.tuned) == (192, {"lr": 1e-3})
    with pytest.raises(okulo.OkuloError, match=r"Every member failed in round 1.*diverged"):
        tune("dqn", WALK, "all", space={"lr": {"choices": [1e15]}}, **wide)
    with pytest.raises(okulo.UsageError, match="has not finished a round"):
        okulo.load("all")


def test_a_member_that_raises_is_replaced_and_a_run_without_scores_says_so():
    class Hungry(torch.nn.Linear):
        def forward(self, x):
            if len(x) == 64:
                raise torch.OutOfMemoryError("no room")
            return super().forward(x)

    settings = {"space": {"batch_size": {"choices": [64, 16]}}, "num_envs": 4, "rollout_steps": 16}
    settings |= {"shared_network": True, "steps": 64, "search": "random", "population": 4, "progress": False}
    with pytest.warns(okulo.OkuloWarning) as warnings:
        run = okulo.tune("ppo", "Pendulum-v1", encoder=Hungry(3, 4), eval_every=0, seed=1, **settings)
    assert "is replaced. The GPU ran out of memory (no room)" in str(warnings[0].message)
    assert "No member has finished an episode" in str(warnings[-1].message)
    assert run.tuned == {"batch_size": 16}


def test_a_driver_that_is_cut_off_at_any_write_goes_on_to_the_same_result(monkeypatch):
    settings = {"steps": 192, "population": 4, "replaced_share": 0.5, "checkpoint_every": 32}
    tune("dqn", WALK, "whole", **settings)
    countdown = []

    def failing(function):
        def call(*arguments, **options):
            if countdown and not countdown.pop():
                raise KeyboardInterrupt
            return function(*arguments, **options)

        return call

    monkeypatch.setattr(Journal, "write", failing(Journal.write))
    monkeypatch.setattr(population, "write_durably", failing(population.write_durably))
    monkeypatch.setattr(transfer, "sync_folder", failing(transfer.sync_folder))
    cuts, patience, seen = 0, 0, None
    while True:  # each attempt gets one call further than the last, until the journal has moved on
        now = Path("cut/tuning.json").exists() and Path("cut/tuning.json").read_text()
        patience, seen = patience + 3 if now == seen else 1, now
        countdown[:] = [False] + [True] * patience
        try:
            tune("dqn", WALK, "cut", **settings)
            break
        except KeyboardInterrupt:
            cuts += 1
    assert cuts > 10
    assert_same_population("whole", "cut")


def test_killed_processes_change_nothing(monkeypatch):
    """A member's process is killed, then the driver, and then the driver is asked to stop."""
    settings = small(
        "ppo", steps=2240, ready=320, population=3, eval_every=0, checkpoint_every=256, log_every=64
    )
    process = Forked("tune", "ppo", WALK, "--out", "killed", *flags(settings))
    wait_for_step(process, "killed/members/0", 64)
    psutil.Process(process.pid).children()[0].kill()
    wait_for_step(process, "killed", 640)
    children = psutil.Process(process.pid).children()
    process.kill()
    assert "killed by SIGKILL. It goes on from its last checkpoint" in process.communicate()[1]
    psutil.wait_procs(children, 1)
    process = Forked("resume", "killed")
    wait_for_step(process, "killed", logged_step("killed") + 320)
    os.kill(process.pid, signal.SIGTERM)
    assert "To go on: okulo resume killed" in process.communicate()[1]
    assert logged_step("killed") < 2240
    monkeypatch.setattr(api, "LocalExecutor", InTurn)
    assert_same_population(okulo.resume("killed", progress=False), tune("ppo", WALK, "whole", **settings))


def test_the_default_space_leaves_out_what_cannot_act():
    def space(method, env, **given):
        return plan(method, env, given, tunes=True).config.tuning.space

    assert "lr" not in space("ppo", WALK, lr=0.1)
    Path("c.toml").write_text("lr = 0.1")
    assert "lr" not in plan("ppo", WALK, {}, config_file=Path("c.toml"), tunes=True).config.tuning.space
    Path("s.toml").write_text("[augmentation]\nchoices = [UCB, 'crop',cutout-color]  # bare words")
    assert len(space("drac", ENVS["drac"], space="s.toml", ucb_window=5)["augmentation"].choices) == 3
    assert "clip_range" not in space("ltl", ENVS["ltl"], learner="a2c")
    assert space("simple", ENVS["simple"], learner="dqn").keys() == {"lr", "model_lr"}
    assert "augmentation" not in space("drac", ENVS["drac"], search="pb2", categories="fixed")
    assert len(space("drac", "ALE/Pong-v5")["augmentation"].choices) == 8
    both = {"augmentation": {"choices": ["none", "Cutout_Colour"]}, "aug_coef": {"low": 0, "high": 1}}
    assert space("ltl", ENVS["ltl"], space=both)["augmentation"].choices == ("none", "cutout-color")


@pytest.mark.parametrize(
    ("words", "space", "says"),
    [
        ("", "[num_envs]\nchoices = [1, 2]", "num_envs cannot change during a run"),
        ("", "[hidden-sizes]\nchoices = [1, 2]", "hidden_sizes cannot change during a run"),
        ("", "[gama]\nlow = 0\nhigh = 1", "Did you mean gamma?"),
        (
            "",
            "[gamma]\nlow = 0.5\nhigh = 2",
            "[gamma] in s.toml (line 1): gamma must be less than or equal to 1",
        ),
        ("", "[gamma]\nlow = 0\nhigh = 1\nlog = true", "low above 0"),
        ("", "[gamma]\nlow = 1\nhigh = 1", "low below high"),
        ("", "[gamma]\nlow = nan\nhigh = 1", "must have numbers"),
        ("", "[gamma]\nlow = 0\nhihg = 1", "Did you mean high?"),
        ("", "[gamma]\nlow = 0\nhigh = 1\nchoices = [1]", "with low and high, or with choices"),
        ("", "gamma = 1", "must be a table"),
        ("", "[epochs]\nlow = 1.5\nhigh = 4", "whole number"),
        ("", "[epochs]\nchoices = [1, '1']", "lists 1 twice"),
        ("", "[epochs]\nchoices = []", "1 to 100 choices"),
        ("", "[normalize_advantages]\nlow = 0\nhigh = 1", "it is a switch"),
        ("", "[reward_gamma]\nlow = 0\nhigh = 1", "no effect without --normalize-rewards"),
        ("", "[lr]\nlow = 1\n[lr", "not valid TOML"),
        ("", "# empty", "nothing to tune"),
        ("--lr 0.1", "[lr]\nchoices = [1]", "--lr would have no effect"),
        ("--space none.toml", "", "Cannot read none.toml"),
        ("--population 1", "", "--population must be greater"),
        ("--ready 0", "", "--ready must be steps"),
        ("--ready 5m", "", "leaves a single round"),
        ("", "[epochs]\nchoices = 1,024", "in brackets"),
        ("--ready 1", "", "more than 10,000 rounds"),
        ("--search pbt --categories fixed", "", "no effect without --search pb2"),
        ("--search random --replaced-share 0.5", "", "no effect with --search random"),
        ("--copies 2", "", "takes no --copies"),
        ("--ray-cpus 2", "", "no effect without --ray"),
    ],
)
def test_a_bad_request_is_refused_by_name(cli, tmp_path, words, space, says):
    Path("s.toml").write_text(space)
    status, _, error = cli("tune", "ppo", "CartPole-v1", *["--space", "s.toml"] * bool(space), *words.split())
    assert (status, says in error, [x.name for x in tmp_path.iterdir()]) == (2, True, ["s.toml"]), error


def test_what_has_no_policy_or_has_lost_its_journal_is_refused(cli):
    assert "trains no policy" in cli("tune", "permakey", "okulo/Catch-v0")[2]
    assert "It belongs to okulo tune" in cli("train", "ppo", WALK, "--search", "pbt")[2]
    tune("ppo", WALK, steps=100)
    before = journal("run")
    assert journal(okulo.resume("run", steps=120, progress=False)) == before  # the members are at 128
    shutil.rmtree("run/members/1")
    assert "run/members/1 has lost its checkpoints" in cli("resume", "run", "--steps", 200)[2]
    for says, damage in [("is damaged", lambda x: x.write_text('{"seeds": [')), ("has lost", Path.unlink)]:
        damage(Path("run/tuning.json"))
        before = contents("run")
        assert says in cli("resume", "run", "--steps", 200)[2]
        assert contents("run") == before
