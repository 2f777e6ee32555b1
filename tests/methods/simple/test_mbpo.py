"""The learner `mbpo`: short dreams in the batches of a Q-learner."""

import numpy as np
import pytest
import toy_screens
from helpers import make_trainer, metrics, train, work_until

import okulo
from okulo.config.planning import plan
from okulo.reporting.published import standard_for

CLOCK = "toy_screens:Clock-v0"
MBPO = {"learner": "mbpo", "learning_starts": 8, "steps": 66, "updates_per_step": 0.1}


def test_a_batch_has_real_steps_and_then_dreamed_ones_and_only_real_ones_have_priorities():
    trainer = make_trainer("simple", CLOCK, batch_size=5, dream_batch_size=3, prioritized=True, **MBPO)
    agent, sizes = trainer.real_agent, {}
    update = agent._update

    def noting(batch, context):
        sizes[agent.steps] = {len(batch.inputs["frames"]), len(batch.rewards), len(batch.weights)}
        return update(batch, context)

    agent._update = noting
    work_until(trainer, 66)
    assert (sizes[22], sizes[66]) == ({5}, {8})


@pytest.mark.parametrize(("ratio", "dreamed"), [(0, 0), (4, 2 * 22 * 4), ("0,2", 22 * 2)])
def test_it_dreams_as_many_steps_as_asked(ratio, dreamed):
    trainer = make_trainer("simple", CLOCK, dreams_per_step=ratio, dream_envs=4, **MBPO)
    work_until(trainer, 66)
    of_the_model = (
        trainer.model_trainer.updates * trainer.settings.model_batch_size * trainer.settings.model_steps
    )
    assert trainer.status.simulated_steps - of_the_model == dreamed


def test_a_round_without_dreams_replays_none_of_the_earlier_ones():
    trainer = make_trainer("simple", CLOCK, dreams_per_step="4,0", dream_envs=4, **MBPO)
    draw = trainer.real_agent._draw_more
    work_until(trainer, 40)
    assert draw(1, 0.9)
    work_until(trainer, 60)
    assert draw(1, 0.9) is None


@pytest.mark.parametrize("learner", ["dqn", "mbpo"])
def test_a_q_learner_is_evaluated_by_its_best_actions_on_atari_too(learner):
    assert plan("simple", "ALE/Pong-v5", {"learner": learner}).config.agent.eval_temperatures == (0,)


def test_the_atari100k_preset_suits_other_games():
    assert plan("simple", "okulo/Catch-v0", {}, preset="atari100k").config.agent.learner == "mbpo"


def test_a_doubtful_step_is_never_replayed_and_ends_its_rollout():
    trainer = make_trainer(
        "simple", CLOCK, dreams_per_step=0, dream_envs=4, doubt_share=0.25, dream_batch_size=500, **MBPO
    )
    model, replay = work_until(trainer, 44).policy.model, trainer.imagined_agent
    dream = model.dream
    own = {"rewards": np.float32([1, 2, 3, 4]), "ended": np.zeros(4, bool), "doubt": np.float32([0, 9, 1, 2])}
    model.dream = lambda *arguments: dream(*arguments)._replace(**own)
    trainer.dream.begin(3)
    replay.step(trainer.policy.agent)
    assert trainer.dream.first.tolist() == [False, True, False, False]
    replay.step(trainer.policy.agent)
    for _ in range(2):
        drawn = replay.sample(2, 0.5)
        assert {*zip(drawn.rewards.tolist(), drawn.discounts.tolist(), strict=True)} == {
            pair for x in (1, 3, 4) for pair in [(x, 0.5), (1.5 * x, 0.25)]
        }
        replay.load_state_dict(replay.state_dict())


def test_the_saved_policy_is_the_one_that_played_and_its_schedules_count_real_steps():
    settings = MBPO | {"lr": "linear:1e-3:0", "log_every": 1}
    run = train("simple", toy_screens.Fork, **settings)
    rates = {row["step"]: row["train/lr"] for row in metrics(run) if "train/lr" in row}
    assert rates[44] == pytest.approx(1e-3 / 3)
    trainer = make_trainer("simple", CLOCK, act_with_target=True, **MBPO)
    assert trainer.policy.agent is trainer.real_agent.target.network


@pytest.mark.parametrize(
    ("flags", "preset", "learner"),
    [({}, None, "mbpo"), ({}, "Paper", "ppo"), ({"share_encoder": True}, None, "ppo")],
)
def test_the_default_learner_on_atari_has_the_settings_that_it_has_when_named(flags, preset, learner):
    default, named = (
        plan("simple", "ALE/Pong-v5", flags | x, preset=preset).config for x in ({}, {"learner": learner})
    )
    assert default.values() == named.values()


def test_the_atari100k_preset_has_the_protocol_and_the_learner_of_dqns():
    own, theirs = (plan(x, "ALE/Pong-v5", {}, preset="atari100k").config for x in ("simple", "dqn"))
    assert standard_for(own).differences == []
    learner = dict(own.agent.for_learner())
    assert {name for name, x in theirs.agent if learner.get(name, x) != x} == {"train_every"}


def test_rewards_that_the_levels_cannot_hold_are_refused_before_the_model_learns():
    class Lottery(toy_screens.Fork):
        def outcome(self, action):
            return float(self.np_random.normal()), *super().outcome(action)[1:]

    with pytest.raises(okulo.UsageError, match=r"to 2 levels loses .*--reward-levels"):
        train("simple", Lottery, reward_levels=2)
    assert train("simple", Lottery, "more", steps=66).steps == 66
