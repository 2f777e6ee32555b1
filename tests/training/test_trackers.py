"""The real clients, offline."""

import importlib
import os
import sys
from pathlib import Path

import pytest
from helpers import assert_same_run, metrics, train

import okulo
from okulo.training import trackers

WALK = "toy_envs:Walk-v0"
OFFLINE = {
    "WANDB_MODE": "offline",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB__DISABLE_STATS": "true",
    "WANDB__DISABLE_META": "true",
    "WANDB__DISABLE_MACHINE_INFO": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


@pytest.fixture(autouse=True)
def _offline(monkeypatch, tmp_path):
    folders = {f"WANDB_{x}_DIR": str(tmp_path / "home") for x in ("CACHE", "CONFIG", "DATA")}
    for name, value in (
        OFFLINE | folders | {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/mlflow.db"}
    ).items():
        monkeypatch.setenv(name, value)


def client(name):
    return importlib.import_module(name) if os.environ.get("CI") else pytest.importorskip(name)


def scores(run):
    return [(row["step"], row["eval/mean"]) for row in metrics(run) if "eval/mean" in row]


def test_mlflow_gets_the_settings_and_every_row_in_one_run():
    server = client("mlflow").MlflowClient()
    train("ppo", WALK, logger="mlflow", lr=0.01)
    okulo.resume("run", steps=384, progress=False)
    (run,) = server.search_runs([server.get_experiment_by_name("okulo").experiment_id])
    assert (run.info.status, run.data.params["env"], run.data.params["epochs"]) == ("FINISHED", WALK, "2")
    assert [(x.step, x.value) for x in server.get_metric_history(run.info.run_id, "eval/mean")] == scores(
        "run"
    )


def test_wandb_gets_every_row_in_one_run():
    wandb = client("wandb")
    train("ppo", WALK, logger="wandb", lr=0.01)
    okulo.resume("run", steps=384, progress=False)
    wandb.teardown()
    files = list(Path("run/wandb").glob("offline-run-*/*.wandb"))
    assert len({file.name for file in files}) == 1
    written = b"".join(file.read_bytes() for file in files)
    assert WALK.encode() in written
    assert all(repr(score).encode() in written for _, score in scores("run"))


def test_a_tracker_that_cannot_start_does_not_end_the_run(monkeypatch):
    client("mlflow")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nothing://here")
    with pytest.warns(okulo.OkuloWarning, match="--logger mlflow failed .* The run goes on"):
        assert train("ppo", WALK, logger="mlflow").steps == 256


def test_a_tracker_that_fails_later_changes_nothing(monkeypatch):
    class Failing:
        id = "1"

        def __init__(self, *_):
            pass

        def write(self, step, figures):
            if step > 64:
                raise ConnectionError("the server is gone")

    client("mlflow")
    monkeypatch.setitem(trackers._KINDS, "mlflow", Failing)
    with pytest.warns(okulo.OkuloWarning, match="the server is gone"):
        train("ppo", WALK, logger="mlflow")
    train("ppo", WALK, "plain")
    assert_same_run("run", "plain")


def test_a_missing_client_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(okulo.UsageError, match="pip install wandb"):
        train("ppo", WALK, logger="wandb")
