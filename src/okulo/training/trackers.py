"""Send a run's metrics to Weights & Biases or MLflow as well."""

import contextlib
import importlib.util
import json
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from okulo.config.run_config import Config
from okulo.core.errors import UsageError, warn
from okulo.storage.files import write_durably

_IDS = "trackers.json"
_PROJECT = "okulo"


class _Tracker(Protocol):
    id: str

    def write(self, step: int, figures: Mapping[str, float]) -> None: ...
    def close(self, failed: bool) -> None: ...


class _Wandb:
    def __init__(self, path: Path, settings: dict[str, Any], known_id: str | None) -> None:
        import wandb

        self.id = known_id or uuid.uuid4().hex[:12]
        self._run = wandb.init(
            id=self.id,
            resume="allow",
            reinit="create_new",  # a run of the user's own stays open
            name=_name(path),
            project=os.environ.get("WANDB_PROJECT", _PROJECT),
            dir=path,
            config=settings,
            allow_val_change=True,
            settings=wandb.Settings(silent=True, console="off"),
        )
        # Its own step may only grow, and a resumed run repeats those since its checkpoint.
        self._run.define_metric("*", step_metric="step")

    def write(self, step: int, figures: Mapping[str, float]) -> None:
        self._run.log({"step": step, **figures})

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


class _MLflow:
    def __init__(self, path: Path, settings: dict[str, Any], known_id: str | None) -> None:
        import mlflow
        from mlflow.entities import Param

        self._client = client = mlflow.MlflowClient()
        if known_id:
            with contextlib.suppress(mlflow.MlflowException):  # this may be another server
                client.update_run(known_id, "RUNNING")
                self.id = known_id
                return
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME", _PROJECT)
        with contextlib.suppress(mlflow.MlflowException):  # it exists, perhaps since a moment ago
            client.create_experiment(name)
        experiment: Any = client.get_experiment_by_name(name)
        self.id = client.create_run(experiment.experiment_id, run_name=_name(path)).info.run_id
        client.log_batch(self.id, params=[Param(key, str(value)) for key, value in settings.items()])

    def write(self, step: int, figures: Mapping[str, float]) -> None:
        from mlflow.entities import Metric

        now = int(time.time() * 1000)
        metrics = [Metric(re.sub(r"[^\w/ -]", "_", key), x, now, step) for key, x in figures.items()]
        self._client.log_batch(self.id, metrics=metrics)

    def close(self, failed: bool) -> None:
        self._client.set_terminated(self.id, "FAILED" if failed else "FINISHED")


_KINDS: dict[str, Callable[[Path, dict[str, Any], str | None], _Tracker]] = {
    "wandb": _Wandb,
    "mlflow": _MLflow,
}


def check_installed(config: Config) -> None:
    for name in config.run.logger:
        if not importlib.util.find_spec(name):
            raise UsageError(f"--logger {name} needs okulo's extra `{name}`. Run: pip install {name}")


class Trackers:
    """One that fails is dropped with a warning, and the run goes on."""

    def __init__(self, path: Path, config: Config) -> None:
        self._open: dict[str, _Tracker] = {}
        settings = {"method": config.method.name, "env": config.env, **config.values()}
        for name in dict.fromkeys(config.run.logger):
            with self._surviving(name):
                ids = json.loads((path / _IDS).read_bytes()) if (path / _IDS).exists() else {}
                self._open[name] = tracker = _KINDS[name](path, settings, ids.get(name))
                write_durably(path / _IDS, json.dumps(ids | {name: tracker.id}).encode())

    def write(self, row: Mapping[str, float]) -> None:
        for name, tracker in list(self._open.items()):
            with self._surviving(name):
                tracker.write(int(row["step"]), {key: x for key, x in row.items() if key != "step"})

    def close(self, failed: bool) -> None:
        for name, tracker in list(self._open.items()):
            with self._surviving(name):
                tracker.close(failed)

    @contextlib.contextmanager
    def _surviving(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            reason = " ".join(str(error).split())[:300]
            warn(
                f"--logger {name} failed ({type(error).__name__}: {reason}). The run goes on without it, and "
                "metrics.jsonl has every row."
            )
            if tracker := self._open.pop(name, None):
                with contextlib.suppress(Exception):
                    tracker.close(failed=True)


def _name(path: Path) -> str:
    """A copy's or a member's own folder has only a number in its name."""
    return re.sub(r"^.*?/([^/]+/(seed-|members/)\d+|[^/]+)$", r"\1", path.resolve().as_posix())
