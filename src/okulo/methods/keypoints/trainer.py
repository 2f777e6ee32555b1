"""`okulo train permakey` and `okulo train transporter`: record frames, then learn from them."""

import math

import numpy as np
import torch
from torch import Tensor

from okulo.core import Status, Workload
from okulo.core.metrics import average
from okulo.core.policy import Inputs
from okulo.core.spaces import Spaces
from okulo.core.state import State
from okulo.core.trainer import Context, CustomEncoder, StepResult, initialising
from okulo.envs.footage import FrameSequence
from okulo.methods.keypoints import recording
from okulo.methods.keypoints.kinds import make_vision
from okulo.methods.keypoints.model import VisionPolicy, shape_for
from okulo.methods.keypoints.settings import VisionSettings
from okulo.nn.optimizer import Optimizer


class KeypointPolicy(VisionPolicy):
    """Acts at random, whatever the temperature, to give its vision something to see."""

    def __init__(self, settings: VisionSettings, spaces: Spaces, encoder: CustomEncoder | None) -> None:
        super().__init__(spaces, make_vision(settings, shape_for(settings, spaces)))

    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(self.spaces.actions.random(len(rnn_state), rng)), rnn_state


class VisionTrainer:
    """A `train_step` is one batch. It learns offline, so a step is a frame that it is shown."""

    def __init__(self, settings: VisionSettings, context: Context) -> None:
        self.context = context
        self.steps = 0
        self.rng = context.rng("vision")
        with initialising(context.seed, "policy"):
            self.policy = KeypointPolicy(settings, context.envs.spaces, None).to(context.device)
        self.vision = self.policy.vision
        if not context.resuming:
            self._sequence = self._record(self.rng)
            self.parts = self._sequence.split()
            self.vision.find_background(self.parts[0].frames)
            self.vision.calibrate(self.parts[0], self.rng)
        self.optimizer = Optimizer(self.vision, context.workers)

    @property
    def status(self) -> Status:
        return Status(self.steps, can_be_best=not self.is_preparing)

    @property
    def is_preparing(self) -> bool:
        return self.vision.is_preparing(self.steps / self.context.total_steps)

    def train_step(self) -> StepResult:
        settings = self.vision.settings
        was_preparing = self.is_preparing
        lr = settings.lr(self.steps, self.context.total_steps)
        self.vision.progress = self.steps / self.context.total_steps
        loss, figures = self.vision.train().losses(self.parts[0], settings.batch_size, self.rng)
        self.vision.eval()
        norm = self.optimizer.step(loss, lr, settings)
        self.steps += settings.batch_size * self.context.workers.size
        if was_preparing and not self.is_preparing:
            self.optimizer.reset()
        return StepResult(average([figures | {"gradient_norm": norm}]) | {"lr": lr}, [])

    def state_dict(self) -> State:
        parts = {"optimizer": self.optimizer.state_dict(), "reel": recording.pack(self._sequence)}
        policy = dict(self.policy.state_dict())
        return {"steps": self.steps, "rng": self.rng.bit_generator.state, "policy": policy, **parts}

    def load_state_dict(self, state: State) -> None:
        self.steps = state["steps"]
        self.rng.bit_generator.state = state["rng"]
        self.policy.load_state_dict(state["policy"])
        self.optimizer.load_state_dict(state["optimizer"])
        # If the frames were lost, random play and footage give the very same ones again.
        self._sequence = recording.unpack(state["reel"], self.vision.shape) or self._record(
            self.context.rng("vision")
        )
        self.parts = self._sequence.split()

    def _record(self, rng: np.random.Generator) -> FrameSequence:
        pretrained = self.context.pretrained()["policy"] if self.vision.settings.policy else None
        return recording.record(self.context.envs, self.vision, pretrained, rng)


def workload(settings: VisionSettings, spaces: Spaces, num_envs: int) -> Workload:
    return Workload(settings.frames * math.prod(shape_for(settings, spaces)), "--frames")
