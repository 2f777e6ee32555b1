"""Settings as people write them: in flags, files and Python."""

import codecs
from pathlib import Path

import pytest
from helpers import AGENTS, CONTINUOUS, METHODS
from hypothesis import given
from hypothesis import strategies as st

from okulo import UsageError
from okulo.cli.arguments import parse
from okulo.config import config_file, defaults
from okulo.config.planning import plan
from okulo.config.run_config import Config, check_names, groups_of
from okulo.core.settings.files import MAX_BYTES, read_located
from okulo.core.settings.run import EnvSettings
from okulo.core.settings.schedule import parse_schedule
from okulo.core.settings.values import parse_count


def resolved(method="ppo", env="CartPole-v1", flags=(), **layers):
    return plan(method, env, dict(flags), **layers).config.values()


def from_file(data):
    Path("settings.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return resolved(config_file=Path("settings.toml"))


@pytest.mark.parametrize(
    "text", ["1e6", "1E6", "1M", "1m", "1000k", "1_000_000", "1,000,000", " 1000000 ", 1e6, "0.001e9"]
)
def test_a_million_however_it_is_written(text):
    assert parse_count(text) == 1_000_000


@pytest.mark.parametrize(
    "text", ["1.5", "", "ten", "nan", float("inf"), True, "1e999", "1,5", "9" * 5000, None]
)
def test_what_is_not_a_count(text):
    with pytest.raises(ValueError, match="must be"):
        parse_count(text)


@given(st.integers(0, 10**15))
def test_counts_are_read_exactly(number):
    assert {parse_count(form) for form in (number, str(number), f"{number:_}", f"{number:,}")} == {number}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        (0.5, [0.5, 0.5, 0.5, 0.5]),
        ("linear:1:0", [1, 0.75, 0.5, 0]),
        ("Linear:1:0.2:50%", [1, 0.6, 0.2, 0.2]),
        ("linear:0:1:2k", [0, 0.125, 0.25, 0.5]),
        ("exponential:1:0.25:500", [1, 0.5, 0.25, 0.0625]),
        ("exponential:1:0.25:50%:0.1", [1, 0.5, 0.25, 0.1]),
        ("stepped:1:0.25:500", [1, 1, 0.25, 0.0625]),
    ],
)
def test_schedules_by_hand(text, values):
    assert [parse_schedule(text)(step, 1000) for step in (0, 250, 500, 1000)] == pytest.approx(values)


_WORDS = st.sampled_from(["linear", "stepped", "exponential", "constant"])
_NUMBERS = st.sampled_from(
    ["1", "0.5", "1e-3", "0", "10k", "20%", "1e-9%", "-1", "nan", "", "1e400", "0.123456789"]
)


@given(st.tuples(_WORDS, st.lists(_NUMBERS | st.floats(0, 1).map(repr), max_size=5)), st.integers(0, 10**12))
def test_a_schedule_is_refused_or_survives_saving(parts, step):
    try:
        schedule = parse_schedule(":".join([parts[0], *parts[1]]))
    except ValueError:
        return
    assert parse_schedule(schedule.written()) == schedule
    assert (
        min(schedule.start, schedule.end) - 1e-9
        <= schedule(step, 1000)
        <= max(schedule.start, schedule.end) + 1e-9
    )


@pytest.mark.parametrize(
    "text",
    [
        "size=8 slippery=False name=8x8 goal=[1, 2] wind=null",
        "size=8, slippery=false, name='8x8', goal=(1, 2), wind=None,",
        '{"size": 8, "slippery": false, "name": "8x8", "goal": [1, 2], "wind": null}',
        "{'size': 8, 'slippery': False, 'name': '8x8', 'goal': (1, 2), 'wind': None}",
    ],
)
def test_env_kwargs_in_each_spelling(text):
    expected = {"size": 8, "slippery": False, "name": "8x8", "goal": [1, 2], "wind": None}
    assert EnvSettings.of({"env_kwargs": text}).env_kwargs == expected


@pytest.mark.parametrize(
    "value",
    [
        "size",
        "{size 8}",
        "a=" + "[" * 9 + "]" * 9,
        "a=" + "[" * 10**4,
        {"f": print},
        "x=NaN",
        "a=1 b",
        {"pay": {1: 5}},
    ],
)
def test_env_kwargs_that_are_not_plain_data(value):
    with pytest.raises(UsageError, match="--env-kwargs"):
        EnvSettings.of({"env_kwargs": value})


CLEAN = 'steps = 1000000\nnum_envs = 3\nlstm = true\nactivation = "relu"\nhidden_sizes = [8, 4]\nlr = 0.001\n'


@pytest.mark.parametrize(
    "data",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        "# r\xe9glages\n\n" + CLEAN.replace(" = ", "\xa0=\xa0"),
        CLEAN.upper(),
        CLEAN.replace("num_envs", "num-envs").replace("true", "True  # remember"),
        CLEAN.replace("1000000", "1e6").replace("0.001", "1e-3"),
        CLEAN.replace("1000000", "1M # a million").replace('"relu"', "relu").replace("[8, 4]", "8,4"),
        CLEAN.replace('"relu"', "\u201crelu\u201d").replace("0.001", ".001").replace("true", "yes"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(data):
    values = from_file(data)
    assert values == from_file(CLEAN)
    assert [values[name] for name in ("steps", "num_envs", "lstm", "hidden_sizes")] == [
        10**6,
        3,
        True,
        [8, 4],
    ]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("lr: 0.1", "line 1"),
        ("\ngamma = 2", "gamma in settings.toml \\(line 2\\) must be less than or equal to 1"),
        ("gamma = 0,9", "gamma in settings.toml \\(line 1\\) must be a valid number"),
        ("gama = 0.9", "Did you mean gamma"),
        ("num_envs = 1\nnum-envs = 2", "sets num_envs twice"),
        ("noop_max = 3", "Atari only"),
        ("format = 3", "Upgrade okulo"),
        ("a = " + "[" * 20_000, "nests too deeply"),
        ("a" + ".a" * 20_000 + " = 1", "nests too deeply"),
        ("#" * (MAX_BYTES + 1), "larger than the limit"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused_with_its_cause(text, says):
    with pytest.raises(UsageError, match=says):
        from_file(text)


@given(st.text("abT=[]{}\"'#.,\n\r 1e_-\\\x00\u201c", max_size=40) | st.binary(max_size=40))
def test_any_file_is_read_or_refused(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "fuzz.toml"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    try:
        outcome = read_located(path)[0]
    except UsageError as error:
        outcome = str(error)
    assert isinstance(outcome, dict) or str(path) in outcome


def test_later_layers_win():
    Path("settings.toml").write_text("epochs = 7\nbatch_size = 7")
    layers = {"preset": "sb3", "config_file": Path("settings.toml")}
    tuned, values = resolved(), resolved(flags={"batch_size": 9}, **layers)
    assert tuned["gamma"] != METHODS["ppo"].all_settings().gamma
    assert (values["rollout_steps"], values["epochs"], values["batch_size"]) == (2048, 7, 9)
    assert tuned["rollout_steps"] != 2048


@pytest.mark.parametrize("env", ["CartPole-v1", "ALE/Pong-v5", "FrozenLake-v1"])
def test_a_runs_config_is_valid_as_config(env):
    flags = {"lr": "exponential:0.1:0.5:10%:0.001", "seed": 3}
    flags |= {"env_kwargs": {"map_name": None, "desc": ["SF", "FG"]}} if "Lake" in env else {}
    config = plan("ppo", env, flags).config
    Path("config.toml").write_text(config_file.as_toml(config))
    assert config_file.read(Path("config.toml")) == config
    assert plan("ppo", env, {}, config_file=Path("config.toml")).config == config


@pytest.mark.parametrize("method", [*AGENTS, "drac"])
def test_every_table_of_presets_holds_valid_settings(method):
    def tag_sets(table, tags):
        yield tags
        for tag, inner in table.items():
            if isinstance(inner, dict):
                yield from tag_sets(inner, {*tags, tag})

    own = METHODS[method].presets
    layers = [defaults._ENV_PRESETS, *(x.presets for x in METHODS[method].add_ons), own]
    while layers[-1].base:
        layers.append(layers[-1].base)
    tables = [table for layer in layers for table in (layer.tuned, layer.kinds, *layer.presets.values())]
    for tags in [tags for table in tables for tags in tag_sets(table, set())]:
        for name in (None, *METHODS[method].presets.presets):
            values = defaults.defaults_for(METHODS[method], tags, name, by_kind=True)
            check_names(METHODS[method], values, {})
            Config.of(METHODS[method], "env", values, suite="atari")
    env = "Pendulum-v1" if method in CONTINUOUS else "ALE/Pong-v5"
    assert resolved(method, env, preset="paper") != resolved(method, env)


@pytest.mark.parametrize("method", AGENTS)
def test_every_setting_is_a_flag_with_help_and_default(cli, method):
    status, text, _ = cli("train", method, "--help")
    text = "".join(text.split())
    assert status == 0
    for group in groups_of(METHODS[method]):
        for name, field in group.model_fields.items():
            if name == "changes" or group.traits(name).format_1 is not None:  # a file decides these
                assert f"--{name.replace('_', '-')}" not in text
                continue
            assert f"--{name.replace('_', '-')}" in text
            assert "".join(field.description.split()) + "(default:" in text


def test_help_shows_the_defaults_of_the_env_that_is_named(cli):
    texts = [" ".join(cli("train", "ppo", *env, "--help")[1].split()) for env in ([], ["ALE/Pong-v5"])]
    assert ["sees at once (default: 4)" in text for text in texts] == [False, True]


def test_flags_in_each_spelling():
    words = "train PPO cartpole-v1 --num_envs=3 --lstm --no-normalize-advantages --clip-rewards false"
    _, given = parse([*words.split(), "--hidden-sizes", "8", "4", "--entropy-coef", "1e-2", "--Steps", "5k"])
    assert parse(["eval", "a", "--env-kwargs", "x=1", "--env-kwargs", "y=2"])[1]["env_kwargs"] == "x=1 y=2"
    config = plan(given.pop("method"), given.pop("env"), given).config
    expected = {"num_envs": 3, "lstm": True, "normalize_advantages": False, "clip_rewards": False}
    expected |= {"hidden_sizes": [8, 4], "entropy_coef": 0.01, "steps": 5000}
    assert config.env == "CartPole-v1"
    assert expected.items() <= config.values().items()
