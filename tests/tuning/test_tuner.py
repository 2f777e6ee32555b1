"""The tuner by itself: spaces, the bandit, the Gaussian process, and their picks."""

import contextlib
import json
import math
import runpy
from collections import Counter

import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

from okulo.core.settings.space import Range, as_tables, parse_space
from okulo.core.settings.tuning import TuneSettings
from okulo.tuning import exp3
from okulo.tuning.explorers import PB2, Row, perturbed, relative
from okulo.tuning.gp import GP, Pairs, Points
from okulo.tuning.tuner import Result, Tuner

SINCOS = runpy.run_path(ROOT / "benchmarks/sincos.py")
SPACE = {
    "x": {"low": 0.01, "high": 1.0, "log": True},
    "n": {"low": 1, "high": 9},
    "h": {"choices": [*"abcde"]},
}
SEARCHES = ["random", "pbt", "pb2", "pb2-mult", "pb2-mix"]


def settings(**given):
    return TuneSettings.of({"space": SPACE} | given)


def points(count, rng, categories=2):
    return Points(
        rng.integers(9, size=count) * 1.0, rng.random((count, 3)), rng.integers(3, size=(count, categories))
    )


_VALUES = st.one_of(
    st.floats(), st.integers(), st.text(max_size=5), st.booleans(), st.lists(st.integers(), max_size=3)
)


@given(
    st.dictionaries(
        st.sampled_from(["low", "High", "log", "choices", "lo"]), _VALUES | st.sampled_from([1, 5.5, "1e3"])
    )
)
def test_a_table_is_a_dimension_or_a_value_error(table):
    with contextlib.suppress(ValueError):
        space = parse_space({"lr": table})
        assert parse_space(as_tables(space)) == space


@given(st.floats(1e-9, 1e6), st.floats(1.01, 1e4), st.booleans(), st.booleans(), st.floats(0, 1))
def test_a_range_gives_values_within_itself_and_finds_them_again(low, factor, log, is_whole, share):
    span = (
        Range(math.ceil(low), math.ceil(low * factor) + 1, log) if is_whole else Range(low, low * factor, log)
    )
    value = span.at(share)
    assert span.low <= value <= span.high
    assert isinstance(value, int) == is_whole
    assert span.at(span.share(value)) == pytest.approx(value, rel=1e-5)


def test_first_settings_are_uniform_also_at_the_ends():
    drawn = [point for seed in range(20) for point in Tuner(settings(population=200), seed).points]
    for name, size in (("n", 9), ("h", 5)):
        np.testing.assert_allclose(
            [*Counter(x[name] for x in drawn).values()], [4000 / size] * size, rtol=0.15
        )
    assert np.mean([x["x"] < 0.1 for x in drawn]) == pytest.approx(0.5, abs=0.03)


def test_pbt_scales_numbers_by_a_fifth_and_redraws_half_of_the_choices():
    rng = np.random.default_rng(0)
    found = [perturbed(parse_space(SPACE), {"x": 0.9, "n": 2, "h": "c"}, rng) for _ in range(2000)]
    assert ({x["x"] for x in found}, {x["n"] for x in found}) == ({0.72, 1.0}, {1, 3})
    assert np.mean([x["h"] == "c" for x in found]) == pytest.approx(0.5 + 0.5 / 5, abs=0.03)


def test_the_bandits_known_answers():
    assert exp3.exploration(8, 4, 50) == pytest.approx(0.127, abs=5e-4)
    assert (exp3.exploration(2, 4, 50), exp3.exploration(100, 2, 1)) == (0.2, 1)
    odds, is_capped = exp3.chances(np.array([10.0, 1, 1, 1]), 2, 0.2)
    np.testing.assert_allclose(odds, [1, 1 / 3, 1 / 3, 1 / 3])
    assert is_capped.tolist() == [True, False, False, False]
    rng = np.random.default_rng(0)
    draws = np.array([exp3.rounded(odds, rng) for _ in range(3000)])
    np.testing.assert_allclose(np.bincount(draws.ravel()) / 3000, odds, atol=0.03)

    bandit = exp3.Exp3(2, 4, 50)
    bandit.learn([(0, 1.0), (0, 0.5), (1, 0.0)])
    weights = np.array([math.exp(4 * 0.2 * 1.5 / (2 * 2)), 1])
    weights += math.e * weights.sum() / 100
    np.testing.assert_allclose(bandit.weights, weights / weights.sum())


@given(st.lists(st.floats(1e-6, 1e6), min_size=2, max_size=12), st.integers(1, 11), st.floats(0.01, 1))
def test_chances_are_chances_and_rounding_gives_as_many_arms_as_plays(weights, plays, share):
    plays = min(plays, len(weights) - 1)
    odds, _ = exp3.chances(np.array(weights), plays, share)
    assert odds.sum() == pytest.approx(plays)
    assert 0 < odds.min() <= odds.max() < 1 + 1e-9
    assert len(exp3.rounded(odds, np.random.default_rng(0))) == plays


@pytest.mark.parametrize(("arms", "plays"), [(8, 2), (3, 4)])
def test_the_bandit_follows_a_best_arm_that_changes(arms, plays):
    bandit, rng = exp3.Exp3(arms, plays, 400), np.random.default_rng(0)
    for best in (0, 2):
        for _ in range(200):
            bandit.learn((arm, float(arm == best)) for arm in bandit.draw(rng))
        assert bandit.weights[best] > 2.5 * np.delete(bandit.weights, best).max()


@pytest.mark.parametrize("categories", [0, 2])
def test_the_kernel_and_its_likelihood(categories):
    rng = np.random.default_rng(0)
    own, targets = points(12, rng, categories), rng.normal(size=12)
    theta = np.array(
        [math.log(0.1), math.log(2), math.log(0.5), 0.2, math.log(3), 0.4, 0.3][: 4 + 3 * bool(categories)]
    )
    pairs = Pairs(own, own)
    (t, z, h), (u, y, g) = (own.select(row) for row in (0, 1))
    expected = 2 * math.exp(-((z - y) ** 2).sum() / 0.5) * 0.8 ** (abs(t - u) / 2)
    if categories:
        k2 = 3 * (h == g).mean() * 0.6 ** (abs(t - u) / 2)
        expected = 0.7 * (expected + k2) / 2 + 0.3 * expected * k2
    kernel = pairs.kernel(theta)
    assert kernel[0, 1] == pytest.approx(expected)
    assert np.linalg.eigvalsh(kernel).min() > -1e-9
    value, gradient = pairs.surprise(theta, targets)
    density = stats.multivariate_normal(cov=kernel + 0.1 * np.eye(12)).logpdf(targets)
    assert value == pytest.approx(-density - 6 * math.log(2 * math.pi))
    numerical = optimize.approx_fprime(theta, lambda x: pairs.surprise(x, targets)[0])
    np.testing.assert_allclose(gradient, numerical, atol=1e-4)


@pytest.mark.parametrize("categories", [0, 2])
def test_a_pending_point_lowers_the_deviation_and_leaves_the_mean(categories):
    rng = np.random.default_rng(0)
    own, query = points(30, rng, categories), points(1, rng, categories)
    model = GP(own, np.sin(3 * own.numbers.sum(1)))
    across, noise = Pairs(query, own).kernel(model.theta)[0], math.exp(model.theta[0]) * np.eye(30)
    solved = np.linalg.solve(Pairs(own, own).kernel(model.theta) + noise, across)
    mean = solved @ np.sin(3 * own.numbers.sum(1))
    deviation = math.sqrt(Pairs(query, query).kernel(model.theta).item() - solved @ across)
    assert model.bound(query, 4)[0] == pytest.approx(mean + 2 * deviation)
    model.expect(query._replace(numbers=query.numbers + 0.02))
    assert model.bound(query, 0)[0] == pytest.approx(mean)
    assert model.bound(query, 1)[0] - mean < deviation / 2
    numerical = optimize.approx_fprime(
        query.numbers[0], lambda x: model.bound(query._replace(numbers=x[None]), 4)[0]
    )
    np.testing.assert_allclose(model.bound(query, 4)[1], numerical, atol=1e-3)


@pytest.mark.parametrize("search", ["pb2-mult", "pb2-mix"])
def test_the_numbers_suit_the_new_choice_not_the_donors(search):
    rng, picks = np.random.default_rng(0), {"sin": [], "cos": []}
    tried = [{"x": rng.uniform(0, math.pi / 2), "h": h} for h in ["sin", "cos"] * 20]
    rows = [Row(index // 4, x, 0.0, getattr(math, x["h"])(x["x"])) for index, x in enumerate(tried)]
    for _ in range(10):
        explorer = PB2(settings(search=search, space=SINCOS["SPACE"]), rows, [], 50, rng)
        pick = explorer.pick(Row(10, {"x": 1.5, "h": "sin"}, 0.0))
        picks[pick["h"]].append(pick["x"])
    assert max(picks["cos"]) < 0.4 < 1.2 < min(picks["sin"])


def picks_from_noisy_gains(robust):
    """Each seed has 20 rows. The gain falls away from x = 0.3, and the noise is as large as that effect."""
    space = {name: {"low": 0.0, "high": 1.0} for name in "xyzw"}
    for seed in range(40):
        rng = np.random.default_rng(seed)
        tried = [dict(zip(space, rng.random(4).tolist(), strict=True)) for _ in range(20)]
        rows = [Row(n // 4, x, 0.0, rng.normal(-abs(x["x"] - 0.3), 0.2)) for n, x in enumerate(tried)]
        explorer = PB2(settings(space=space, robust=robust), rows, [], 10, rng)
        yield list(explorer.pick(rows[-1]._replace(time=5)).values())


def test_from_noisy_gains_pb2_picks_good_settings_and_keeps_off_the_bounds():
    robust, published = (np.array([*picks_from_noisy_gains(x)]) for x in (True, False))
    assert np.mean(abs(robust[:, 0] - 0.3)) < 0.2  # a random pick is 0.29 away
    assert np.isin(robust, (0, 1)).mean() == 0 < 0.1 < np.isin(published, (0, 1)).mean()


def test_a_smooth_process_does_not_take_all_for_noise():
    """How much a kernel that was fitted to pure noise lets a point say of one that is 0.3 away."""
    shared = {True: [], False: []}
    for seed in range(20):
        rng = np.random.default_rng(seed)
        own, targets = points(16, rng, 0), rng.normal(size=16)
        for is_smooth, found in shared.items():
            _, log_s1, log_l, _ = GP(own, targets, is_smooth).theta
            found.append(math.exp(log_s1 - 0.3**2 / math.exp(log_l)))
    assert min(shared[False]) < 1e-6 < 0.02 < min(shared[True])


def test_a_relative_gain_is_free_of_the_stage_of_training_and_of_lost_luck():
    """All gain 5 and then 1, and lose half of their lead. Two members also differ by their settings."""
    leads, own = np.array([2, -2, 0, 0] * 2), np.array([0, 0, 1, -1] * 2)
    rows = [Row(index // 4, {}, 10 * (index // 4) + lead) for index, lead in enumerate(leads)]
    gains = np.repeat([5, 1], 4) - leads / 2 + own
    assert relative(gains, rows, knows_scores=True) == pytest.approx(own)
    assert relative(gains, rows, knows_scores=False) == pytest.approx(own - leads / 2)


def test_the_bandit_prefers_the_better_choice_to_the_commoner_one():
    played = [("a", 0.4)] * 3 + [("b", 1.0)]
    rows = [Row(time, {"x": 0.1, "n": 1, "h": h}, 0.0, gain) for time in range(10) for h, gain in played]
    weights = PB2(settings(), rows, [], 20, np.random.default_rng(0))._bandit("h", 20).weights
    assert weights[1] > weights[2] > weights[0]


def test_a_choice_without_rows_can_come_in():
    rows = [Row(time, {"x": 0.1, "n": 1, "h": "a"}, 0.0, 1.0 * time) for time in range(3)]
    rng = np.random.default_rng(0)
    picks = [PB2(settings(search="pb2-mult"), rows, [], 9, rng).pick(rows[0]) for _ in range(8)]
    assert len({pick["h"] for pick in picks}) > 2


def test_on_sin_and_cos_pb2_mult_has_under_three_quarters_of_pbts_regret():
    """A seed's regret is 0.041 +- 0.01 against 0.074 +- 0.02, so the bar is three standard errors away."""
    mult, pbt, random = (
        np.mean([SINCOS["regret"](100 + seed, search=search, robust=False) for seed in range(seeds)])
        for search, seeds in [("pb2-mult", 5), ("pbt", 20), ("random", 20)]
    )
    assert mult < 0.75 * pbt
    assert pbt < 0.08 < 0.3 < random


def history(tuner, rounds):
    told = []
    for _ in range(rounds):
        scores = [tuner.round + x["x"] * x["n"] + (x["h"] == "b") for x in tuner.points]
        told.append((tuner.tell([Result(score) for score in scores], 9), tuner.points))
    return told


@pytest.mark.parametrize("search", SEARCHES)
def test_a_restored_tuner_makes_the_same_picks(search):
    tuner, other = Tuner(settings(search=search), 0), Tuner(settings(search=search), 1)
    history(tuner, 3)
    other.load_state_dict(json.loads(json.dumps(tuner.state_dict())))
    assert history(tuner, 3) == history(other, 3)


def test_each_setting_changes_the_picks():
    changes = [{}, {"categories": "bandit"}, {"model_score": False}, {"replaced_share": 0.5}]
    changes += [{"robust": False}, {"robust": False, "model_score": False}]
    assert len({str(history(Tuner(settings(search="pb2", **x), 0), 4)) for x in changes}) == len(changes)


def test_the_worst_copy_the_best_and_a_copy_gains_from_its_donors_score():
    tuner = Tuner(settings(population=8, search="pbt"), 0)
    before = tuner.points
    donors = tuner.tell([Result(score) for score in [3, 0, 7, 2, 9, -1, 5, 4]], 9)
    assert (donors.keys(), {*donors.values()} <= {2, 4}) == ({1, 5}, True)
    assert [x for x in range(8) if tuner.points[x] != before[x]] == [1, 5]
    tuner.tell([Result(10, spent=2)] * 8, 9)
    assert [row.gain for row in tuner.rows[:2]] == [3.5, {2: 1.5, 4: 0.5}[donors[1]]]


@pytest.mark.parametrize("search", SEARCHES)
def test_failures_are_always_replaced_and_the_others_only_when_all_have_scores(search):
    tuner, failed = Tuner(settings(search=search), 0, first_score=0.0), Result(None, has_failed=True)
    assert tuner.tell([Result(1), Result(None), Result(2), Result(3)], 9) == {}
    ended = Result(9, has_ended=True)
    assert tuner.tell([Result(1), ended, ended, Result(3)], 9) == ({} if search == "random" else {0: 3})
    assert tuner.tell([Result(1), ended, ended, ended], 9) == {}
    assert tuner.tell([failed, ended, failed, failed], 9) == {0: 1, 2: 1, 3: 1}
    assert tuner.tell([failed, Result(-5), failed, failed], 9) == {0: 1, 2: 1, 3: 1}
    assert tuner.tell([Result(None), failed, Result(2), Result(None)], 9) == {1: 2}
