"""What `okulo eval` does for a run of `simple` alone: its rounds, the planner, and scores of the model."""

import copy
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from okulo.config.run_config import Config
from okulo.core import seeding
from okulo.core.envs import Envs
from okulo.core.errors import UsageError
from okulo.core.settings.base import flag
from okulo.envs.wrappers import Wrapper
from okulo.evaluation.request import EvalRequest
from okulo.evaluation.scoring import EvalCase
from okulo.methods.simple import rounds, scores
from okulo.methods.simple.planner import Emulators, Planner
from okulo.methods.simple.policy import SimplePolicy
from okulo.methods.simple.settings import DreamEvalSettings


def cases(
    path: Path, config: Config, variants: Sequence[EvalCase], request: EvalRequest
) -> Iterator[EvalCase]:
    """Each of `variants` in each round asked for, the latest first. A round's model is scored once."""
    agent = request.settings.agent
    given = request.options
    if "round" in given and request.settings.checkpoint != "best":
        raise UsageError("Give --round or --checkpoint, not both.")
    settings = DreamEvalSettings.of(given)
    own = dict(config.agent)
    _check(settings, given, agent, variants, own)
    kept = functools.cache(lambda: rounds.Rounds(path))  # the policy alone needs none of it

    def inspect(policy: SimplePolicy, case: EvalCase, seed: int) -> dict[str, float]:
        if settings.fresh_steps:
            behaviour = case.policy if agent == "random" else policy.agent
            own_seed = seeding.derive(seed, "fresh steps")
            data = rounds.collect(
                behaviour,
                policy.model.tokenizer,
                case.source,
                settings.fresh_steps,
                case.eval_spec.temperature or 0.0,
                own_seed,
            )
        elif (config.env, config.envs) == (kept().config.env, kept().config.envs) and kept().steps:
            data = kept().held_out(kept().reached_by(case.eval_spec.about["step"]))
        else:  # nothing of this env was held out
            return {}
        return scores.score(policy.model, data, own["dream_steps"], seeding.stream(seed, "model"))

    loaded = cast(SimplePolicy, variants[0].policy)
    for policy, about in (
        [(loaded, {})] if settings.round == "" else _of_rounds(kept(), loaded, settings.round)
    ):
        for index, variant in enumerate(variants):
            eval_spec = replace(variant.eval_spec, about={**variant.eval_spec.about, **about})
            case = replace(variant, policy=policy, eval_spec=eval_spec)
            if settings.model_scores and index == 0:
                case = replace(case, inspect=functools.partial(inspect, policy))
            yield _planning(case, settings, own["gamma"]) if agent == "planner" else case


def _check(
    settings: DreamEvalSettings,
    given: Mapping[str, Any],
    agent: str,
    variants: Sequence[EvalCase],
    own: Mapping[str, Any],
) -> None:
    if agent != "planner" and (idle := [name for name in given if name.startswith("plan_")]):
        raise UsageError(f"{flag(idle[0])} has no effect without --agent planner.")
    if settings.fresh_steps and not settings.model_scores:
        raise UsageError("--fresh-steps has no effect with --no-model-scores.")
    if settings.plan_with == "random" and any(x.eval_spec.temperature for x in variants):
        raise UsageError("--temperature has no effect with --plan-with random.")
    if settings.plan_with == "random" and "plan_margin" in given:
        raise UsageError("--plan-margin has no effect with --plan-with random.")
    if agent == "planner" and settings.plan_with == "policy" and own["normalize_rewards"]:
        raise UsageError(
            "With --normalize-rewards, values are not in the rewards' units. Use --plan-with random."
        )


def _of_rounds(
    kept: rounds.Rounds, policy: SimplePolicy, wanted: int | str
) -> Iterator[tuple[SimplePolicy, dict[str, Any]]]:
    for number in (range(kept.number("last"), 0, -1) or [0]) if wanted == "all" else [kept.number(wanted)]:
        kept.load_into(policy := copy.deepcopy(policy), number)
        yield policy, {"checkpoint": f"round {number}", "round": number, "step": kept.steps[number]}


def _planning(case: EvalCase, settings: DreamEvalSettings, gamma: float) -> EvalCase:
    planner = Planner(cast(SimplePolicy, case.policy), settings, gamma)
    eval_spec = case.eval_spec

    def prepare(envs: Envs, seed: int, recording: bool) -> Envs:
        planner.emulators = Emulators(
            envs, lambda: case.source.for_planning(seed), planner.policy.model.tokenizer
        )
        return _Closing(eval_spec.prepare(envs, seed, recording), planner.emulators)

    if settings.plan_in == "env":
        return replace(case, policy=planner, eval_spec=replace(eval_spec, prepare=prepare, most_envs=1))
    return replace(case, policy=planner)


class _Closing(Wrapper):
    def __init__(self, inner: Envs, emulators: Emulators) -> None:
        super().__init__(inner)
        self._emulators = emulators

    def close(self) -> None:
        self._emulators.close()
        super().close()
