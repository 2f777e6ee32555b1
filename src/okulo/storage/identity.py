"""Find out what identifies a job's env, wrappers, encoder, footage and pretrained weights."""

import contextlib
import hashlib
import re
import types
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from gymnasium.envs.registration import EnvSpec

from okulo.config.describing import Description, digest
from okulo.config.job import Job
from okulo.config.parts import ATTRIBUTE, BEHAVIOUR, UNKNOWN, Parts, differences
from okulo.config.run_config import Config
from okulo.core import media
from okulo.core.errors import UsageError
from okulo.core.settings.base import flag
from okulo.core.settings.run import RunSettings
from okulo.core.settings.values import checkpoint_named_by
from okulo.core.spec import MethodSpec, resolve
from okulo.core.usercode import is_users
from okulo.envs.footage import Footage
from okulo.envs.layers import GymEnv
from okulo.storage import checkpoints, folder, loading

# Envs write to captured lists and globals. For each such part, by its name and the code that writes to it,
# this is what it was before.
_written_by_envs: dict[tuple[str, str], str] = {}
_UNSTEADY = re.compile(r"pid|port|time|seed|rank|id$")  # attributes that differ from process to process


def identified(job: Job, saved: Config | None, rereads_pretrained: bool) -> Job:
    """The job with its parts recorded. A run holds its pretrained parts, so their own runs may be gone."""
    envs = _closed_envs(job)
    classes = [type(layer) for layer in envs]
    before = _code_and_values(job, classes)
    attributes = _attributes(envs).items() & _attributes(_closed_envs(job)).items()
    findings = job.source.probe()
    after = _code_and_values(job, classes)
    parts = _as_before_any_writes(before) | dict(sorted(attributes))
    parts |= {name: UNKNOWN for name, text in after.items() if before.get(name) != text}
    parts[BEHAVIOUR] = findings.behaviour
    if isinstance(job.game, Footage):
        parts["footage"] = _footage(job.game.path)
    if job.encoder is not None and not isinstance(job.encoder, torch.nn.Module):
        parts |= _made_encoder(job)
    for name, run in job.config.pretrained.items():
        key = f"the weights of {flag(name)}"
        weights = _weights(run) if rereads_pretrained else None
        parts[key] = weights or (saved.parts if saved else {}).get(key, UNKNOWN)
    return replace(job, config=replace(job.config, parts=parts), gatherers=findings.gatherers)


@contextlib.contextmanager
def forgiving_writes(job: Job) -> Iterator[None]:
    """A log that an env has filled must not make the next call in this process another experiment."""
    classes = [type(layer) for layer in _closed_envs(job)]
    before = _code_and_values(job, classes)
    try:
        yield
    finally:
        for name, text in _code_and_values(job, classes).items():
            if before.get(name, text) != text:
                _written_by_envs.setdefault(
                    (name, _code_of(before)), job.config.parts.get(name, before[name])
                )


def check_unchanged(job: Job) -> None:
    """Refuse a factory or wrappers, kept from training, whose captured values have changed since."""
    now = _as_before_any_writes(_code_and_values(job, [type(layer) for layer in _closed_envs(job)]))
    recorded = {name: text for name, text in job.config.parts.items() if name in now}
    if found := differences(recorded, {name: now[name] for name in recorded}):
        raise UsageError(
            f"The run's factory or wrappers no longer make the env that it trained on: {'; '.join(found)}. "
            "A function reads a variable when it is called. Give the env that you mean as `env`."
        )


def has_other_method_code(config: Config) -> bool:
    """Whether a user's method has been edited since the run trained."""
    if not config.method.source or config.method.problem or "method code" not in config.parts:
        return False
    now = _users_method(config.method, config.run)
    parts = {f"method {name}": text for name, text in now.values.items()} | {"method code": now.code}
    return bool(differences({name: config.parts.get(name, "none") for name in parts}, parts))


def _as_before_any_writes(parts: Parts) -> dict[str, str]:
    code = _code_of(parts)
    return {name: _written_by_envs.get((name, code), text) for name, text in parts.items()}


def _code_of(parts: Parts) -> str:
    return " ".join(text for name, text in parts.items() if name in ("env code", "wrapper code"))


def _closed_envs(job: Job) -> list[GymEnv]:
    """The layers of one env. A factory's code may name its env only by an id."""
    if isinstance(job.game, Footage) or job.source.is_built_in:
        return []
    return list(job.source.unwrapped_layers().values())


def _attributes(layers: list[GymEnv]) -> dict[str, str]:
    """The numbers that the user's env holds. They show what it has read from a file, say."""
    return {
        ATTRIBUTE + name: f"{value:.6g}"
        for layer in layers
        if is_users(type(layer).__module__)
        for name, value in vars(layer).items()
        if type(value) in (int, float) and abs(value) < 1e300 and not _UNSTEADY.search(name.lower())
    }


def _code_and_values(job: Job, classes: list[type]) -> Parts:
    run = job.config.run
    game = job.game
    env = Description(run)
    wrappers = Description(run)
    encoder = Description(run)
    if isinstance(game, EnvSpec):
        for name, value in game.kwargs.items():
            env.add(name, value)
        env.add("max_episode_steps", game.max_episode_steps)
        for wrapper in game.additional_wrappers:
            env.add(wrapper.name, wrapper.kwargs)
        if callable(game.entry_point):
            env.add_callable(game.entry_point)
    elif not isinstance(game, Footage):
        env.add_callable(game)
    for kind in classes:
        env.follow(kind)
    for number, wrap in enumerate(job.wrappers, 1):
        wrappers.add_callable(wrap, f"{number} " if len(job.wrappers) > 1 else "")
    described = {"env": env} | ({"wrapper": wrappers} if job.wrappers else {})
    if job.encoder is not None:
        encoder.add_callable(job.encoder)
        described["encoder"] = encoder
    if job.config.method.source:
        described["method"] = _users_method(job.config.method, run)
    parts = {f"{part} {name}": text for part, own in described.items() for name, text in own.values.items()}
    return parts | {f"{part} code": own.code for part, own in described.items()}


def _users_method(method: MethodSpec, run: RunSettings) -> Description:
    description = Description(run)
    of_add_ons = [x for add_on in method.add_ons for x in (add_on.loss_term, add_on.wrap) if x]
    for part in (method.trainer, method.policy, *of_add_ons):
        if str(part).startswith("okulo."):  # which may get another name in another version
            continue
        code = resolve(part)
        if isinstance(code, type):
            description.follow(code)
        else:
            description.add_callable(code)
    for group in method.all_settings.__mro__:
        for member in list(vars(group).values()) if is_users(group.__module__) else ():
            if isinstance(function := getattr(member, "fget", member), types.FunctionType):
                description.follow(function)
    return description


def _made_encoder(job: Job) -> Parts:
    """The layers and shapes of the module that the user's function makes."""
    made = list[Any]()
    description = Description(job.config.run)

    def make(shape: Any) -> Any:
        made.append(job.encoder(shape))  # type: ignore[misc]
        return made[-1]

    with torch.random.fork_rng(devices=[]), contextlib.suppress(UsageError):  # training will say why not
        torch.default_generator.manual_seed(0)
        resolve(loading.method_of(job.config).policy)(job.config.agent, job.source.spaces(), make)
        description.add("layers", made[0])
    return {"encoder layers": description.values.get("layers", UNKNOWN)}


def _footage(path: Path) -> str:
    checksums = []
    for file in media.files_in(path):
        with file.open("rb") as stream:
            checksums.append(hashlib.file_digest(stream, "sha256").digest())
    return digest(*checksums)


def _weights(run: str) -> str | None:
    with contextlib.suppress(UsageError):
        path, which = checkpoint_named_by(run)
        checkpoint = checkpoints.required(folder.single(path)[0], which)
        weights = loading.weights_named(checkpoint.about_policy(), which)
        return f"#{checkpoint.checksums[f'{weights}.safetensors']:08x}"
    return None
