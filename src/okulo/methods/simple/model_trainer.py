"""How the world model learns."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from okulo.core.metrics import Metrics, average
from okulo.core.settings.optimizer import OptimizerSettings
from okulo.core.state import State
from okulo.core.workers import Workers
from okulo.methods.simple.adafactor import Adafactor
from okulo.methods.simple.experience import Experience, Windows, pushed
from okulo.methods.simple.model import WorldModel
from okulo.methods.simple.muon import Muon
from okulo.methods.simple.networks.layers import Outcome, ramp
from okulo.methods.simple.settings import SimpleSettings
from okulo.nn.optimizer import Optimizer

_DESCENT = OptimizerSettings(max_grad_norm=1.0, optimizer_eps=1e-8)
_OPTIMIZERS = {"adam": Optimizer, "adafactor": Adafactor, "muon": Muon}
_CELLS_PER_WEIGHT = 50


def clipped_errors(logits: Tensor, targets: Tensor, clip: float) -> Tensor:
    """max(cross-entropy - clip, 0) of each target, so that whatever is solved gives no gradient."""
    return (F.cross_entropy(logits, targets.long(), reduction="none") - clip).relu()


def feedback_chance(ripeness: float) -> float:
    """Scheduled sampling: how likely the model is to go on from its own frame, not the real one."""
    return ramp(ripeness) * 0.01 ** max(0.0, 1 - 4 * ripeness)


def rate(settings: SimpleSettings, updates: int, done: int, planned: int) -> float:
    """For the next update, after so many in all, and `done` of the round's `planned`."""
    warmup = max(1, settings.model_warmup)
    if settings.model_decay == "round":
        return settings.model_lr * min(1, (done + 1) / warmup, 2 * (1 - done / planned))
    decayed = math.sqrt(warmup / (updates + 1)) if settings.model_decay == "root" else 1
    return settings.model_lr * min((updates + 1) / warmup, decayed)


class WorldModelTrainer:
    def __init__(self, model: WorldModel, settings: SimpleSettings, workers: Workers) -> None:
        self._model = model
        self.updates = 0
        self._optimizer = _OPTIMIZERS[settings.model_optimizer](model, workers)

    def study(self, experience: Experience) -> None:
        """Learn from these steps from now on."""
        self._experience = experience
        starts = experience.starts
        outcomes = 2 * self._model.levels(experience.rows.rewards[starts + 1])
        outcomes += experience.rows.terminated[starts + 1]
        kinds, counts = np.unique(outcomes, return_counts=True)
        self._events = [starts[outcomes == kind] for kind in np.delete(kinds, counts.argmax())]

    def update(
        self, settings: SimpleSettings, done: int, planned: int, rng: np.random.Generator
    ) -> dict[str, float]:
        figures: list[Metrics] = []
        lr = rate(settings, self.updates, done, planned)
        windows = self.draw(settings, rng)
        self._model.train()
        norm = self._optimizer.step(self.losses(windows, settings, rng, figures), lr, _DESCENT)
        self._model.eval()
        self.updates += 1
        return average([*figures, {"gradient_norm": norm}]) | {"lr": lr}

    def draw(self, settings: SimpleSettings, rng: np.random.Generator) -> Windows:
        """Uniformly over steps, but for a share that holds a reward or an end other than the commonest."""
        experience = self._experience
        size = settings.model_batch_size
        length = settings.model_steps
        starts = rng.choice(experience.starts, size)
        count = rng.binomial(size, settings.event_share) if self._events else 0
        events = [rng.choice(self._events[kind]) for kind in rng.integers(len(self._events) or 1, size=count)]
        starts[:count] = experience.before(np.array(events, int), rng.integers(length, size=count))
        return experience.windows(starts, length)

    def losses(
        self, windows: Windows, settings: SimpleSettings, rng: np.random.Generator, figures: list[Metrics]
    ) -> Iterator[Tensor]:
        """One for each step of the windows. No gradient passes from one to the next."""
        model = self._model
        steps = windows.steps
        clip = settings.loss_clip
        ripeness = self.updates / settings.anneal_updates if settings.anneal_updates else 1.0
        weight = settings.pixel_weight or math.prod(model.tokenizer.shape) / _CELLS_PER_WEIGHT
        levels = model.levels(steps.rewards)
        total = int(windows.real.sum())
        stacks = windows.stacks
        history = windows.history
        last = windows.stacks[:, -1]
        if model.network.is_recurrent:
            yield from self._context_losses(windows, ripeness, weight, clip, rng)

        for time in range(int(windows.real.any(0).sum())):
            history = pushed(history, steps.actions[:, time])
            rows = windows.real[:, time]
            targets = steps.cells[rows, time], levels[rows, time], steps.terminated[rows, time]
            cells, rewards, ended = map(model.tensor, targets)
            outcome = Outcome(cells, rewards, ended, ripeness)
            forecast = model(stacks[rows], history[rows], rng, outcome)
            errors = clipped_errors(forecast.cells, outcome.cells, clip)
            if settings.change_weight != 1:
                errors = errors * (1 + (settings.change_weight - 1) * model.tensor(targets[0] != last[rows]))
            terms = {
                "pixel_loss": weight * errors.mean(),
                "reward_loss": clipped_errors(forecast.rewards, outcome.rewards, clip).mean(),
            }
            if settings.predict_ends:
                terms["end_loss"] = clipped_errors(forecast.ended, outcome.ended, clip).mean()
            if forecast.latent_loss is not None:
                terms["latent_loss"] = forecast.latent_loss
            figures.append({name: term.detach() for name, term in terms.items()})
            yield torch.stack(list(terms.values())).sum() * (rows.sum() / total)

            last = steps.cells[:, time]
            newest = steps.cells[:, time].copy()
            if time + 1 < windows.real.shape[1]:
                is_fed = rng.random(len(rows)) < feedback_chance(ripeness) * settings.feedback
                logits = forecast.cells.detach()[model.tensor(is_fed[rows])]
                newest[rows & is_fed] = model.decode(logits, stacks[rows & is_fed]).cpu().numpy()
                stacks = pushed(stacks, newest)

    def _context_losses(
        self, windows: Windows, ripeness: float, weight: float, clip: float, rng: np.random.Generator
    ) -> Iterator[Tensor]:
        """A recurrent network also predicts each frame of the stack from those before it."""
        model = self._model
        stack = windows.stacks.shape[1]
        for length in range(1, stack):
            cells = model.tensor(windows.stacks[:, length])
            nothing = cells.new_zeros(len(cells))
            outcome = Outcome(cells, nothing, nothing, ripeness)
            forecast = model(windows.stacks[:, :length], windows.history[:, 1 : length + 1], rng, outcome)
            yield weight * clipped_errors(forecast.cells, cells, clip).mean() / (stack - 1)

    def state_dict(self) -> State:
        return {"updates": self.updates, "optimizer": self._optimizer.state_dict()}

    def load_state_dict(self, state: State) -> None:
        self.updates = state["updates"]
        self._optimizer.load_state_dict(state["optimizer"])
