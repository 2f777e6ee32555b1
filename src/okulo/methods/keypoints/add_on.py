"""`--vision`: any of the core's agents, behind a frozen vision that runs once on each frame."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn, cast

import numpy as np
import torch
from torch import Tensor

from okulo.core.envs import Envs, Step
from okulo.core.errors import UsageError
from okulo.core.policy import Assessment, Inputs, Policy, to_inputs
from okulo.core.settings.values import checkpoint_named_by
from okulo.core.spaces import Observations, Part, Points, Spaces
from okulo.core.spec import MethodSpec, Workload, resolve
from okulo.core.state import State
from okulo.core.trainer import Context, CustomEncoder, StartsFrom, Status, StepResult, Trainer
from okulo.envs import pictures
from okulo.envs.wrappers import FrameStack, Wrapper
from okulo.methods.keypoints.encoders import (
    FRAME,
    KEYPOINTS,
    GraphEncoder,
    KeypointEncoder,
    MaskedEncoder,
    ScatterEncoder,
    nodes,
)
from okulo.methods.keypoints.evaluator import AgentEvaluator
from okulo.methods.keypoints.loading import load_vision, vision_in
from okulo.methods.keypoints.model import Vision, VisionPolicy
from okulo.storage.checkpoints import Checkpoint


class KeypointExtractor:
    """Puts what a vision finds in the place of an observation's image."""

    def __init__(self, vision: Vision, settings: Any, spaces: Spaces) -> None:
        self.vision = vision
        self._settings = settings
        self._name, part = pictures.camera_of(spaces)
        self._part = replace(part, stack=1)
        self.stack = part.stack
        if spaces.is_masked:
            raise UsageError("--vision cannot be combined with --action-mask.")
        if settings.encoder not in ("gnn", "cnn", "scatter", "custom"):
            raise UsageError(f"With --vision, --encoder must be gnn, cnn or scatter; got {settings.encoder}.")
        if settings.normalize_observations:
            raise UsageError("--vision needs frames as they are. Add --no-normalize-observations.")
        if settings.batch_norm and getattr(settings, "batch_size", 2) < 2:
            raise UsageError("--batch-norm needs a --batch-size of at least 2.")
        if pictures.shape_of(part)[2] < vision.shape[2]:
            raise UsageError(
                f"The vision of {settings.vision} sees colour, and this env's frames are grey. "
                "Train it with --grayscale or, on Atari, play with --no-grayscale."
            )
        others = {name: replace(x, stack=1) for name, x in spaces.parts.items() if name != self._name}
        self._others = {f"env/{name}": name for name in others}
        self._keeps_frames = settings.encoder == "cnn"
        if getattr(settings, "random_brightness", 0) and not self._keeps_frames:
            raise UsageError("With --vision, --random-brightness needs --encoder cnn, which sees frames.")
        self._background = vision.background_features() if settings.encoder == "scatter" else None
        size = 2 if self._keeps_frames else 2 + vision.channels
        parts: dict[str, Part] = {
            KEYPOINTS: Points("vector", (vision.keypoints, size), "float32", sides=vision.shape[:2])
        }
        if self._keeps_frames:
            parts[FRAME] = Part("image", vision.shape, "uint8", channels_last=True, scale=255.0)
        self.spaces = replace(spaces, parts=parts | {new: others[old] for new, old in self._others.items()})
        """Of one frame."""

    def look(self, observations: Observations, recent: dict[bytes, np.ndarray] | None = None) -> Observations:
        """At a batch of single frames. `recent` keeps their keypoints, by frame, for the next call."""
        frames = self.vision.fit(pictures.of(self._part, observations[self._name]))
        keypoints = self._find(frames) if recent is None else self._find_new(frames, recent)
        seen = {KEYPOINTS: keypoints} | ({FRAME: frames} if self._keeps_frames else {})
        return seen | {new: observations[old] for new, old in self._others.items()}

    @torch.no_grad()
    def _find(self, frames: np.ndarray) -> np.ndarray:
        output = self.vision.see(frames)
        if self._background is not None:
            output = output._replace(features=output.features - self._background.to(output.features.device))
        return (output.points if self._keeps_frames else nodes(output, self._settings)).cpu().numpy()

    def _find_new(self, frames: np.ndarray, recent: dict[bytes, np.ndarray]) -> np.ndarray:
        keys = [frame.tobytes() for frame in frames]
        if new := {key: row for row, key in enumerate(keys) if key not in recent}:
            recent.update(zip(new, self._find(frames[list(new.values())]), strict=True))
        for key in recent.keys() - keys:
            del recent[key]
        return np.stack([recent[key] for key in keys])

    def agent_parts(self, encoder: CustomEncoder | None) -> tuple[Any, Spaces, CustomEncoder | None]:
        """The settings, spaces and encoder of the agent behind them."""
        if self._settings.encoder != "custom":
            encoder = self._encoder
        return (
            self._settings.model_copy(update={"encoder": "custom"}),
            self.spaces.stacked(self.stack),
            encoder,
        )

    def _encoder(self, shape: Any) -> KeypointEncoder:
        if self._keeps_frames:
            return MaskedEncoder(self._settings, self.vision, self.stack)
        if self._settings.encoder == "scatter":
            return ScatterEncoder(self._settings, self.vision, self.stack)
        return GraphEncoder(self._settings, self.vision)


class KeypointWrapper(Wrapper):
    """Envs as seen through `extractor`. Of a stack of frames, it observes only the newest."""

    def __init__(self, inner: Envs, extractor: KeypointExtractor) -> None:
        super().__init__(inner)
        self._extractor = extractor
        self.spaces = extractor.spaces
        self.observation = extractor.look(self._newest(inner.observation))

    def step(self, actions: np.ndarray) -> Step:
        step = self.inner.step(actions)
        raw = self._newest(step.next_observation)
        seen = self._extractor.look(raw)
        self._go_on_from(raw, seen)
        return step._replace(next_observation=seen)

    def state_dict(self) -> State:
        # What was seen is saved, because a network may round differently in a batch of another size.
        return {
            "inner": self.inner.state_dict(),
            "raw": self._newest(self.inner.observation),
            "seen": self.observation,
        }

    def load_state_dict(self, state: State) -> None:
        self.inner.load_state_dict(state["inner"])
        self._go_on_from(state["raw"], {name: array.copy() for name, array in state["seen"].items()})

    def _newest(self, observations: Observations) -> Observations:
        return (
            observations
            if self._extractor.stack == 1
            else {name: x[:, -1] for name, x in observations.items()}
        )

    def _go_on_from(self, raw: Observations, seen: Observations) -> None:
        """Look again only where an env has started anew since `raw`."""
        self.observation = seen
        self.first = self.inner.first
        now = self._newest(self.inner.observation)
        rows = [
            i for i in np.flatnonzero(self.first) if any((x[i] != raw[k][i]).any() for k, x in now.items())
        ]
        if rows:
            self.observation = {name: array.copy() for name, array in seen.items()}
            for name, array in self._extractor.look({name: x[rows] for name, x in now.items()}).items():
                self.observation[name][rows] = array


class KeypointAgentPolicy(VisionPolicy):
    """Takes the env's own observations."""

    def __init__(self, spaces: Spaces, extractor: KeypointExtractor, agent: Policy) -> None:
        super().__init__(spaces, extractor.vision)
        self._extractor = extractor
        self._recent: dict[bytes, np.ndarray] = {}  # all of a stack but its newest frame was seen a step ago
        self.agent = agent
        self.rnn_state_size = agent.rnn_state_size
        self.value_state_size = agent.value_state_size

    def train(self, mode: bool = True) -> "KeypointAgentPolicy":
        self.agent.train(mode)  # the vision stays frozen
        return self

    def act_in_batch(
        self,
        observations: Observations,
        first: np.ndarray,
        rnn_state: Tensor | None,
        temperature: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, Tensor]:
        if rnn_state is None:  # rounding depends on the batch, and earlier play must not change this one
            self._recent.clear()
        return super().act_in_batch(observations, first, rnn_state, temperature, rng)

    def decide(
        self, inputs: Inputs, rnn_state: Tensor, temperature: float, rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        return self.agent.decide(self._seen(inputs, rnn_state.device), rnn_state, temperature, rng)

    def assess(self, inputs: Inputs, rnn_state: Tensor, value_state: Tensor) -> Assessment:
        return self.agent.assess(self._seen(inputs, rnn_state.device), rnn_state, value_state)

    def _seen(self, inputs: Inputs, device: torch.device) -> Inputs:
        stack = self._extractor.stack
        raw = {name: (x if stack == 1 else x.flatten(0, 1)).cpu().numpy() for name, x in inputs.items()}
        seen = to_inputs(self._extractor.look(raw, self._recent), device)
        return seen if stack == 1 else {name: x.unflatten(0, (-1, stack)) for name, x in seen.items()}


class KeypointAgentTrainer:
    """An agent's trainer, behind envs that show it keypoints."""

    def __init__(
        self, make_agent: Callable[..., Trainer], vision: Vision, settings: Any, context: Context
    ) -> None:
        extractor = KeypointExtractor(vision.to(context.device), settings, context.envs.spaces)
        agent_settings, _, encoder = extractor.agent_parts(context.encoder)
        envs: Envs = KeypointWrapper(context.envs, extractor)
        envs = envs if extractor.stack == 1 else FrameStack(envs, extractor.stack)
        self.agent = make_agent(agent_settings, replace(context, envs=envs, encoder=encoder))
        self.policy = KeypointAgentPolicy(context.envs.spaces, extractor, self.agent.policy)

    @property
    def status(self) -> Status:
        return self.agent.status

    def train_step(self) -> StepResult:
        return self.agent.train_step()

    def start_from(self, state: State) -> None:
        cast(StartsFrom, self.agent).start_from(state)

    def state_dict(self) -> State:
        return self.agent.state_dict()

    def load_state_dict(self, state: State) -> None:
        self.agent.load_state_dict(state)


def with_vision(agent: MethodSpec, settings: Any, checkpoint: Callable[[], Checkpoint | None]) -> MethodSpec:
    """The method that is `agent` playing from keypoints. A checkpoint holds a copy of the vision."""
    if any(add_on.needs_images(settings) for add_on in agent.active_add_ons(settings)):
        raise UsageError(
            "An augmentation is for images, and with --vision the agent sees keypoints. Use ppo."
        )

    @functools.cache
    def vision() -> Vision:
        saved = checkpoint()
        try:
            found, _ = (
                vision_in(saved, "last") if saved else load_vision(*checkpoint_named_by(settings.vision))
            )
        except UsageError as error:
            raise UsageError(f"--vision: {error}") from None
        return found.requires_grad_(False).eval()

    def trainer(settings: Any, context: Context) -> KeypointAgentTrainer:
        return KeypointAgentTrainer(resolve(agent.trainer), vision(), settings, context)

    def policy(settings: Any, spaces: Spaces, encoder: CustomEncoder | None) -> Policy:
        extractor = KeypointExtractor(vision(), settings, spaces)
        return KeypointAgentPolicy(spaces, extractor, resolve(agent.policy)(*extractor.agent_parts(encoder)))

    def workload(settings: Any, spaces: Spaces, num_envs: int) -> Workload:
        agent_settings, seen, _ = KeypointExtractor(vision(), settings, spaces).agent_parts(None)
        return resolve(agent.workload)(agent_settings, seen, num_envs)

    return replace(
        agent,
        trainer=trainer,
        policy=policy,
        workload=workload,
        evaluator=AgentEvaluator,
        export=_refuse_export,
    )


def _refuse_export(policy: Policy) -> NoReturn:
    raise UsageError("Its vision finds keypoints partly in NumPy and SciPy, outside any network.")
