"""Make the job of a saved run again. Code that it names is imported only if the user names or trusts it."""

from collections.abc import Sequence

from okulo.config import trust
from okulo.config.job import Job, find_game
from okulo.config.run_config import Config
from okulo.config.wrappers import with_named
from okulo.core.errors import UsageError
from okulo.core.settings.run import EnvSettings
from okulo.envs.source import Game


def recorded_job(
    config: Config, env: str | None, eval_env: str | None, wrapper: str | Sequence[str] | None
) -> Job:
    """The arguments repeat what the run has, or are None."""
    if wrapper is None:
        trust.check_wrappers(config.envs.wrapper)
    elif EnvSettings.of({"wrapper": wrapper}).wrapper != config.envs.wrapper:
        raise UsageError(
            f"The run's wrappers cannot change. They are: {'; '.join(config.envs.wrapper) or 'none'}."
        )
    game = _game(config, "env", config.env, env)
    has_eval_env = config.run.eval_env or eval_env
    eval_game = _game(config, "eval-env", config.run.eval_env, eval_env) if has_eval_env else None
    return Job(config, game, with_named(config.envs.wrapper, ()), eval_game=eval_game)


def _game(config: Config, kind: str, recorded: str, given: str | None) -> Game:
    if given is None:
        trust.check(recorded, kind)
    game, name = find_game(given or recorded, config.method)
    if name != recorded:
        verb = "trains" if kind == "env" else "evaluates"
        raise UsageError(f"This run {verb} on {recorded or config.env}, not {name}.")
    return game
