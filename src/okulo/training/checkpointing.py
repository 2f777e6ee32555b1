"""What goes into a checkpoint, and how a run goes on from one."""

from dataclasses import asdict, dataclass
from typing import Any

from okulo.config.job import Job
from okulo.core import devices, seeding
from okulo.core.envs import Envs
from okulo.core.errors import UsageError
from okulo.core.policy import device_of
from okulo.core.trainer import Trainer
from okulo.core.usercode import with_traceback
from okulo.core.workers import Workers
from okulo.storage.checkpoints import MISFITS, Checkpoint, CheckpointWriter
from okulo.training.logging import Logger, diverged
from okulo.training.state import LoopState
from okulo.training.validation import Validation

_FORMAT_1_NAMES = {"filmed": "recorded", "train_score": ""}


@dataclass
class Checkpointer:
    job: Job
    trainer: Trainer
    envs: Envs
    workers: Workers
    state: LoopState
    logger: Logger
    validation: Validation
    saved_at: int = 0
    """The steps of the last checkpoint, simulated ones included."""
    _saved_state: dict[str, Any] | None = None
    _was_over: bool = False

    def start(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint:
            self._restore(checkpoint)
            self._was_over = checkpoint.about_policy()["standing"][2]
        status = self.trainer.status
        if self.job.budget and status.steps == self.job.budget.start:
            self.state.earlier_episodes = self.state.episodes
        self.saved_at = status.steps + status.simulated_steps
        # A job with a budget leaves a checkpoint even if it takes no step.
        self._saved_state = asdict(self.state) if checkpoint or not self.job.budget else None

    def save(self, writer: CheckpointWriter, is_over: bool) -> bool:
        """Unless nothing has happened since the last. Returns whether it has saved."""
        self.logger.sync()
        status = self.trainer.status
        now = status.steps + status.simulated_steps, asdict(self.state)
        if not self.workers.total(now != (self.saved_at, self._saved_state)) and is_over == self._was_over:
            return False
        weights = {"last": self.trainer.policy.state_dict()}
        if not all(tensor.isfinite().all() for tensor in weights["last"].values()):
            raise diverged(status.steps, "a weight is not finite")
        if self.validation.best:
            weights["best"] = self.validation.best
        state = {"trainer": self.trainer.state_dict(), "ledger": now[1], **self.logger.state_dict()}
        state |= devices.generator_states(device_of(self.trainer.policy))
        of_wrappers = {"last": self.envs.statistics(), "best": self.validation.best_statistics}
        writer.save(status.steps, state, self._about(is_over), weights, of_wrappers)
        self.saved_at, self._saved_state = now
        self._was_over = is_over
        return True

    def _about(self, is_over: bool) -> dict[str, Any]:
        """What readers of the run need, without the trainer's state."""
        state = self.state
        status = self.trainer.status
        return {
            "step": status.steps,
            "score": state.eval_score if state.evaluated == status.steps else None,
            "stage": status.phase and status.phase.name,
            "changes": state.changes,
            "criterion": self.validation.criterion,
            "best_step": state.best_step,
            "best_score": state.best_score,
            "cut": [state.eval_is_cut, state.best_is_cut],
            "standing": [self.logger.seconds, state.round_score, is_over],
            "spaces": self.trainer.policy.spaces.to_json(),
            **self.trainer.policy.about(),
        }

    def _restore(self, checkpoint: Checkpoint) -> None:
        config = self.job.config
        if checkpoint.spaces() != self.trainer.policy.spaces:
            raise UsageError(f"{config.env} no longer has the observations and actions that the run had.")
        try:
            saved = checkpoint.state_dict(self.workers.rank)
            ledger = {_FORMAT_1_NAMES.get(name, name): x for name, x in saved["ledger"].items()}
            own = LoopState(**{name: x for name, x in ledger.items() if name})
            if self.job.budget and self.job.budget.branch not in (0, own.branch):
                own.branch = self.job.budget.branch
                saved = seeding.reseeded(saved, seeding.derive(own.branch, self.workers.rank))
            self.trainer.load_state_dict(saved["trainer"])
        except MISFITS as error:
            misfit = checkpoint.misfit(error)
            raise (with_traceback(misfit, error) if config.method.source else misfit) from error
        vars(self.state).update(vars(own))
        self.logger.load_state_dict(saved)
        devices.restore_generators(saved, device_of(self.trainer.policy))
        if self.validation.is_stale and config.run.steps > own.budget:  # more steps renew its patience
            self.state.stale = 0
        if own.best_step is not None:
            self.validation.best = checkpoint.weights("best")
            self.validation.best_statistics = checkpoint.statistics("best")
