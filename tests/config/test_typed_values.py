"""A value means the same as a flag and in a file, and a saved one comes back as it was."""

import contextlib
import json
from pathlib import Path

import pytest
import tomli_w
from helpers import METHODS
from hypothesis import given
from hypothesis import strategies as st

from okulo import UsageError
from okulo.cli.arguments import parse
from okulo.config import config_file
from okulo.config.config_file import read_settings
from okulo.config.planning import plan
from okulo.config.run_config import Config
from okulo.core.settings.files import read_located, read_text
from okulo.core.settings.run import EnvSettings
from okulo.core.settings.space import Choices, Range, parse_space
from okulo.core.settings.tuning import TuneSettings


def config_of(values):
    return Config.of(METHODS["ppo"], "CartPole-v1", values, {})


def in_file(text):
    Path("settings.toml").write_bytes(text.encode())
    return read_settings(Path("settings.toml"))[1]


def kwargs_in_file(text):
    return EnvSettings.of(in_file(text)).env_kwargs


def kwargs_as_flag(*words):
    return EnvSettings.of(parse(["eval", "run", "--env-kwargs", *words])[1]).env_kwargs


def outcome(read):
    """As text, in which False is not 0 and 1.0 is not 1."""
    with contextlib.suppress(UsageError):
        return repr(read())
    return "refused"


MEANINGS = {
    **dict.fromkeys(["yes", "Yes", "ON", "true", "TRUE"], True),
    **dict.fromkeys(["no", "NO", "Off", "false", "False"], False),
    **dict.fromkeys(["None", "none", "null", "NULL"], None),
    **{word: word for word in ["y", "n", "8x8", "007", "10k", "2024-01-01", "12:30:00", "a/b.txt", "it's"]},
    **{f"{quote}{word}{quote}": word for word in ["no", "None", "1e6", "a b=c", ""] for quote in "'\""},
    **{"1e6": 1e6, "1_000": 1000, "0x10": 16, "-3": -3, "+3": 3, ".5": 0.5, "1.10": 1.1, "карта": "карта"},
    "[yes, None, 'no', SF, 1e6]": [True, None, "no", "SF", 1e6],
    "[(0, 1), (2, off)]": [[0, 1], [2, False]],
    "(1, 2)": [1, 2],
    '{"a": [null, "no"], "b": No}': {"a": [None, "no"], "b": False},
}


@pytest.mark.parametrize(("text", "value"), MEANINGS.items())
def test_a_kwarg_means_the_same_wherever_it_stands(text, value):
    found = [
        kwargs_as_flag("a=1", f"x={text}", "b=2")["x"],
        kwargs_in_file(f"env_kwargs = a=1 x={text} b=2")["x"],
        kwargs_in_file(f"[env_kwargs]\nx = {text}  # why")["x"],
        kwargs_in_file(f"[env_kwargs.inner]\nx = {text}")["inner"]["x"],
        kwargs_in_file(f"[[env_kwargs.rooms]]\nx = {text}")["rooms"][0]["x"],
        kwargs_in_file(f"env_kwargs = {{ x = {text}, y = {{ z = {text} }} }}")["y"]["z"],
        kwargs_in_file(f"env_kwargs.x = [\n  0,  # first\n  [{text}],\n  {text}\n]")["x"][2],
    ]
    assert repr(found) == repr([value] * len(found))


@pytest.mark.parametrize("text", ["two words", "nan", "-inf", "1e999", "1,000", "(1, 2", "no ; why"])
def test_a_doubtful_kwarg_is_refused_in_both(text):
    with pytest.raises(UsageError, match="--env-kwargs"):
        kwargs_as_flag(f"x={text}")
    Path("settings.toml").write_text(f"[env_kwargs]\nx = {text}")
    with pytest.raises(UsageError, match=r"env_kwargs in settings.toml \(line 1\)"):
        plan("ppo", "CartPole-v1", {}, config_file=Path("settings.toml"))


def test_the_lake_is_not_slippery_after_no():
    job = plan("ppo", "FrozenLake-v1", {"env_kwargs": "is_slippery=no"})
    assert job.config.envs.env_kwargs["is_slippery"] is False


_PIECES = [
    "yes",
    "No",
    "off",
    "None",
    "null",
    "true",
    "inf",
    "relu",
    "linear:1:",
    "0",
    "1",
    "64",
    *"ekx.,_-+ %",
]
_BARE = (
    st.lists(st.sampled_from(_PIECES), min_size=1, max_size=3).map(lambda x: "".join(x).strip()).filter(bool)
)


@given(_BARE)
def test_a_bare_kwarg_in_a_file_is_the_flags(text):
    flag = outcome(lambda: kwargs_as_flag(f"x={text}"))
    assert outcome(lambda: kwargs_in_file(f"[env_kwargs]\nx = {text}")) == flag


@given(_BARE)
def test_a_bare_setting_in_a_file_is_the_flags(text):
    for name in ("seed", "gamma", "lr", "hidden_sizes", "activation", "compile", "bars"):
        both = [
            outcome(lambda x=x: config_of(x).values()) for x in (in_file(f"{name} = {text}"), {name: text})
        ]
        assert both[0] == both[1]


def test_a_word_stays_a_word_where_the_setting_wants_one():
    values = config_of(in_file("bars = None\ncompile = no\nlstm = off\nseed = 0xff")).values()
    assert [values[x] for x in ("bars", "compile", "lstm", "seed")] == ["none", "off", False, 255]
    for name in ("2024", "007", "1.10", "2024-01-01", "no"):
        assert config_of(in_file(f"vision = {name}")).agent.vision == name


def test_a_space_has_bare_values_too():
    Path("space.toml").write_text(
        "lr = {low = 1e-5, high = .01, log = Yes}\n[epochs]\nlow = 1\nhigh = 1k\n"
        "[augmentation]\nchoices = [\n  none,  # the baseline\n  cutout-color,\n]"
    )
    assert parse_space(read_located(Path("space.toml"))[0]) == {
        "lr": Range(1e-5, 0.01, True),
        "epochs": Range(1, 1000),
        "augmentation": Choices(("none", "cutout-color")),
    }


_TEXT = st.sampled_from(["no", "None", "1e6", "," + "a." * 20]) | st.text(
    "a\"'\\#=[{, \n\r\xa0\u201c", max_size=6
)
_DATA = st.recursive(
    st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_TEXT, inner, max_size=3),
    max_leaves=6,
)


@given(st.dictionaries(_TEXT, _DATA | st.none(), max_size=3))
def test_a_runs_kwargs_come_back_as_they_were_saved(kwargs):
    Path("config.toml").write_bytes(config_file.as_toml(config_of({"env_kwargs": kwargs})).encode())
    read = config_file.read(Path("config.toml")).envs.env_kwargs
    assert json.dumps(read, sort_keys=True) == json.dumps(kwargs, sort_keys=True)


@given(st.dictionaries(_TEXT, _DATA, max_size=4), st.booleans())
def test_written_toml_reads_as_toml(data, multiline):
    text = tomli_w.dumps(data, multiline_strings=multiline and "\\r" not in json.dumps(data))
    Path("any.toml").write_bytes(text.encode())
    assert json.dumps(read_located(Path("any.toml"))[0], sort_keys=True) == json.dumps(data, sort_keys=True)


@pytest.mark.parametrize(
    "saved",
    [
        '[env_kwargs]\nslippery = "no"\nseed = "None"\nmore = [\n    "off",\n    1e+16,\n]\n',
        r'env_kwargs = "{\"slippery\": \"no\", \"seed\": \"None\", \"more\": [\"off\", 1e+16], \"x\": null}"',
    ],
)
def test_text_in_a_config_of_format_1_stays_text(saved):
    Path("config.toml").write_text(f'format = 1\nmethod = "ppo"\nenv = "CartPole-v1"\n{saved}')
    kwargs = config_file.read(Path("config.toml")).envs.env_kwargs
    assert [kwargs[x] for x in ("slippery", "seed", "more")] == ["no", "None", ["off", 1e16]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16-le", "utf-16-be"])
def test_other_alphabets_survive(encoding):
    Path("file").write_bytes(("\ufeff" * ("16" in encoding) + "карта\r\n地図\rcafé").encode(encoding))
    assert read_text(Path("file")) == "карта\n地図\ncafé"


@pytest.mark.parametrize(
    ("word", "encoding", "says"),
    [
        ("café", "cp1252", r"\(line 2\)"),
        ("карта", "cp1251", r"\(line 2\)"),
        ("地図", "shift_jis", r"\(line 2\)"),
        ("map", "utf-16-le", "has zero bytes"),
        ("map", "utf-32", "has zero bytes"),
    ],
)
def test_another_encoding_is_refused_with_the_remedy(word, encoding, says):
    Path("file").write_bytes(f"seed = 1\nname = {word}\n".encode(encoding))
    with pytest.raises(UsageError, match=f"file {says}.*Save it as UTF-8"):
        read_text(Path("file"))


def test_a_path_may_start_at_home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("file").write_text("here")
    assert read_text(Path("~/file")) == "here"
    with pytest.raises(UsageError, match="Cannot read ~no-such-user"):
        read_text(Path("~no-such-user/file"))


def test_long_padding_changes_nothing():
    gap = " " * 200_000
    assert kwargs_as_flag(f"a=1{gap}b=[1,{gap}2]{gap},{gap}c='{gap}'") == {"a": 1, "b": [1, 2], "c": gap}
    assert kwargs_in_file(f"[env_kwargs]\n{gap}a{gap}={gap}no{gap}#{gap}") == {"a": False}
    assert TuneSettings.of({"ready": f"30{gap}s"}).ready == "30s"
    with pytest.raises(UsageError, match="at most 100 characters"):
        config_of({"seed": "0" * 100 + "5"})
