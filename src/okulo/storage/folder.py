"""A run's folder: who may write to it, and whether a job may continue in it."""

import errno
import os
import re
import shlex
from dataclasses import replace
from pathlib import Path

import filelock

from okulo.config import config_file, parts, trust
from okulo.config.parts import Event
from okulo.config.run_config import Config
from okulo.core.errors import UsageError
from okulo.core.spec import MethodSpec
from okulo.storage.files import PARTIAL, write_durably
from okulo.storage.journal import Journal

PathLike = str | os.PathLike[str]

CONFIG = "config.toml"
CHECKPOINTS = "checkpoints"
STAGING = "staging"
_LOCK = ".lock"
_SOFT_LOCK = ".soft-lock"
_CANNOT_LOCK = (errno.ENOLCK, errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL)


def default_path(config: Config) -> Path:
    """The same for the same command, so that repeating the command finds its run."""
    env = re.sub(
        r"[^\w.-]+",
        "-",
        Path(config.env).name if config.env.startswith("/") else config.env.rpartition(":")[2],
    )
    search = f"-{config.tuning.search}" if config.tuning else ""
    name = re.sub(r"[^\w.]+", "-", f"-{config.run.name}") if config.run.name else ""
    return Path("runs", f"{config.method.name}-{env}{search}{name}-s{config.run.seed}")


def quoted(path: Path) -> str:
    """`path` as one argument of a command that the user can paste."""
    return shlex.quote(f"./{path}" if str(path).startswith("-") else str(path))


def read_config(path: Path) -> Config:
    if not (path / CONFIG).is_file():
        problem = f"it has no {CONFIG}" if path.is_dir() else "there is no such folder"
        raise UsageError(f"{path} is not a run: {problem}.")
    return config_file.read(path / CONFIG)


def name_method(run: PathLike, method: str | MethodSpec | None) -> None:
    """Let the run use that method of the user's, wherever it says that its method is."""
    if method is not None:
        trust.name_method(method, read_config(Path(run).expanduser()).method)


def single(run: PathLike) -> tuple[Path, Config]:
    """The folder and config of a run of one seed. A population stands for its best member."""
    config = read_config(path := Path(run).expanduser())
    if config.tuning:
        if not (journal := Journal.read(path)) or journal.best is None:
            raise UsageError(f"{path} has not finished a round yet. To go on: okulo resume {quoted(path)}")
        config = read_config(path := member_path(path, journal.best))
    if config.run.copies > 1:
        first = copy_paths(path, config)[config.run.seed]
        raise UsageError(f"{path} holds {config.run.copies} copies. Choose one, such as {first}.")
    return path, config


def member_path(path: Path, member: int) -> Path:
    return path / "members" / str(member)


def copy_paths(path: Path, config: Config) -> dict[int, Path]:
    """The folder of each seed of a run of several copies."""
    return {
        seed: path / f"seed-{seed}" for seed in range(config.run.seed, config.run.seed + config.run.copies)
    }


def saved_step(path: Path) -> int | None:
    """The furthest checkpoint of a run, or of any of its copies or members."""
    names = [
        x.name for own in ("", "seed-*/", "members/*/") for x in path.glob(f"{own}{CHECKPOINTS}/*-step-*")
    ]
    return max((int(step) for name in names if (step := name.rpartition("-")[2]).isdecimal()), default=None)


def check_outside_checkpoints(path: Path, flag: str) -> None:
    for place in (path.resolve(), *path.resolve().parents):
        if place.name.lower() == CHECKPOINTS and (place.parent / CONFIG).is_file():
            raise UsageError(
                f"{path} is among a run's checkpoints, which come and go. Choose another {flag}."
            )


def check_parts(path: Path, config: Config) -> None:
    """Refuse to go on with another env, wrapper, encoder, footage or pretrained weights of the same name."""
    for own in (path, *(copy_paths(path, config).values() if config.run.copies > 1 else ())):
        if saved_step(own) is None or not (own / CONFIG).is_file():
            continue
        if differences := parts.differences(read_config(own).parts, config.parts):
            raise UsageError(
                f"{own} holds another experiment: {'; '.join(differences)}.\nChoose another --out. Or, if "
                "you have only mended a fault, go on with --accept-changes (accept_changes=True)."
            )


def _with_history(path: Path, config: Config, saved: Config) -> Config:
    """A run that has saved nothing begins again, and so has none."""
    if (step := saved_step(path)) is None:
        return replace(config, history=())
    history = [*saved.history]
    differences = parts.differences(saved.parts, config.parts)
    if config.run.steps > saved.run.steps:
        history.append(Event(kind="extended", step=step, before=str(saved.run.steps)))
    if differences:
        history.append(Event(kind="changed", step=step, before="; ".join(differences)))
    # A run of format 1 gets its record from the call that trains it further.
    own = config.parts if differences or (not saved.parts and step < config.run.steps) else saved.parts
    return replace(config, history=tuple(history), parts=own)


def _contents(config: Config) -> tuple[object, ...]:
    return config.values(), config.tuning_values(), config.method.source, config.parts, config.history


def check(path: Path, config: Config) -> Config | None:
    """Refuse a folder in which `config` cannot go on. Returns the config that is there, if any."""
    if (path / CONFIG).is_file():
        saved = read_config(path)
        if differences := config.differences(saved):
            raise UsageError(
                f"{path} holds a run with other settings: {'; '.join(differences)}.\n"
                f"Choose another --out, or go on with that run: okulo resume {quoted(path)}"
            )
    else:
        saved = None
        leftovers = (_LOCK, _SOFT_LOCK, CONFIG + PARTIAL, ".DS_Store")
        if path.is_dir() and (others := sorted(x.name for x in path.iterdir() if x.name not in leftovers)):
            raise UsageError(f"{path} holds other files, such as {others[0]}. Choose a new or empty --out.")
    check_outside_checkpoints(path, "--out")
    nearest = next(folder for folder in (path, *path.absolute().parents) if os.path.lexists(folder))
    if not nearest.is_dir():
        raise UsageError(f"{nearest} is a file, so it cannot hold a run. Choose another --out.")
    if not os.access(nearest, os.W_OK):
        raise UsageError(f"Cannot write to {nearest}. Choose another --out.")
    return saved


class FolderLock:
    """The sole right to write to a run's folder. The system takes it back when the process ends.

    A folder that exists is locked at once, so that a second process is refused before it does any work. A
    new one is made only by `begin`, once nothing else can be refused.
    """

    def __init__(self, path: Path, config: Config) -> None:
        self._path = path
        self._config = config
        self._lock: filelock.BaseFileLock = filelock.FileLock(path / _LOCK, blocking=False)
        self._is_new = not (path / CONFIG).exists()
        if not self._is_new:
            self._acquire()

    def begin(self) -> None:
        try:
            self._path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot make {self._path}: {error.strerror}. Choose another --out.") from None
        self._acquire()
        saved = check(self._path, self._config)  # again, now that nobody else can change it
        if saved and self._is_new:
            raise UsageError(
                f"Another process has just trained in {self._path}. Repeat the command to go on."
            )
        config = (
            _with_history(self._path, self._config, saved) if saved else replace(self._config, history=())
        )
        if saved is None or _contents(saved) != _contents(config):
            write_durably(self._path / CONFIG, config_file.as_toml(config).encode())

    def close(self) -> None:
        self._lock.release(force=True)

    def _acquire(self) -> None:
        is_soft = isinstance(self._lock, filelock.SoftFileLock)
        try:
            self._lock.acquire()
        except filelock.Timeout:
            remedy = f" If none is, remove {self._lock.lock_file}." * is_soft
            raise UsageError(
                f"Another process is training in {self._path}. Wait for it, stop it, or choose another --out."
                f"{remedy}"
            ) from None
        except OSError as error:
            if is_soft or error.errno not in _CANNOT_LOCK:
                raise
            # This mount has no locks, so the presence of a file must do.
            self._lock = filelock.SoftFileLock(self._path / _SOFT_LOCK, blocking=False)
            self._acquire()
