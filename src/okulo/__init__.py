"""Reinforcement learning from pixels.

    run = okulo.train("ppo", "CartPole-v1", out="runs/a")
    okulo.evaluate(run, episodes=20).mean
    okulo.load(run).act(observation)

The names in `__all__` are the public interface. Importing okulo registers its games with Gymnasium; torch
is imported only when it is first needed.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from okulo.core.callback import Callback, Event
from okulo.core.errors import EnvError, Interrupted, OkuloError, OkuloWarning, UsageError
from okulo.envs import builtin as _builtin
from okulo.version import __version__

if TYPE_CHECKING:
    from okulo import buffers, core, keypoints, ltl, nn, world_model
    from okulo.api import resume, train, tune
    from okulo.core.policy import Policy
    from okulo.evaluation.saved import evaluate, load
    from okulo.evaluation.scoring import Evaluation
    from okulo.exporting.writing import export
    from okulo.launch.sweeping import sweep
    from okulo.reporting.writing import report
    from okulo.storage.summary import Run

__all__ = [
    "Callback",
    "EnvError",
    "Evaluation",
    "Event",
    "Interrupted",
    "OkuloError",
    "OkuloWarning",
    "Policy",
    "Run",
    "UsageError",
    "__version__",
    "buffers",
    "core",
    "evaluate",
    "export",
    "keypoints",
    "load",
    "ltl",
    "nn",
    "report",
    "resume",
    "sweep",
    "train",
    "tune",
    "world_model",
]

_HOMES = {
    "Policy": "okulo.core.policy",
    "Evaluation": "okulo.evaluation.scoring",
    "evaluate": "okulo.evaluation.saved",
    "load": "okulo.evaluation.saved",
    "export": "okulo.exporting.writing",
    "report": "okulo.reporting.writing",
    "Run": "okulo.storage.summary",
    "resume": "okulo.api",
    "sweep": "okulo.launch.sweeping",
    "train": "okulo.api",
    "tune": "okulo.api",
}

_builtin.register()

# Torch's idle threads spin for milliseconds, and two runs that share cores then stall each other many times
# over. A few hundred spins would slow a run that is alone. OpenMP reads this when torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")

if not TYPE_CHECKING:  # so that a type checker still reports a misspelt name

    def __getattr__(name: str) -> Any:
        if name in ("buffers", "nn", "keypoints", "ltl", "world_model"):
            return importlib.import_module(f"okulo.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'okulo' has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
