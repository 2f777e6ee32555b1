"""How costs grow with the job, and what checkpoints and logs take of a default run. It needs a quiet machine.

Every run is a new process, with one thread.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import machine

import okulo
from okulo.storage.run_progress import progress_of
from okulo.training.checkpointing import Checkpointer
from okulo.training.logging import Logger
from okulo.training.loop import Loop

POLE, CATCH = "CartPole-v1", "okulo/Catch-v0"
_PLAIN = {"eval_every": 0, "compile": "off"}
_REPLAY = _PLAIN | {"steps": 200_000, "train_every": 256, "num_envs": 16}  # the memory fills
_WIDE = _PLAIN | {"steps": 102_400, "epochs": 2}
RUNS: list[tuple[str, str, str, dict[str, Any]]] = [
    *((f"{x:,} steps", "ppo", POLE, _WIDE | {"steps": x}) for x in (102_400, 1_024_000)),
    *((f"{x} envs", "ppo", POLE, _WIDE | {"num_envs": x}) for x in (16, 160)),
    *((f"memory of {x:,}", "dqn", CATCH, _REPLAY | {"buffer_size": x}) for x in (20_000, 200_000)),
    *(("default", *pair, {}) for pair in [("ppo", POLE), ("dqn", CATCH), ("sac", "Pendulum-v1")]),
]


def durations(owner: type, method: str) -> list[float]:
    """Those of its calls, from now on."""
    inner, seconds = getattr(owner, method), []

    def timed(*arguments: Any) -> Any:
        started = time.perf_counter()
        result = inner(*arguments)
        seconds.append(time.perf_counter() - started)
        return result

    setattr(owner, method, timed)
    return seconds


def measure(label: str, method: str, env: str, settings: dict[str, Any]) -> None:
    whole = durations(Loop, "run")
    saving = durations(Checkpointer, "save")
    logging = durations(Logger, "write_training_row")
    with tempfile.TemporaryDirectory(dir=".") as out:  # on a real disk
        run = okulo.train(method, env, out=Path(out), threads=1, progress=False, **settings)
        per_step = progress_of(run.path).seconds / run.steps
    print(
        f"| `{method}` {env} | {label} | {1e6 * per_step:,.0f} | {1e3 * max(saving):,.0f} "
        f"| {sum(saving + logging) / sum(whole):.1%} | {machine.peak_gigabytes():.2f} |",
        flush=True,
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(*json.loads(sys.argv[1]))
    else:
        print(machine.describe())
        print(
            "| Run | With | µs a step | Longest checkpoint, ms | Checkpoints and logs | Peak GB |", flush=True
        )
        for arguments in RUNS:
            subprocess.run([sys.executable, __file__, json.dumps(arguments)], check=True)
