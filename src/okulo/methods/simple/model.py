"""The world model: from a stack of frames and an action to the next frame, the reward and the end."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from okulo.core.spaces import Spaces
from okulo.methods.simple.actions import vectors, width
from okulo.methods.simple.decoding import keeping_objects, likeliest
from okulo.methods.simple.experience import Windows, pushed
from okulo.methods.simple.networks.layers import Network, NetworkOutput, Outcome
from okulo.methods.simple.networks.paper import PaperNetwork
from okulo.methods.simple.networks.small import SmallNetwork
from okulo.methods.simple.palette import Palette
from okulo.methods.simple.settings import SimpleSettings
from okulo.methods.simple.tokenizer import FrameTokenizer
from okulo.nn.distributions import IMPOSSIBLE

_CERTAIN = 0.02  # nats of doubt in a cell that earn no bonus
_CELLS_AT_ONCE = 1 << 16  # more would leave the cache


class Prediction(NamedTuple):
    """Each is [N, ...] for one step, or [N, T, ...] for several."""

    cells: np.ndarray
    rewards: np.ndarray
    ended: np.ndarray
    doubt: np.ndarray
    """Nats by which the frame, the reward and the end are uncertain."""


def rename_format_1_keys(weights: dict[str, Any]) -> None:
    """The tokenizer was called `lens`."""
    for key in [key for key in weights if "lens" in key.split(".")]:
        weights[key.replace("lens.", "tokenizer.", 1)] = weights.pop(key)


def _accept_format_1(module: nn.Module, weights: dict[str, Any], *_: object) -> None:
    rename_format_1_keys(weights)


class WorldModel(nn.Module):
    network: Network

    def __init__(self, settings: SimpleSettings, spaces: Spaces) -> None:
        super().__init__()
        self.tokenizer = FrameTokenizer(settings, spaces)
        self._predicts_ends = settings.predict_ends
        self.keeps_objects = settings.keep_objects and not settings.why_idle("keep_objects")
        self.rewards = Palette(settings.reward_levels, 1)
        kind = SmallNetwork if settings.network == "small" else PaperNetwork
        self.network = kind(settings, self.tokenizer.shape, self.tokenizer.stack, width(spaces.actions))
        self.register_load_state_dict_pre_hook(_accept_format_1)
        self.eval()

    def admit_rewards(self, rewards: np.ndarray) -> None:
        spread = float(np.ptp(np.append(rewards, self.rewards.known)))
        if 0 in rewards and self.rewards.size + len(np.unique(rewards)) > self.rewards.room / 2:
            self.rewards.admit(np.zeros((1, 1)), least=0, most=0)  # or every idle step would pay a little
        self.rewards.admit(rewards[:, None], least=0, most=spread / 4)

    def levels(self, rewards: np.ndarray) -> np.ndarray:
        """The numbers of the nearest rewards that it can predict."""
        return self.rewards.nearest(rewards.reshape(-1, 1)).reshape(rewards.shape)

    def rounded(self, rewards: np.ndarray) -> np.ndarray:
        """To its levels. A reward that no level stands for stays as it is, and so cannot be predicted."""
        nearest = self.rewards.known[self.levels(rewards), 0]
        is_near = np.abs(nearest - rewards) <= np.ptp(self.rewards.known) / 4
        return np.where(is_near & (np.sign(nearest) == np.sign(rewards)), nearest, rewards)

    def lost_share(self, rewards: np.ndarray) -> float:
        """Of the sizes of those rewards, when they are rounded to its levels."""
        errors = rewards - self.rewards.known[self.levels(rewards), 0]
        return float(np.abs(errors).sum() / (np.abs(rewards).sum() or 1))

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(self.rewards.entries.device)

    def forward(
        self,
        stacks: np.ndarray,
        actions: np.ndarray,
        rng: np.random.Generator,
        outcome: Outcome | None = None,
    ) -> NetworkOutput:
        """`actions` [N, stack] are those taken at each frame, so the last is the one to predict."""
        given = vectors(self.tokenizer.spaces.actions, self.tensor(actions))
        forecast = self.network(self.tensor(stacks), given, self.tokenizer.classes, rng, outcome)
        known = len(self.rewards.known)
        rewards = forecast.rewards[:, :known]
        if forecast.judged is not None:
            rewards = shared_out(rewards, forecast.judged[:, :known], self.rewards.entries[:known, 0] != 0)
        return forecast._replace(rewards=rewards)

    def decode(self, logits: Tensor, stacks: np.ndarray) -> Tensor:
        """The cells that follow `stacks`."""
        if not self.keeps_objects:
            return likeliest(logits)
        return keeping_objects(logits[..., 0], self.tensor(stacks[..., 0]))[..., None]

    @torch.no_grad()
    def dream(
        self, stacks: np.ndarray, actions: np.ndarray, rng: np.random.Generator, bonus: float = 0.0
    ) -> Prediction:
        """One step, with the likeliest of everything. `bonus` scales a reward for doubt about the frame."""
        at_once = max(1, _CELLS_AT_ONCE // stacks[0, 0].size)
        parts = []
        at_once = at_once if self.rewards.entries.is_cpu else len(stacks)
        for start in range(0, len(stacks), at_once):
            part = slice(start, start + at_once)
            forecast = self(stacks[part], actions[part], rng)
            rewards = self.rewards.entries[forecast.rewards.argmax(1), 0]
            doubt = _doubt(forecast.cells).flatten(1).sum(1)
            rewards = rewards + (bonus * doubt / 10).clamp(max=1)
            doubt = doubt + _doubt(forecast.rewards) + _doubt(forecast.ended) * self._predicts_ends
            ended = (forecast.ended.argmax(1) == 1) & self._predicts_ends
            parts.append((self.decode(forecast.cells, stacks[part]), rewards, ended, doubt))
        return Prediction(*(torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True)))

    def replay(self, windows: Windows, rng: np.random.Generator) -> Prediction:
        """Dream on from the windows' stacks with their real actions. No reward follows an end."""
        stacks = windows.stacks
        history = windows.history
        steps = []
        is_over = np.zeros(len(stacks), bool)
        for actions in windows.steps.actions.swapaxes(0, 1):
            history = pushed(history, actions)
            cells, rewards, ended, doubt = self.dream(stacks, history, rng)
            steps.append((cells, rewards * ~is_over, ended & ~is_over, doubt))
            stacks = pushed(stacks, cells)
            is_over = is_over | ended
        return Prediction(*(np.stack(column, 1) for column in zip(*steps, strict=True)))


def shared_out(logits: Tensor, judged: Tensor, pays: Tensor) -> Tensor:
    """Logits in which the levels that pay keep their total chance, and share it as `judged` says.

    A judge of frames has seen only real ones. If it could also say when to pay, a garbled frame might.
    """
    total, judged_total = (
        x.masked_fill(~pays, IMPOSSIBLE).logsumexp(1, keepdim=True) for x in (logits, judged)
    )
    return torch.where(pays, judged - judged_total + total, logits)


def _doubt(logits: Tensor) -> Tensor:
    return (logits.logsumexp(1) - logits.amax(1) - _CERTAIN).relu()
