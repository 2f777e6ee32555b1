"""`okulo train permakey` and `okulo train transporter`: record frames, then learn from them."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from okulo.core import seeding
from okulo.core.policy import Inputs
from okulo.core.spaces import Spaces
from okulo.core.state import State
from okulo.core.trainer import Context, CustomEncoder, StepResult, Trainer
from okulo.envs.footage import Reel
from okulo.methods.common.agent import average, initialising
from okulo.methods.keypoints import recording
from okulo.methods.keypoints.evaluator import VisionEvaluator, mean_losses
from okulo.methods.keypoints.kinds import make_vision
from okulo.methods.keypoints.model import VisionPolicy, shape_for
from okulo.methods.keypoints.settings import VisionSettings
from okulo.nn.optimizer import Optimizer

_JUDGED_FRAMES = 256


class KeypointPolicy(VisionPolicy):
    """Acts at random, whatever the temperature, to give its vision something to see."""

    def __init__(self, settings: VisionSettings, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        super().__init__(spaces, make_vision(settings, shape_for(settings, spaces)))

    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.spaces.actions.random(len(rnn_state), rng)), rnn_state


class VisionTrainer(Trainer):
    """A unit of work is one batch. It learns offline, so a step is a frame that it is shown."""

    policy: KeypointPolicy
    make_policy = staticmethod(KeypointPolicy)
    evaluator = VisionEvaluator

    def __init__(self, settings: VisionSettings, context: Context) -> None:
        self.context, self.steps = context, 0
        self.rng = seeding.stream(context.seed, "vision", context.workers.rank)
        with initialising(context.seed, "policy"):
            self.policy = KeypointPolicy(settings, context.envs.spaces, None).to(context.device)
        self.vision = self.policy.vision
        if not context.resuming:
            self._reel = recording.record(
                context.envs, self.vision, context.pretrained.get("policy"), self.rng
            )
            self.parts = self._reel.split()
            self.vision.calibrate(self.parts[0], self.rng)
        self.optimizer = Optimizer(self.vision, context.workers)

    @staticmethod
    def memory_bytes(settings: VisionSettings, spaces: Spaces, num_envs: int) -> tuple[int, str]:
        return settings.frames * math.prod(shape_for(settings, spaces)), "--frames"

    @property
    def is_preparing(self) -> bool:
        return self.vision.is_preparing(self.steps / self.context.total_steps)

    def train_step(self) -> StepResult:
        settings, was_preparing = self.vision.settings, self.is_preparing
        lr = settings.lr(self.steps, self.context.total_steps)
        self.vision.progress = self.steps / self.context.total_steps
        loss, figures = self.vision.train().losses(self.parts[0], settings.batch_size, self.rng)
        self.vision.eval()
        norm = self.optimizer.step(loss, lr, settings)
        self.steps += settings.batch_size * self.context.workers.size
        if was_preparing and not self.is_preparing:
            self.optimizer.reset()
        return StepResult(average([figures | {"gradient_norm": norm}]) | {"lr": lr}, [])

    def validate(self) -> dict[str, float]:
        """The same draws each time. The test part is logged, and chooses nothing."""
        figures: dict[str, float] = {}
        for prefix, reel in zip(("", "test/"), self.parts[1:], strict=True):
            rng = seeding.stream(self.context.seed, "held out", prefix)
            losses = mean_losses(self.vision, reel, min(_JUDGED_FRAMES, 4 * len(reel.first)), rng)
            figures |= {prefix + name: value for name, value in losses.items()}
        return figures

    def state_dict(self) -> State:
        parts = {"optimizer": self.optimizer.state_dict(), "reel": recording.pack(self._reel)}
        policy = dict(self.policy.state_dict())
        return {"steps": self.steps, "rng": self.rng.bit_generator.state, "policy": policy, **parts}

    def load_state_dict(self, state: State) -> None:
        self.steps, self.rng.bit_generator.state = state["steps"], state["rng"]
        self.policy.load_state_dict(state["policy"])
        self.optimizer.load_state_dict(state["optimizer"])
        self._reel = recording.unpack(state["reel"], self.vision.shape) or self._record_again()
        self.parts = self._reel.split()

    def _record_again(self) -> Reel:
        """Random play and footage give the very same frames."""
        context, player = self.context, None
        if self.vision.settings.policy:
            player = context.borrow()["policy"]
        rng = seeding.stream(context.seed, "vision", context.workers.rank)
        return recording.record(context.envs, self.vision, player, rng)

    def change(self, **settings: Any) -> None:
        self.vision.settings = self.vision.settings.changed(settings)
