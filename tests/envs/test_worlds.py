"""The worlds' rules, and how any env reports its propositions."""

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from okulo import EnvError, UsageError
from okulo.config.planning import plan
from okulo.envs.builtin import WORLD
from okulo.envs.worlds import flat, icons
from okulo.envs.worlds.play import WorldEnvs, make_world

IDS = [name for name, spec in gymnasium.registry.items() if spec.entry_point == WORLD]
UP, RIGHT, DOWN, LEFT = range(4)
pytestmark = pytest.mark.filterwarnings("ignore:.*is out of date")  # the versions are variants


def world(name, **options):
    return make_world(**gymnasium.spec(f"okulo/{name}").kwargs | options)


def dealt(rules, count=200):
    return rules.deal(np.random.default_rng(0), count)


def envs_of(env, num_envs=3, wrappers=(), **settings):
    return plan("ltl", env, {"num_envs": num_envs} | settings, wrappers=wrappers).source.for_training(0)


def play(envs, steps):
    rng, seen = np.random.default_rng(0), []
    for _ in range(steps):
        actions = envs.spaces.actions
        step = envs.step(actions.to_env(rng.integers(2, size=(envs.num_envs, actions.size))))
        if (which := rng.random(envs.num_envs) < 0.1).any():
            envs.restart(which)
        seen.append([*step.next_observation.values(), step.symbols, *envs.observation.values(), envs.first])
    return seen


@pytest.mark.parametrize("name", IDS)
def test_each_is_a_gymnasium_env_of_75_steps(name):
    env = gymnasium.make(name, render_mode="rgb_array", **({"max_steps": 75} if "Zones" in name else {}))
    check_env(env.unwrapped)
    env.reset(seed=0)
    steps = [env.step(env.action_space.sample()) for _ in range(75)]
    assert [step[1:4] for step in steps] == [(0, False, False)] * 74 + [(0, False, True)]
    labels = [step[4]["proposition"] for step in steps]
    assert (set().union(*labels) if "Venn" in name else set(labels)) <= {None, *env.unwrapped.propositions}
    with pytest.raises(ValueError, match="actions are"):
        env.step(99)


@pytest.mark.parametrize(
    ("name", "letters"), [("GridWorld-v1", 5), ("GridWorld-12-v0", 12), ("LetterWorld-v0", 12)]
)
def test_a_map_has_two_of_each_letter_and_an_empty_start(name, letters):
    layouts, starts = dealt(rules := world(name))
    assert {tuple(np.bincount(layout)) for layout in layouts} == {(2,) * letters + (49 - 2 * letters,)}
    assert set(rules.symbols(layouts, starts)) == {0}
    assert len(np.unique(layouts, axis=0)) == 200
    assert len(set(starts)) == 1 if "Letter" in name else len(set(starts)) > 40


def test_fixed_maps():
    layouts, starts = dealt(world("GridWorld-fixed-v2"))
    rows = ["".join("abcde."[x] for x in row) for row in layouts[0].reshape(7, 7)]
    assert rows == ["a..e...", ".bd....", ".......", "a..e...", ".c.....", "..d....", "bc....."]
    assert len(set(starts)) > 30
    for rules in (world("GridWorld-fixed-v0"), world("GridWorld-12-v0", fixed=True), world("LetterWorld-v3")):
        both = [rules.deal(np.random.default_rng(seed), 5)[0] for seed in (0, 1)]
        assert len(np.unique(np.concatenate(both), axis=0)) == 1


def test_edges_wrap_or_clamp():
    corner, actions = np.zeros(4, int), np.array([UP, RIGHT, DOWN, LEFT])
    assert world("GridWorld-v0").move(corner, actions).tolist() == [42, 1, 7, 6]
    assert world("GridWorld-v2").move(corner, actions).tolist() == [0, 1, 7, 0]


def test_every_cell_of_a_letter_world_can_be_reached_without_crossing_a_letter():
    for layout in dealt(world("LetterWorld-v2"), 50)[0].reshape(-1, 7, 7):
        reached = [(0, 0)]
        for y, x in reached:
            if layout[y, x] == 12:
                near = [((y + dy) % 7, (x + dx) % 7) for dy, dx in [(0, 1), (1, 0), (0, -1), (-1, 0)]]
                reached += [cell for cell in near if cell not in reached]
        assert len(reached) == 49


def test_planes_and_images_show_the_map_and_v1_centres_it():
    layouts, starts = dealt(world("GridWorld-v0"), 5)
    for options, tile in [({"observation": "symbols"}, 1), ({}, 8), ({"size": 84}, 12)]:
        plain, centred = (world(f"GridWorld-v{v}", **options).observe(layouts, starts) for v in (0, 1))
        for image, rolled, layout, start in zip(plain, centred, layouts, starts, strict=True):
            assert np.array_equal(rolled, np.roll(image, tile * (3 - np.array(divmod(start, 7))), (0, 1)))
            cells = image.reshape(7, tile, 7, tile, -1).swapaxes(1, 2).reshape(49, tile, tile, -1)
            if tile == 1:
                expected = np.column_stack([np.eye(6)[layout, :5], np.arange(49) == start])[:, None, None]
            else:
                expected = icons.tiles(tuple(icons.ICONS)[:5], tile)[layout + 6 * (np.arange(49) == start)]
            assert np.array_equal(cells, expected)


def test_icons_differ_and_show_through_the_agents_frame():
    plain, framed = icons.tiles(tuple(icons.ICONS), 8).astype(int).reshape(2, 13, 8, 8, 3)
    assert min(np.abs(plain[i] - plain[j]).mean() for i in range(13) for j in range(i)) > 15
    assert np.array_equal(plain[:, 1:-1, 1:-1], framed[:, 1:-1, 1:-1])
    assert (framed[:, 0] < 130).all()


def test_flat_world():
    layouts, starts = dealt(rules := world("FlatWorld-v0"))
    centres = layouts["centres"]
    gaps = np.linalg.norm(centres[:, :, None] - centres[:, None], axis=-1) + 9 * np.eye(5)
    assert (gaps.min() >= 1.4, np.abs(centres).max() <= 1.3) == (True, True)
    assert set(rules.symbols(layouts, starts)) == {0}
    assert set(rules.symbols(layouts, centres[:, 2] + (0.69, 0))) == {4}
    assert 4 not in rules.symbols(layouts, centres[:, 2] + (0, 0.71))
    assert rules.move(np.array([[0, 1.95]]), np.array([[-9, 1]])).tolist() == [[-0.08, 2]]
    image = rules.observe(layouts, centres[:, 0])[0]
    (x, y), (x1, y1) = ((centres[0, :2] + 2) * 14).astype(int)
    colours = list(flat.COLOURS.values())
    assert [tuple(pixel) for pixel in image[[y, y, y1], [x, x + 5, x1]]] == [(0, 0, 0), *colours[:2]]


def test_in_the_bootcamp_the_action_is_the_symbol():
    assert WorldEnvs(world("Bootcamp-5-v0"), 3, 0).step(np.array([4, 0, 2])).symbols.tolist() == [16, 1, 4]


def test_an_episodes_map_does_not_depend_on_the_play_before():
    early, late = (WorldEnvs(world("GridWorld-v1"), 2, 0) for _ in range(2))
    for _ in range(40):
        early.restart(np.array([True, False]))
        late.step(np.array([UP, UP]))
        late.restart(np.array([True, True]))
    assert np.array_equal(early.observation["observation"][0], late.observation["observation"][0])


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("okulo/GridWorld-v1", {"frame_stack": 2}),
        ("okulo/FlatWorld-v0", {"env_kwargs": "max_steps=9"}),
        ("okulo/LetterWorld-v2", {"env_kwargs": "max_episode_steps=9"}),
    ],
)
def test_restarts_are_saved_and_restored(env, settings):
    one, other = envs_of(env, **settings), envs_of(env, **settings)
    play(one, 30)
    other.load_state_dict(one.state_dict())
    np.testing.assert_equal(play(one, 30), play(other, 30))


def test_labels_and_restarts_cross_processes():
    here, there = (
        envs_of("okulo/GridWorld-v0", env_kwargs="max_episode_steps=9", env_processes=n) for n in (0, 2)
    )
    try:
        np.testing.assert_equal(play(here, 30), play(there, 30))
    finally:
        there.close()


@pytest.mark.parametrize(
    ("kwargs", "words"),
    [
        ("letters=13", "letters must be less"),
        ("size=64", "multiple of 7"),
        ("colour=1", "It has: max_steps, letters"),
    ],
)
def test_a_worlds_arguments_are_checked(kwargs, words):
    with pytest.raises(UsageError, match=words):
        plan("ltl", "okulo/GridWorld-v1", {"env_kwargs": kwargs})


def test_a_letter_world_with_walls_has_maps_or_is_refused():
    assert len(dealt(world("LetterWorld-v0", wrap=False, letters=8), 32)[0]) == 32
    with pytest.raises(UsageError, match="more than 8 letters"):
        world("LetterWorld-v0", wrap=False)


def test_every_set_of_the_venn_worlds_discs_has_a_region_and_a_colour():
    rules = world("VennWorld-v0")
    layouts, starts = dealt(rules, 30)
    assert not rules.symbols(layouts, starts).any()
    line = (np.arange(56) + 0.5) * 4 / 56 - 2
    pixels = np.stack(np.meshgrid(line, line), axis=-1).reshape(-1, 2)
    for layout in layouts:
        symbols = rules.symbols(np.broadcast_to(layout, len(pixels)), pixels)
        assert np.bincount(symbols, minlength=8).min() > 20
        assert np.array_equal((layout["floor"].reshape(-1, 3) < 170) @ [1, 2, 4], symbols)


def test_the_zones_keep_apart_and_the_lidar_turns_with_the_robot():
    rules = world("Zones-5-v0")
    layouts, starts = dealt(rules, 50)
    places = layouts.reshape(50, 8)
    assert (np.abs(places[:, None] - places[..., None]) + 9 * np.eye(8)).min() >= 1.1
    assert np.abs(places - (starts[:, 1] + 1j * starts[:, 2])[:, None]).min() >= 0.95
    layout, position = np.full((1, 4, 2), 1e3 + 0j), np.zeros((1, 19))
    layout[0, 2, 1], position[0, 3] = np.exp(2j * np.pi * 6.5 / 16), 2 * np.pi * 2 / 16
    lidar = rules.observe(layout, position)[0, 12:].reshape(4, 16)
    np.testing.assert_allclose(lidar[2, 3:6], np.exp(-1) * np.array([0.5, 1, 0.5]), rtol=1e-5)
    assert np.count_nonzero(lidar) == 3
    position[0, 1:3] = layout[0, 2, 1].real + 0.24, layout[0, 2, 1].imag
    assert rules.symbols(layout, position).tolist() == [4]


def test_the_point_robot_drives_turns_and_stops_at_the_wall():
    """Its motors give 0.015 against dampings of 0.01 and 0.005, so it tends to 1.5 m/s and 3 rad/s."""
    rules, positions, speeds = world("Zones-5-v0"), np.zeros((2, 19)), []
    positions[:, 1] = -2
    for _ in range(300):
        positions = rules.move(positions, np.array([[1.0, 0], [0, 1]]))
        speeds.append(positions[0, 4])
    assert (max(speeds), positions[0, 1]) == (pytest.approx(1.5, abs=0.01), pytest.approx(2.4, abs=0.01))
    assert positions[1, 3] == pytest.approx(3 * 300 * 0.02, rel=0.05)


def labelled(info, names=("gem", "door")):
    class Labelled(gymnasium.Wrapper):
        propositions = names

        def step(self, action):
            return *self.env.step(action)[:4], info

    return envs_of("CartPole-v1", 1, [Labelled])


@pytest.mark.parametrize(
    ("label", "symbol"),
    [
        ("door", 2),
        (None, 0),
        ("", 0),
        ({"gem"}, 1),
        ([], 0),
        (["door", "gem"], 3),
        ({"gem": 0, "door": 1}, 2),
    ],
)
def test_any_env_can_report_propositions(label, symbol):
    assert labelled({"proposition": label}).step(np.zeros(1, int)).symbols.tolist() == [symbol]


@pytest.mark.parametrize(
    ("info", "words"),
    [
        ({}, "has no 'proposition'"),
        ({"proposition": "ruby"}, "not None or one of gem, door"),
        ({"proposition": 0}, "not None or one of"),
        ({"proposition": ["gem", "ruby"]}, "has 'ruby', not None or one of"),
    ],
)
def test_a_bad_report_names_the_env_and_step(info, words):
    with pytest.raises(EnvError, match=f"CartPole-v1, env 0, at step 1: .*{words}"):
        labelled(info).step(np.zeros(1, int))


@pytest.mark.parametrize("names", ["gem", (), (1, 2), ("gem", "Gem"), ("red key",)])
def test_bad_propositions_are_refused(names):
    with pytest.raises(UsageError, match="proposition"):
        labelled({}, names)


def test_an_env_without_propositions_is_told_how_to_join(cli):
    status, _, errors = cli("train", "ltl", "CartPole-v1")
    assert (status, "info['proposition']" in errors) == (2, True)
