"""A value that changes with the number of environment steps taken."""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import PlainSerializer, PlainValidator

from okulo.core.settings.values import MAX_MAGNITUDE, parse_count

_FORMS = (
    "a number, linear:START:END[:SPAN], or exponential, stepped or inverse:START:RATE:SPAN[:FLOOR], "
    "where SPAN is steps (50k) or a share of the run (20%)"
)


@dataclass(frozen=True)
class Schedule:
    """Constant; linear from `start` to `end` over a span; or multiplied by `rate` each span, down to `end`.

    An exponential schedule falls smoothly and a stepped one at the end of each span. An inverse one is
    `start / (1 + rate * whole spans)`.
    """

    kind: str
    start: float
    end: float
    rate: float = 1.0
    span: float = 100.0
    span_is_percent: bool = True

    def __call__(self, step: int, total_steps: int) -> float:
        spans = step / (self.span * total_steps / 100 if self.span_is_percent else self.span)
        if self.kind in ("constant", "linear"):
            return self.start + (self.end - self.start) * min(spans, 1.0)
        if self.kind == "inverse":
            return max(self.start / (1 + self.rate * int(spans)), self.end)
        return max(self.start * self.rate ** (int(spans) if self.kind == "stepped" else spans), self.end)

    def written(self) -> float | str:
        """The form that `parse_schedule` reads back."""
        span = f"{self.span:.15g}{'%' * self.span_is_percent}"
        if self.kind == "constant":
            return self.start
        if self.kind == "linear":
            return f"linear:{self.start}:{self.end}:{span}"
        return f"{self.kind}:{self.start}:{self.rate}:{span}:{self.end}"


def parse_schedule(value: Any) -> Schedule:
    if isinstance(value, Schedule):
        return value
    match [word.strip() for word in str(value).lower().split(":")]:
        case [number] | ["constant", number]:
            return Schedule("constant", _level(number), _level(number))
        case ["linear", start, end]:
            return Schedule("linear", _level(start), _level(end))
        case ["linear", start, end, span]:
            return Schedule("linear", _level(start), _level(end), 1.0, *_span(span))
        case ["exponential" | "stepped" | "inverse" as kind, start, rate, span, *rest] if len(rest) <= 1:
            floor = _level(rest[0]) if rest else 0.0
            if not 0 < _level(rate) <= 1 or floor > _level(start):
                raise ValueError("must decay: RATE above 0 and at most 1, FLOOR at most START")
            return Schedule(kind, _level(start), floor, _level(rate), *_span(span))
    raise ValueError(f"must be {_FORMS}")


def _level(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        raise ValueError(f"must be {_FORMS}") from None
    if not 0 <= number <= MAX_MAGNITUDE:
        raise ValueError(f"must be finite, not negative, and at most {MAX_MAGNITUDE:.0e}")
    return number


def _span(text: str) -> tuple[float, bool]:
    is_percent = text.endswith("%")
    span = float(f"{_level(text[:-1]):.15g}") if is_percent else parse_count(text)
    if span < 1e-6:
        raise ValueError("must have a SPAN above 0")
    return span, is_percent


def _parse_positive(value: Any) -> Schedule:
    schedule = parse_schedule(value)
    if max(schedule.start, schedule.end) == 0:
        raise ValueError("must be above 0")
    return schedule


def _parse_probability(value: Any) -> Schedule:
    schedule = parse_schedule(value)
    if max(schedule.start, schedule.end) > 1:
        raise ValueError("must be at most 1")
    return schedule


_WRITTEN = PlainSerializer(Schedule.written)
AnySchedule = Annotated[Schedule, PlainValidator(parse_schedule), _WRITTEN]
PositiveSchedule = Annotated[Schedule, PlainValidator(_parse_positive), _WRITTEN]
ProbabilitySchedule = Annotated[Schedule, PlainValidator(_parse_probability), _WRITTEN]
