"""A Walk that holds its process in the midst of a task, for as long as a test wants."""

import os
import time
from pathlib import Path

import gymnasium
from toy_envs import Walk


class HeldWalk(Walk):
    """Once `log` has a row, it leaves its process id in the folder `hold`, and waits until that is gone."""

    def __init__(self, log, hold):
        super().__init__()
        self.log, self.hold = log, hold

    def step(self, action):
        log, hold = Path(self.log), Path(self.hold)
        if hold.exists() and log.exists() and log.stat().st_size:
            (hold / str(os.getpid())).touch()
            while hold.exists():
                time.sleep(0.02)
        return super().step(action)


gymnasium.register("HeldWalk-v0", "held_walk:HeldWalk")
