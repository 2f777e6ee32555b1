"""The pictures of one run: those of its method and add-ons, and a population's lineage."""

from collections.abc import Iterator
from pathlib import Path

from okulo.config.run_config import Config
from okulo.core.errors import OkuloError, warn
from okulo.core.picture import Picture
from okulo.core.spec import Lazy, resolve
from okulo.reporting.records import Record
from okulo.storage.journal import Journal
from okulo.tuning import lineage


def of_run(record: Record) -> Iterator[Picture]:
    """One that cannot be made, say for want of the env, leaves a note."""
    config = record.config
    makers: list[tuple[str, Lazy, Path]] = []
    for part in config.method.with_active_add_ons(config.agent):
        makers += [(name, make, record.agent) for name, make in part.pictures.items()]
    makers.append(("population", _population, record.path))
    for name, make, path in makers:
        try:
            yield from resolve(make)(path, config)
        except (OkuloError, OSError) as error:
            warn(f"The report has no picture of the {name} of {record.path}. {error}")


def _population(path: Path, config: Config) -> Iterator[Picture]:
    if config.tuning and (journal := Journal.read(path)) and journal.rounds:
        drawn = lineage.figures(journal, config.tuning.space)
        yield Picture("lineage", "Its population: who copied whom.", drawn["lineage"])
        yield Picture("settings", "The settings that its members tried.", drawn["settings"])
