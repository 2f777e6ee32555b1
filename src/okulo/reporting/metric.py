"""The columns of the runs' metrics that `--metric` stands for."""

from okulo.core.errors import UsageError, suggest, warn
from okulo.reporting.records import TRAINING, Record

_MOST_NAMED = 5


class Metric:
    """A short name, such as `info/cost`, is read where the score is. An empty one means the score."""

    def __init__(self, name: str, records: list[Record]) -> None:
        self._name = name
        self._logged = {column for record in records for column in record.columns}
        if name:
            self._check(records)

    def columns(self, record: Record) -> list[str]:
        """The one that a run is judged by, and then the same in training, if that is another."""
        name = self._name
        if not name:
            return list(dict.fromkeys((record.figure, TRAINING)))
        if name in self._logged:
            return [name]
        headings = record.figure.rpartition("/")[0], "eval", "train"
        first = next((x for x in headings if f"{x}/{name}" in self._logged), headings[0])
        return [f"{heading}/{name}" for heading in dict.fromkeys((first, "train"))]

    def _check(self, records: list[Record]) -> None:
        name = self._name
        lacking = [record for record in records if record.columns.isdisjoint(self.columns(record))]
        if len(lacking) == len(records):
            sentences = f"No run has the --metric {name!r}.", self._hint()
            listed = f"They have: {', '.join(sorted(self._logged)) or 'no metrics yet'}."
            raise UsageError(" ".join(filter(None, [*sentences, listed])))
        if paths := [str(record.path) for record in lacking if not record.has_diverged]:
            more = f" and {len(paths) - _MOST_NAMED} more" * (len(paths) > _MOST_NAMED)
            warn(
                f"The report leaves out the runs that have no {name}: {', '.join(paths[:_MOST_NAMED])}{more}."
            )

    def _hint(self) -> str:
        names = sorted(self._logged)
        if endings := [x for x in names if x.endswith(f"/{self._name}")]:
            return f"Did you mean {' or '.join(endings)}?"
        _, is_info, key = self._name.partition("info/")
        advice = f"A run logs it only if it is trained with --log-info {key}." if is_info else ""
        short = {x.partition("/")[2] for x in names if x.startswith(("train/", "eval/"))}
        return " ".join(filter(None, [suggest(self._name, [*names, *sorted(short)], ""), advice]))
