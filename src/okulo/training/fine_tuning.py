"""`--init-from`: begin a run with the weights and the normalisers of another."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from okulo.config.job import Job
from okulo.core.envs import Envs
from okulo.core.errors import UsageError
from okulo.core.settings.values import checkpoint_named_by
from okulo.core.state import State
from okulo.core.trainer import StartsFrom, Trainer
from okulo.envs.layers import with_held
from okulo.storage import checkpoints, folder, loading


@dataclass(frozen=True)
class StartingPoint:
    name: str
    weights: checkpoints.Weights
    statistics: State
    trainer_state: State
    """Critics and the like, as they last were. Empty if the run is of another method."""

    @classmethod
    def of(cls, job: Job, envs: Envs) -> Self:
        name = job.config.run.init_from
        try:
            path, which = checkpoint_named_by(name)
            path, config = folder.single(path)
            checkpoint = checkpoints.required(path, which)
            if checkpoint.spaces() != envs.spaces:
                raise UsageError(
                    f"{name} is for {checkpoint.spaces()}, but {job.config.env} has {envs.spaces}."
                )
            with loading.reading(checkpoint, which) as (_, origin):
                is_same_method = config.method.name == job.config.method.name
                state: Any = checkpoint.without_chunks().state_dict(0)["trainer"] if is_same_method else {}
                own = origin["checkpoint"]
                return cls(name, checkpoint.weights(own), checkpoint.statistics(own), state)
        except UsageError as error:
            raise UsageError(f"--init-from: {error}") from None

    def prepare(self, job: Job, envs: Envs) -> None:
        """Before the trainer is made, which may look at the first observations."""
        if not self.statistics:
            return
        layers = with_held(job.source.layers())
        for name in (x for x in self.statistics["shaping"] if x not in layers):
            raise UsageError(f"--init-from: {self.name} trained behind the wrapper {name}. Give it again.")
        envs.load_statistics(self.statistics)
        envs.restart(np.ones(envs.num_envs, bool))

    def load_into(self, trainer: Trainer) -> None:
        try:
            trainer.policy.load_state_dict(self.weights)
            cast(StartsFrom, trainer).start_from(self.trainer_state)
        except checkpoints.MISFITS as error:
            detail = " ".join(str(error).split())[:300]
            raise UsageError(
                f"--init-from: the network of {self.name} differs from this run's. Use its method, its "
                f"encoder and its sizes. ({detail})"
            ) from error
