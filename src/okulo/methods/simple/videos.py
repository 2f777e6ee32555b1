"""Videos of what a world model predicts."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from okulo.core import images
from okulo.core.layout import captioned, joined
from okulo.methods.simple.experience import Experience
from okulo.methods.simple.model import WorldModel
from okulo.methods.simple.model_env import WorldModelEnv
from okulo.methods.simple.policy import SimplePolicy

FPS = 10
_SIDE = 224
_PAUSE = 4  # the last frame of a dream stays for so many more
_UNNOTICED = 10  # of 255


def compared(
    model: WorldModel, experience: Experience, dreams: int, length: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Dream, reality and their difference, from the same start and with the same actions."""
    for number, start in enumerate(_starts(experience, dreams, length, rng), 1):
        window = experience.windows(start[None], min(length, int(experience.ahead[start])))
        dreamed = model.replay(window, rng)
        sequences = [
            model.tokenizer.picture(np.concatenate([window.stacks[0, -1:], x.cells[0]]))
            for x in (dreamed, window.steps)
        ]
        sums = [np.append(0, x.rewards[0].cumsum()) for x in (dreamed, window.steps)]
        ends = [np.append(False, x[0]).cumsum() > 0 for x in (dreamed.ended, window.steps.terminated)]
        difference = (
            (np.abs(sequences[0].astype(int) - sequences[1]) - _UNNOTICED).clip(min=0).astype(np.uint8)
        )
        for time in [*range(len(difference)), *[len(difference) - 1] * _PAUSE]:
            panels = [
                _panel(sequence[time], _caption(name, rewards[time], ended[time]))
                for name, sequence, rewards, ended in zip(
                    (f"dream {number}", "real"), sequences, sums, ends, strict=True
                )
            ]
            yield joined([*panels, _panel(difference[time], f"difference, step {time}")], 1)


def alone(
    policy: SimplePolicy,
    experience: Experience,
    dreams: int,
    length: int,
    temperature: float,
    rng: np.random.Generator,
) -> Iterator[np.ndarray]:
    """The agent plays in the model. Only the first frame of each dream is real."""
    model = policy.model
    for number, start in enumerate(_starts(experience, dreams, length, rng), 1):
        dream = WorldModelEnv(model, 1, lambda envs, rng, start=start: experience.stacks(start[None]), rng)  # type: ignore[misc]
        dream.begin(length + 1)  # so that the last frame is still there to be shown
        cells = dream.newest[0]
        total = 0.0
        for time in itertools.count():
            is_over = time > 0 and bool(dream.first[0])
            picture = _panel(
                model.tokenizer.picture(cells), _caption(f"dream {number}, step {time}", total, is_over)
            )
            yield from [picture] * (1 + _PAUSE * (is_over or time == length))
            if is_over or time == length:
                break
            actions, _ = policy.agent.act_in_batch(dream.observation, dream.first, None, temperature, rng)
            total += float(dream.step(actions).reward[0])
            cells = dream.newest[0]


def _starts(experience: Experience, count: int, length: int, rng: np.random.Generator) -> np.ndarray:
    """Of the longest windows, since a dream's faults show late."""
    ahead = experience.ahead[experience.starts].clip(max=length)
    longest = experience.starts[ahead >= 0.75 * ahead.max()]
    return rng.choice(longest, count, replace=count > len(longest))


def _caption(name: str, rewards: float, is_over: bool) -> str:
    return f"{name}: score {rewards + 0.0:.3g}{', ended' * bool(is_over)}"


def _panel(picture: np.ndarray, text: str) -> np.ndarray:
    scale = math.ceil(_SIDE / max(picture.shape[:2]))
    large = images.to_colour(picture).repeat(scale, 0).repeat(scale, 1)
    room = max(0, 3 * _SIDE // 4 - large.shape[1])  # for the caption of a narrow frame
    return captioned(np.pad(large, [(0, 0), (0, room), (0, 0)], constant_values=255), text)
