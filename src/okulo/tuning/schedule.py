"""`schedule.toml`: the best member's settings over time, as a file that `okulo train --config` takes."""

import itertools
from dataclasses import replace
from pathlib import Path

from okulo.config import config_file
from okulo.config.run_config import Config
from okulo.storage.files import write_durably
from okulo.storage.journal import Journal

SCHEDULE = "schedule.toml"


def write(journal: Journal, config: Config, run: Path) -> None:
    if not (history := journal.settings_of_best()):
        return
    changes = [
        {"step": step, **changed}
        for (_, before), (step, now) in itertools.pairwise(history)
        if (changed := {name: x for name, x in now.items() if x != before[name]})
    ]
    single = replace(config, tuning=None, parts={}, history=())
    text = config_file.as_toml(single.with_values(**history[0][1], changes=changes))
    write_durably(run / SCHEDULE, text.encode())
