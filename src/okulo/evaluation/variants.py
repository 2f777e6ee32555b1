"""The ways in which `okulo eval` is asked to test one run: by whom, at which temperatures, and so on."""

import itertools
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from okulo.config.job import Job
from okulo.core.errors import UsageError
from okulo.core.evaluator import EvalSpec, Evaluator
from okulo.core.policy import Inputs, Policy
from okulo.core.settings.base import flag
from okulo.core.spec import resolve
from okulo.evaluation import scoring
from okulo.evaluation.request import EvalRequest
from okulo.evaluation.scoring import EvalCase


class _RandomPolicy(Policy):
    def __init__(self, policy: Policy) -> None:
        super().__init__(policy.spaces)
        self.policy = policy  # for its device

    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        observations = {name: x.cpu().numpy() for name, x in inputs.items()}
        return torch.from_numpy(self.spaces.random_actions(observations, rng)), rnn_state


def of(
    path: Path,
    job: Job,
    evaluator: Evaluator,
    eval_spec: EvalSpec,
    request: EvalRequest,
) -> list[EvalCase]:
    """The first is the one that counts. The others are marked as its variants."""
    config = job.config
    settings = request.settings
    if any(settings.temperature) and (settings.agent == "random" or not config.method.acts):
        who = config.method.name if settings.agent == "policy" else "--agent random"
        raise UsageError(f"--temperature has no effect on {who}, which plays at random.")
    for setting in ("noop_max", "eval_epsilon"):
        if getattr(settings, setting) not in ((), "") and not config.atari:
            raise UsageError(f"{flag(setting)} is for Atari only, and {config.env} is not Atari.")
    if settings.eval_epsilon != "":
        if settings.temperature and all(settings.temperature):
            raise UsageError("--eval-epsilon has no effect at a --temperature above 0.")
        job = job.with_values(eval_epsilon=settings.eval_epsilon)
    if settings.levels and not config.levels:
        raise UsageError(f"--levels is for envs with levels only, and {config.env} has none.")
    if "unseen" in settings.levels and config.levels and not config.levels.num_levels:
        raise UsageError(f"{path} trained on all levels (--num-levels 0), so none is unseen.")

    def inspect(case: EvalCase, seed: int) -> dict[str, float]:
        return scoring.inspect(evaluator, case.source, seed)

    cases = []
    jobs = [job.with_values(noop_max=most) for most in dict.fromkeys(settings.noop_max)] or [job]
    usual = config.eval_temperature if settings.agent == "policy" else 0.0
    temperatures = dict.fromkeys(settings.temperature or [usual])
    all_levels = dict.fromkeys(settings.levels or _level_sets(job))
    for temperature, own, levels in itertools.product(temperatures, jobs, all_levels):
        about = {**eval_spec.about, **({"agent": settings.agent} if settings.agent != "policy" else {})}
        about |= {"levels": levels} if levels else {}
        source = own.source.on_all_levels() if levels == "unseen" else own.source
        own_spec = replace(eval_spec, temperature=temperature, about=about)
        cases.append(EvalCase(evaluator.policy, source, own_spec, inspect))
    if (options := config.method.eval_options) and options.cases:
        cases = list(resolve(options.cases)(path, config, cases, request))
    if settings.agent == "random":
        cases = [replace(x, policy=_RandomPolicy(x.policy)) for x in cases]
    marked = (
        replace(x, eval_spec=replace(x.eval_spec, about={**x.eval_spec.about, "variant": True}))
        for x in cases[1:]
    )
    return [cases[0], *marked]


def _level_sets(job: Job) -> list[str]:
    levels = job.config.levels
    return [""] if levels is None else ["unseen", "training"] if levels.num_levels else ["training"]
