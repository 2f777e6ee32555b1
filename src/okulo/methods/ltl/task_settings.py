"""Types of setting that name tasks. What the names mean is for `okulo.ltl` to say."""

import os
import re
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from okulo.core.settings.values import Count

TASKS = "sets (e54), samplers (Eventually_1_5_1_4), files or formulas, separated by commas"

Split = Literal["shared", "per-set"]
"""Which formulas are held out: the same for all sets, or each set's own, as in runs of format 1."""

_EVALUATOR = re.compile(
    r"(.*?)(?::([\d.]+(?:[ek]\d*)?))?(?::(greedy|argmax|sampled))?", re.IGNORECASE | re.DOTALL
)


def _split(value: Any) -> Any:
    if isinstance(value, str) and not os.path.isfile(value):  # noqa: PTH113 (it takes any length)
        value = value.split(",")
    if not isinstance(value, list | tuple):
        value = [value]
    entries = [os.fspath(x) if isinstance(x, os.PathLike) else x for x in value]
    return [x.strip() if isinstance(x, str) else x for x in entries if x != ""]


Tasks = Annotated[tuple[str, ...], BeforeValidator(_split)]


class TaskEvaluation(BaseModel):
    """Written `TASKS[:EPISODES][:greedy|sampled]`. 0 episodes means `eval_episodes`."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    tasks: Tasks = Field(min_length=1)
    episodes: Count = Field(0, ge=0, le=10**6)
    sampled: bool = False
    name: str = ""


def _read_evaluators(value: Any) -> Any:
    evaluators = []
    for entry in _split(value):
        if isinstance(entry, str) and (match := _EVALUATOR.fullmatch(entry)):
            sampled = (match[3] or "").lower() == "sampled"
            entry = {"tasks": [match[1]], "episodes": match[2] or 0, "sampled": sampled}
        evaluators.append(entry)
    return evaluators


Evaluators = Annotated[tuple[TaskEvaluation, ...], BeforeValidator(_read_evaluators), Field(max_length=20)]
