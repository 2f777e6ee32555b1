"""`simple` as users meet it: rounds, their data, evaluation, the planner and films."""

import functools
import json
import shutil
import warnings
from pathlib import Path

import av
import numpy as np
import pytest
import torch
import toy_envs
import toy_screens
from gymnasium import spaces
from helpers import (
    assert_same_run,
    contents,
    flags,
    flat,
    make_policy,
    make_trainer,
    metrics,
    same_weights,
    small,
    train,
    work_until,
)

import okulo
from okulo.config.planning import plan
from okulo.methods.simple.evaluator import SimpleEvaluator
from okulo.methods.simple.export import Tokenize
from okulo.methods.simple.planner import Emulators, Planner
from okulo.methods.simple.settings import DreamEvalSettings, SimpleSettings
from okulo.methods.simple.tokenizer import FrameTokenizer
from okulo.storage import checkpoints

CATCH, CLOCK = "okulo/Catch-v0", "toy_screens:Clock-v0"
EACH_ROUND = {"eval_every": 1, "steps": 132}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("simple") / "run"
    return train("simple", CATCH, out, eval_temperatures="0,1", video_every=1, **EACH_ROUND).path


def evaluations(run):
    return [row for row in metrics(run) if "eval/mean" in row]


def steps_of(rollouts):
    return sum(len(rollout.actions) for rollout in rollouts)


def test_it_learns_in_the_dream_what_its_real_steps_are_too_few_for():
    settings = {
        "steps": 120,
        "rounds": 1,
        "updates_per_step": 3,
        "model_width": 8,
        "model_lr": 5e-3,
        "lr": 3e-3,
    }
    for out, dreams, found in [("dreaming", 50, True), ("awake", 0, False)]:
        run = train("simple", toy_screens.Fork, out, dreams_per_step=dreams, **settings)
        assert (okulo.evaluate(run, 100, temperature=1, model_scores=False).mean > 0.9) == found


@pytest.mark.parametrize("learner", ["ppo", "dqn"])
@pytest.mark.parametrize(("steps", "ends"), [(132, [44, 88, 132]), (101, [34, 68, 102])])
def test_the_rounds_share_the_budget_and_each_is_evaluated(learner, steps, ends):
    run = train("simple", CLOCK, learner=learner, eval_every=1, steps=steps)
    assert [row["step"] for row in evaluations(run)] == ends[1:]
    rounds = [okulo.world_model.load_data(run, number) for number in range(3)]
    assert np.cumsum([steps_of(x.training + x.held_out) for x in rounds]).tolist() == ends
    assert {"model/pixel_loss", "dream/value_loss", "train/value_loss"} <= {
        x for row in metrics(run) for x in row
    }
    assert okulo.resume(run, steps=2 * ends[-1], progress=False).steps == 2 * ends[-1]
    assert okulo.world_model.load_data(run).round == 5
    assert okulo.resume(run, steps=2 * ends[-1] + 1, progress=False).steps == 2 * ends[-1] + 12
    assert okulo.world_model.load_data(run).round == 6


def test_a_rounds_data_is_what_the_env_gave():
    data = okulo.world_model.load_data(train("simple", CLOCK, clip_rewards=True, **EACH_ROUND), 1)
    assert (data.round, steps_of(data.training), steps_of(data.held_out)) == (1, 40, 4)
    assert {x.opens for x in data.training} == {x.terminated for x in data.training} == {True, False}
    for rollout in data.training + data.held_out:
        times = rollout.frames[:, 0, :, 0].argmax(1)
        assert (np.diff(times) == 1).all()
        assert rollout.opens == (times[0] == 0)
        assert np.array_equal(rollout.actions, rollout.frames[1:, 1, :, 1].argmax(1))
        assert np.array_equal(
            [rollout.raw_rewards, rollout.rewards], [10 * times[1:], np.ones(len(times) - 1)]
        )


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "stochastic", "bonus": 0.1, "judge_frames": True},
        {"learner": "dqn", "share_encoder": True, "model_optimizer": "adafactor"},
        {"learner": "mbpo", "learning_starts": 8, "prioritized": True, "keep_objects": True},
    ],
)
def test_resuming_after_any_unit_of_work_is_exact(settings):
    def new():
        return make_trainer("simple", CLOCK, steps=66, updates_per_step=0.1, **settings)

    unbroken, trainer, stages = work_until(new(), 66), new(), set()
    while trainer.steps < 66:
        stages.add(trainer.train_step().phase)
        state, trainer = trainer.state_dict(), new()
        trainer.load_state_dict(state)
    assert stages == {"model", "train"} | (set() if settings.get("learner") == "mbpo" else {"dream"})
    assert torch.equal(flat(trainer.policy), flat(unbroken.policy))
    assert validate(trainer) == validate(unbroken)


@pytest.mark.usefixtures("without_probe")
def test_a_tuner_hears_of_each_round_once_however_often_it_stops_the_run():
    heard, steps = [], []

    class Counted(toy_screens.Clock):
        def step(self, action):
            steps.append(action)
            return super().step(action)

    def hear(value, number):
        heard.append((value, number))
        if number == 2:
            raise TimeoutError

    settings = {"steps": 176, "rounds": 3, "eval_every": 1, "num_envs": 1, "env_kwargs": {"length": 4}}
    go = functools.partial(
        train, "simple", Counted, callback=hear, callback_metric="model/all_cells", **settings
    )
    assert go(stop_after=1).steps == 88
    with pytest.raises(TimeoutError):
        go()
    for _ in range(2):
        go()
    assert heard == [
        (row["eval/model/all_cells"], number) for number, row in enumerate(evaluations("run"), 1)
    ]
    assert len(steps) == 176 + 3 * 2 * 4  # and two episodes in each evaluation
    assert_same_run("run", train("simple", Counted, "unbroken", **settings))


def test_any_method_calls_back_and_a_wrong_metric_loses_nothing():
    heard = []
    with pytest.raises(okulo.UsageError, match=r"no callback_metric 'maen'\. It has: mean, std"):
        train("ppo", "CartPole-v1", callback=print, callback_metric="maen")
    run = train("ppo", "CartPole-v1", callback=lambda *news: heard.append(news))
    assert heard == [(row["eval/mean"], number) for number, row in enumerate(evaluations(run), 1)]
    assert len(heard) == 2


def test_resume_says_why_it_stops_and_can_go_further(cli):
    train("simple", CLOCK, stop_after=1, **EACH_ROUND)
    with pytest.warns(okulo.OkuloWarning, match="add --stop-after 0"):
        assert okulo.resume("run", progress=False).steps == 88
    assert "for 132 steps" in cli("resume", "run", "--stop-after", 0)[1]


def test_a_figure_without_a_case_reaches_the_callback_as_nan():
    heard = []
    with pytest.warns(okulo.OkuloWarning, match="gets NaN"):
        train(
            "simple",
            CLOCK,
            callback=lambda x, _: heard.append(x),
            callback_metric="model/recall_of_-7",
            **EACH_ROUND,
        )
    assert np.isnan(heard).tolist() == [True, True]


def validate(trainer):
    return SimpleEvaluator(trainer.settings, trainer.policy).validate(trainer)


def test_an_evaluation_leaves_training_as_it_was(run):
    other = train("simple", CATCH, eval_every=0, steps=132)
    assert torch.equal(*(flat(okulo.load(x, "last")) for x in (run, other)))


def test_a_shared_encoder_is_trained_by_both_and_steady_in_a_dream():
    trainer = make_trainer("simple", CLOCK, steps=132, share_encoder=True)
    models, agents = trainer.policy.model.network.encoder, trainer.policy.agent.actor.encoder.module
    assert len(trainer.policy.agent.actor.dense.layers) == 0
    seen = []
    while trainer.steps < 132:
        before = flat(models), flat(agents)
        stage = trainer.train_step().phase
        seen.append(
            (stage, not torch.equal(before[0], flat(models)), not torch.equal(before[1], flat(agents)))
        )
        if stage == "model" and trainer.status.phase.name.endswith("dreaming"):
            assert torch.equal(flat(models), flat(agents))
    assert {x[1:] for x in seen if x[0] != "model"} == {(False, True)}
    before = flat(agents)
    trainer.policy.pass_encoder(to_model=True)
    assert torch.equal(flat(models), before)


OTHERS = {"learner": "dqn", "model": "stochastic", "network": "paper", "model_optimizer": "adafactor"}
OTHERS |= {"model_decay": "none", "dream_starts": "newest", "colours": 2, "reward_levels": 2, "cell_size": 2}
OTHERS |= {
    "updates_per_step": 0.1,
    "dreams_per_step": 2,
    "latent_bits": 8,
    "loss_clip": 2,
    "stop_after": 1,
    "anneal_updates": 1000,
}
OTHERS |= {"dream_buffer_size": 64, "doubt_share": 0.5}
OF_MBPO = {"dream_batch_size", "dream_buffer_size", "doubt_share"}
OF_EVALUATION = {"eval_temperatures", "eval_noops", "model_scores"}
OWN = SimpleSettings.model_fields.keys() - SimpleSettings.__base__.model_fields.keys()


@pytest.mark.parametrize(
    "name", sorted(OWN - OF_EVALUATION - {"network", "all_planes"} | {"lr", "rollout_steps"})
)
def test_every_setting_acts_and_a_live_one_also_when_changed(name):
    def outcome(first, later=None):
        settings = {"steps": 88, "feedback": 0.1 if name == "feedback" else 1, **base} | first
        trainer = make_trainer("simple", env, **settings)
        if later:
            state = work_until(trainer, 11).state_dict()
            trainer = make_trainer("simple", env, **settings | later)
            trainer.load_state_dict(state)
        while trainer.steps < 88 and not trainer.status.is_done:
            trainer.train_step()
        return trainer.settings, flat(trainer.policy).tolist()

    env = CATCH if name == "keep_objects" else CLOCK  # nothing moves on the clock
    base = {"model": "stochastic"} if name == "latent_bits" else {}
    base |= {"learner": "mbpo", "dreams_per_step": 2} if name in OF_MBPO else {}
    base |= {"updates_per_step": 2, "model_steps": 2} if name == "keep_objects" else {}
    settings, plain = outcome({})
    value = getattr(settings, name)
    value = OTHERS.get(name) or (
        0.01
        if name == "lr"
        else not value
        if isinstance(value, bool)
        else value + 1
        if isinstance(value, int)
        else value / 2 + 0.5 * (value < 1)
    )
    assert outcome({name: value})[1] != plain
    if settings.traits(name).live:
        assert outcome({}, {name: value})[1] != plain


@pytest.mark.parametrize(
    ("space", "shape"),
    [
        (spaces.Box(0, 255, (130, 9), np.uint8), (44, 3, 1)),
        (spaces.Box(0, 255, (3, 17, 31), np.uint8), (17, 31, 3)),
        (spaces.Box(0, 1, (12, 12, 3), np.float32), (12, 12, 3)),
    ],
)
def test_any_image_trains_and_the_policy_takes_raw_frames(space, shape):
    env = functools.partial(toy_envs.AnySpaces, space, spaces.Discrete(3, start=-1))
    run = train("simple", env, frame_stack=6, steps=66, video_every=1)  # its episodes have 4 steps
    assert okulo.world_model.load_data(run).training[0].frames.shape[1:] == shape
    assert okulo.load(run).act(space.sample()) in (-1, 0, 1)


@pytest.mark.filterwarnings("ignore:Evaluation cut", "ignore:.*cut short")
@pytest.mark.parametrize("shape", [(10, 9, 4), (7, 10, 9)])
def test_every_plane_of_a_grid_is_kept(shape):
    space = spaces.Box(0, 1, shape, bool)
    env = functools.partial(toy_envs.AnySpaces, space, spaces.Discrete(2))
    run = train("simple", env, steps=66, video_every=1, colours=255, frame_stack=1)
    policy, grid = okulo.load(run), space.sample()
    planes = grid if shape[2] == 4 else np.moveaxis(grid, 0, 2)
    cells = policy.model.tokenizer.look({"observation": grid[None]})
    assert np.array_equal(policy.model.tokenizer.colours(cells)[0], 255 * planes)
    assert okulo.world_model.load_data(run).training[0].frames.shape[1:] == planes.shape
    exported = Tokenize(policy.model.tokenizer, policy.spaces.parts["observation"])
    assert np.array_equal(exported(torch.tensor(grid[None]))[0], 255 * planes)
    if shape[2] == 4:  # as a run of format 1 sees it
        assert FrameTokenizer(SimpleSettings(all_planes=False), policy.spaces).channels == 3


def test_planes_that_the_palette_would_merge_are_refused():
    env = functools.partial(toy_envs.AnySpaces, spaces.Box(0, 1, (10, 10, 8), bool), spaces.Discrete(2))
    with pytest.raises(okulo.UsageError, match=r"more than 32 combinations.*--colours"):
        train("simple", env, steps=66)


def test_continuous_actions_are_learned_in_the_model_and_resume_exactly():
    settings = {"steps": 240, "updates_per_step": 2, "model_width": 8, "model_lr": 5e-3, "model_steps": 1}
    settings |= {"dreams_per_step": 8, "lr": 3e-3, "frame_stack": 1, "eval_episodes": 1}
    run = train("simple", toy_screens.Dial, out="whole", video_every=1, **settings)
    result = okulo.evaluate(run, 2, checkpoint="last", fresh_steps=100, temperature=1)
    assert result.measures["model/reward_sum_at_1"] > 0.9
    assert okulo.evaluate(run, 2, checkpoint="last").mean == 4
    first = okulo.world_model.load_data(run, 0).training[0]
    assert (first.opens, first.actions.shape) == (True, (4, 1))
    assert first.rewards.tolist() == (first.actions[:, 0] >= 2).tolist()
    train("simple", toy_screens.Dial, out="halves", video_every=1, stop_after=1, **settings)
    assert same_weights(train("simple", toy_screens.Dial, out="halves", video_every=1, **settings), run)
    with pytest.raises(okulo.UsageError, match="needs discrete actions"):
        okulo.evaluate(run, 1, agent="planner")
    with pytest.raises(okulo.UsageError, match="Use --learner ppo"):
        train("simple", toy_screens.Dial, learner="dqn")


def test_atari_is_scored_at_each_temperature_with_and_without_noops(cli):
    settings = {
        "steps": 44,
        "rounds": 1,
        "eval_max_steps": 5,
        "eval_episodes": 1,
        "eval_temperatures": "0.5,0",
    }
    run = train("simple", "ALE/Pong-v5", **settings)
    names = ["", "temperature_0.5_without_noops/", "temperature_0/", "temperature_0_without_noops/"]
    assert {f"eval/{x}{y}" for x in names for y in ("mean", "clipped_mean")} <= evaluations(run)[0].keys()
    words = ["--episodes", 1, "--json", "--noop-max", 0, 8, "--agent", "planner", "--plan-in", "env"]
    parts = json.loads(cli("eval", run.path, *words, "--plan-rollouts", 1, "--plan-steps", 1)[1])["parts"]
    assert ["no no-ops" in x["protocol"] for x in parts] == [True, False]


def test_evaluations_have_their_own_noops():
    job = plan("simple", "ALE/Pong-v5", {"eval_noops": "8,0,30", "learner": "ppo"})
    periodic = SimpleEvaluator(job.config.agent, make_policy(job.config, job.source.spaces())).periodic()
    assert [(x.name.removeprefix("temperature_0.5"), x.noop_max) for x in periodic] == [
        ("", 8),
        ("_without_noops", 0),
        ("_noops_30", 30),
    ]
    assert job.config.atari.noop_max == 32
    with pytest.raises(okulo.UsageError, match="is for Atari"):
        plan("simple", CATCH, {"eval_noops": 3})


def test_training_has_a_clipped_score_and_can_leave_the_model_unscored(run):
    unscored = train("simple", CLOCK, env_kwargs="length=3", steps=66, model_scores=False)
    rows = [json.loads(line) for line in (unscored.path / "metrics.jsonl").read_text().splitlines()]
    clipped = okulo.evaluate(unscored, 4).measures["clipped_mean"]
    assert {row["train/clipped_mean"] for row in rows if "train/score" in row} == {clipped}
    assert [any("model/" in name for name in evaluations(x)[-1]) for x in (run, unscored)] == [True, False]


def test_only_a_list_that_was_given_is_too_long_for_the_rounds():
    with warnings.catch_warnings(action="error", category=okulo.OkuloWarning):
        plan("simple", CATCH, {"rounds": 1})
    with pytest.warns(okulo.OkuloWarning, match="--dreams-per-step lists 2 rounds"):
        plan("simple", CATCH, {"rounds": 1, "dreams_per_step": "1,2"})


def test_real_steps_that_memory_cannot_hold_are_refused():
    with pytest.raises(okulo.UsageError, match=r"would need 1,216.0 GB .* Lower --steps"):
        train("simple", CATCH, steps=10**9)


def test_clipped_scores_stand_beside_raw_ones():
    result = okulo.evaluate(train("simple", CLOCK, env_kwargs="length=3", steps=66), 4)
    assert (result.mean, result.clipped_mean) == (60, 3)


def test_eval_scores_one_round_or_all_at_each_temperature(cli, run):
    result = json.loads(cli("eval", run, "--round", "ALL", "--temperature", 0, 1, "--json")[1])
    assert [(x["round"], x["step"], x["temperature"]) for x in result["parts"]] == [
        (2, 132, 0),
        (2, 132, 1),
        (1, 88, 0),
        (1, 88, 1),
    ]
    last, first = okulo.evaluate(run, checkpoint="last"), okulo.evaluate(run, round=1)
    assert (result["scores"], result["model/all_cells"]) == (
        list(last.scores),
        last.measures["model/all_cells"],
    )
    assert (
        result["parts"][2]["model/all_cells"]
        == first.measures["model/all_cells"]
        != result["model/all_cells"]
    )
    assert okulo.evaluate(run, round="last", fresh_steps=30).measures != last.measures
    for options in ({"model_scores": False}, {"bars": "both"}):
        assert list(okulo.evaluate(run, **options).measures) == ["clipped_mean"]
    by_policy, by_chance = (
        okulo.evaluate(run, agent=x, fresh_steps=30).measures for x in ("policy", "random")
    )
    assert by_policy["model/all_cells_by_copying"] != by_chance["model/all_cells_by_copying"]
    assert okulo.evaluate(run, 400, agent="random").mean == pytest.approx(-0.5, abs=0.15)


def planner_in(env, **settings):
    """A planner whose model is the env itself, and that env."""
    job = plan("simple", env, {})
    envs = job.source.for_planning(0)
    policy = make_policy(job.config, envs.spaces)
    planner = Planner(
        policy, DreamEvalSettings(**{"plan_with": "random", "plan_rollouts": 6} | settings), 0.5
    )
    planner.emulators = Emulators(envs, lambda: job.source.for_planning(0), policy.model.tokenizer)
    return planner, envs


@pytest.mark.parametrize(
    ("settings", "values", "counts"),
    [
        ({}, [0, 0.125, 0.5], [2, 2, 2]),
        ({"plan_batch_size": 2}, [0, 0.125, 0.5], [2, 2, 2]),
        ({"plan_steps": 2}, [0, 0, 0.5], [2, 2, 2]),
        ({"plan_rollouts": 2}, [0, 0.125, -np.inf], [1, 1, 0]),
        ({"plan_uniformly": False}, [-np.inf, 0.125, -np.inf], [0, 6, 0]),
    ],
)
def test_the_planner_prefers_the_earlier_of_equal_rewards(settings, values, counts):
    (planner, envs), rng = planner_in(toy_screens.Fork, **settings), np.random.default_rng(0)
    found = planner.values(None, None, np.array([0, 1, 0]), 0.0, rng)
    assert [x.tolist() for x in found] == [values, counts, [0, 0, 0]]
    if "plan_uniformly" not in settings:
        assert planner.act_in_batch(envs.observation, envs.first, None, 0, rng)[0] == np.argmax(values)


def test_the_policys_own_action_always_gets_a_rollout():
    planner, _ = planner_in(toy_screens.Fork, plan_rollouts=2)
    assert planner.values(None, None, np.array([0, 0, 1]), 0.0, np.random.default_rng(0))[1].tolist() == [
        1,
        0,
        1,
    ]


@pytest.mark.parametrize(("exploration", "action"), [(0, 2), (1e4, 0)])
def test_the_planner_bootstraps_and_can_trust_its_agent(exploration, action):
    planner, envs = planner_in(
        toy_screens.Fork, plan_with="policy", plan_steps=1, plan_exploration=exploration
    )
    agent, rng = planner.policy.agent, np.random.default_rng(0)
    with torch.no_grad():  # it values every state at 8, and likes action 0
        agent.value_head.weight.zero_(), agent.value_head.bias.fill_(8), agent.head.linear.bias[0].fill_(5)
    assert planner.values(None, None, np.ones(3), 0.0, rng)[0].tolist() == [2, 2, 2.5]
    assert planner.act_in_batch(envs.observation, envs.first, None, 0, rng)[0] == action


@pytest.mark.parametrize(("margin", "error", "action"), [(0.2, 0, 2), (0.3, 0, 0), (0.2, 0.05, 0), (0, 9, 2)])
def test_the_planner_leaves_the_policys_action_only_for_a_clear_gain(margin, error, action, monkeypatch):
    planner, envs = planner_in(toy_screens.Fork, plan_with="policy", plan_margin=margin)
    planner.policy.model.admit_rewards(np.array([-1.0, 1.0]))
    with torch.no_grad():
        planner.policy.agent.head.linear.bias[0].fill_(5)
    monkeypatch.setattr(planner, "values", lambda *_: (np.array([2, 2, 2.5]), np.ones(3), np.full(3, error)))
    assert planner.act_in_batch(envs.observation, envs.first, None, 0, np.random.default_rng(0))[0] == action


@pytest.mark.parametrize("learner", ["ppo", "dqn"])
def test_the_planner_beats_its_rollout_agent_in_the_learned_model(learner):
    settings = {"steps": 120, "rounds": 1, "updates_per_step": 3, "model_width": 8, "model_lr": 5e-3}
    settings |= {"epsilon": 1, "learning_starts": 0} if learner == "dqn" else {}
    run = train("simple", toy_screens.Fork, learner=learner, dreams_per_step=0, **settings)
    options = {"agent": "planner", "plan_rollouts": 9, "model_scores": False}
    assert okulo.evaluate(run, 60, agent="random").mean < 0.8
    for more in ({"plan_with": "random"}, {"temperature": 0.5}, {"plan_in": "env"}):
        assert okulo.evaluate(run, 5, **options | more).mean == 1


@pytest.mark.filterwarnings("ignore:The env did not repeat")
def test_an_env_that_cannot_be_copied_is_refused():
    run = train("simple", toy_screens.Unseeded, steps=66)
    with pytest.raises(okulo.UsageError, match="cannot be copied"):
        okulo.evaluate(run, 1, agent="planner", plan_in="env", plan_rollouts=2)


def frames_of(path):
    with av.open(str(path)) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]


def test_each_round_saves_a_video_and_dream_makes_more(cli, run):
    assert sorted(x.name for x in (run / "media").iterdir()) == ["round-1.mp4", "round-2.mp4"]
    assert cli("dream", run, "--video", "a.mp4", "--round", 1, "--dreams", 2, "--dream-steps", 1)[:2] == (
        0,
        "Recorded the dreams of round 1: a.mp4\n",
    )
    frames = frames_of("a.mp4")
    dream, real, difference = (frames[0][18:, start : start + 240].astype(int) for start in (0, 244, 488))
    assert len(frames) == 2 * (2 + 4)
    assert np.abs(dream - real).mean() < 1 < real.mean()  # the start is real
    assert difference.mean() < 1 < frames[1][18:, 488:].mean()
    assert cli("dream", run, "--video", "b.gif", "--alone", "--fresh-steps", 20, "--temperature", 0)[0] == 0
    assert frames_of("b.gif")[0].shape == (258, 240, 3)


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ("train simple CartPole-v1", "A world model needs images"),
        ("train simple Pendulum-v1", "needs images"),
        (f"train simple {CATCH} --steps 40", "--steps 40 is too few for --rounds"),
        (f"train simple {CATCH} --epsilon 0.1", "no effect with --learner ppo"),
        (f"train simple {CATCH} --doubt-share 0.1", "no effect without --learner mbpo"),
        (f"train simple {CATCH} --learner dqn --reset-every 9", "no effect without --learner mbpo"),
        (f"train simple {CATCH} --learner mbpo --share-encoder", "to learn in turn"),
        (
            f"train simple {CATCH} --learner mbpo --dream-buffer-size 9",
            "--dream-buffer-size must be at least",
        ),
        (f"train simple {CATCH} --model stochastic --keep-objects", "small, deterministic"),
        (f"train simple {CATCH} --latent-bits 8", "no effect without --model stochastic"),
        (f"train simple {CATCH} --share-encoder --hidden-sizes 8", "no effect with --share-encoder"),
        (f"train simple {CATCH} --lstm", "It belongs to a2c, drac, ltl, ppo."),
        (f"train simple {CATCH} --updates-per-step 1,-1", "--updates-per-step must be greater"),
        ("eval RUN --round 3", "has no round 3. Choose from 0 to 2, or last"),
        ("eval RUN --round first", "--round must be a round's number"),
        ("eval RUN --round 1 --checkpoint last", "not both"),
        ("eval RUN --plan-steps 3", "no effect without --agent planner"),
        ("eval RUN --agent random --temperature 1", "plays at random"),
        ("eval RUN --agent planner --plan-with random --temperature 1", "no effect with --plan-with random"),
        ("resume other --stop-after 1", "It belongs to simple"),
        ("eval RUN --noop-max 3", "for Atari only"),
        ("eval other --agent planner", "is for runs of simple, and other is a run of ppo"),
        ("eval other --round 1", "is for runs of simple, and other is a run of ppo"),
        ("dream other --video a.mp4", "has no world model"),
        ("dream RUN --video a.avi", ".mp4 or .gif"),
        ("dream RUN --video a.mp4 --round all", "has no round all"),
        ("dream RUN --video a.mp4 --temperature 1", "no effect without --alone"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(cli, run, words, says):
    if "other" in words:
        train("ppo", "CartPole-v1", "other", steps=8)
    before = contents(".") | contents(run)
    status, _, error = cli(*(run if word == "RUN" else word for word in words.split()))
    assert (status, error.count("\n")) == (2, 1)
    assert says in error
    assert contents(".") | contents(run) == before


def test_a_damaged_data_file_is_named_and_the_other_rounds_stay(cli, run):
    copy = Path(shutil.copytree(run, "copy"))
    (file,) = copy.glob("checkpoints/chunks/*-data-1-*")
    whole = file.read_bytes()
    file.write_bytes(whole[:-9])
    before = contents(copy)
    for words in (["eval", copy], ["dream", copy, "--video", "a.mp4"]):
        status, _, error = cli(*words, "--round", "last")
        assert status == 2
        assert f"{file.name} is cut short or altered" in error
    with pytest.raises(okulo.UsageError, match="The data of round 1"):
        okulo.world_model.load_data(copy, 1)
    assert [okulo.world_model.load_data(copy, x).round for x in (0, "Last")] == [0, 2]
    assert cli("eval", copy, "--fresh-steps", 20)[0] == 0
    assert contents(copy) == before
    file.write_bytes(whole)
    with warnings.catch_warnings(action="error", category=okulo.OkuloWarning):
        assert cli("resume", copy, "--steps", 176)[0] == 0


@pytest.mark.usefixtures("forking")
def test_workers_share_a_palette_and_a_model_and_keep_their_own_data(cli):
    assert (
        cli("train", "simple", CLOCK, "--out", "run", *flags(small("simple", workers=2, steps=132)))[0] == 0
    )
    states = [checkpoints.newest(Path("run")).state_dict(rank)["trainer"] for rank in range(2)]
    torch.testing.assert_close(*((x["model"], x["player"]["policy"]) for x in states), rtol=0, atol=0)
    assert states[0]["archive"]["rounds"][0]["data"].key != states[1]["archive"]["rounds"][0]["data"].key
    assert steps_of((data := okulo.world_model.load_data("run")).training + data.held_out) == 44
