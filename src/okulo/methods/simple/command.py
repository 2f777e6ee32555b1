"""`okulo dream`: record what a world model predicts."""

from pathlib import Path
from typing import Any, cast

from okulo.core import machine, seeding
from okulo.core.errors import UsageError
from okulo.evaluation import saved
from okulo.evaluation.video import path_of, write
from okulo.methods.simple import rounds, videos
from okulo.methods.simple.policy import SimplePolicy
from okulo.methods.simple.settings import DreamSettings


def dream(run: str, video: str, **arguments: Any) -> str:
    return f"Recorded the dreams of round {record(run, video, **arguments)}: {video}"


def record(run: str, out: str, env: str | None = None, device: str = "cpu", **given: Any) -> int:
    """Write the video, and return the round whose model is in it."""
    settings = DreamSettings.of(given)
    path = Path(run).expanduser()
    target = path_of(out, ())
    if "round" in given and "checkpoint" in given:
        raise UsageError("Give --round or --checkpoint, not both.")
    if env and not settings.fresh_steps:
        raise UsageError("--env has no effect without --fresh-steps.")
    if "temperature" in given and not (settings.alone or settings.fresh_steps):
        raise UsageError(
            "--temperature has no effect without --alone or --fresh-steps: the actions are real."
        )
    kept = rounds.Rounds(path)
    path = kept.path
    loaded, about = saved.policy_of(path, kept.config, settings.checkpoint, device, None)
    policy = cast(SimplePolicy, loaded)
    number = kept.reached_by(about["step"])
    if settings.round != "":
        kept.load_into(policy, number := kept.number(settings.round))
    seed = saved.fresh_seed(settings.seed)
    length = settings.dream_steps or dict(kept.config.agent)["dream_steps"]

    with machine.torch_for_run(threads=1):
        if settings.fresh_steps:
            job = saved.fit(policy, saved.job_for(kept.config, env, {}, ()))
            data = rounds.collect(
                policy.agent,
                policy.model.tokenizer,
                job.source,
                settings.fresh_steps,
                settings.temperature,
                seed,
            )
        else:
            data = kept.held_out(number)
        rng = seeding.stream(seed, "film")
        if settings.alone:
            frames = videos.alone(policy, data, settings.dreams, length, settings.temperature, rng)
        else:
            frames = videos.compared(policy.model, data, settings.dreams, length, rng)
        write(target, frames, videos.FPS)
    return number
