"""The real steps that a run of `simple` collected: `okulo.world_model.load_data(run, "last")`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from okulo.methods.simple.actions import for_env
from okulo.methods.simple.experience import Experience, Rows
from okulo.methods.simple.rounds import Rounds
from okulo.methods.simple.settings import DreamSettings
from okulo.methods.simple.tokenizer import FrameTokenizer
from okulo.storage.folder import PathLike

__all__ = ["Data", "Rollout", "load_data"]


@dataclass(frozen=True, eq=False)
class Rollout:
    """T steps of one episode. Action t was taken at frame t, and led to reward t and frame t + 1."""

    frames: np.ndarray
    """[T + 1, H, W, channels] bytes, as the model sees them: shrunk, and in the colours of its palette."""
    actions: np.ndarray
    """[T, ...], as the env takes them."""
    rewards: np.ndarray
    """[T], as the agent learned from them."""
    raw_rewards: np.ndarray
    """[T], before `--clip-rewards`."""
    opens: bool
    """Whether its first frame is the episode's."""
    terminated: bool
    """Whether the episode came to its end there, rather than being cut or going on in another rollout."""


@dataclass(frozen=True, eq=False)
class Data:
    """One round's steps. Each is in one of the two parts."""

    round: int
    training: tuple[Rollout, ...]
    held_out: tuple[Rollout, ...]


def load_data(run: PathLike, round: int | str = "last") -> Data:
    """The steps of a round that has ended.

    Args:
        run: The run's folder.
        round: Its number, from 0 for the first collection, or `last`.
    """
    kept = Rounds(Path(run).expanduser())
    number = kept.number(DreamSettings.of({"round": round}).round)
    tokenizer = kept.tokenizer()
    return Data(number, *(_rollouts(rows, tokenizer) for rows in kept.data(number)))


def _rollouts(rows: Rows, tokenizer: FrameTokenizer) -> tuple[Rollout, ...]:
    experience = Experience(rows, tokenizer.stack)
    rollouts = []
    for start in experience.starts[~rows.is_step[experience.starts]]:
        end = start + experience.ahead[start] + 1
        steps = rows.take(slice(start + 1, end))
        actions = for_env(tokenizer.spaces.actions, steps.actions)
        marks = start in experience.openings, bool(steps.terminated[-1])
        rollouts.append(
            Rollout(
                tokenizer.colours(rows.cells[start:end]), actions, steps.rewards, steps.raw_rewards, *marks
            )
        )
    return tuple(rollouts)
